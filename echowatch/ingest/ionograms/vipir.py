"""VIPIR NGI files: netCDF-3 with received power by frequency and range."""

import io
from datetime import UTC, datetime
from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, Stamp
from echowatch.ingest.ionograms.sweep import above_noise, sweep_echoes

TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def is_vipir(data: bytes) -> bool:
    return data[:4] in (b"CDF\x01", b"CDF\x02")


def read_vipir(data: bytes) -> tuple[Stamp, Echoes]:
    variables = _variables(data)
    powers: list[str] = [name for name in ("O-mode_power", "X-mode_power") if name in variables] or ["total_power"]
    if missing := [name for name in ("Frequency", "Range", *powers, *TIME_FIELDS) if name not in variables]:
        raise BadInput(f"the netCDF file is not a VIPIR ionogram: it has no {missing[0]}")
    heights, frequencies = variables["Range"], variables["Frequency"] / 1000
    if any(variables[name].shape != frequencies.shape + heights.shape for name in powers):
        raise BadInput("the VIPIR file's power is not frequency by range")
    snr_db = np.max([above_noise(variables[name].T.astype(np.float32)) for name in powers], axis=0)
    return _stamp(variables), sweep_echoes(snr_db, heights, frequencies)


def _variables(data: bytes) -> dict[str, Any]:
    from scipy.io import netcdf_file  # a fifth of a second that most runs never need

    try:
        file = netcdf_file(io.BytesIO(data))
    except (ValueError, IndexError, KeyError, TypeError, OverflowError, MemoryError) as error:
        raise BadInput(f"the netCDF file is cut short or damaged ({error})") from error
    # NGI files have an attribute called "mode", which SciPy stores over its own and trips on at close.
    file.__dict__["mode"] = "r"
    with file:
        return {name: variable.data for name, variable in file.variables.items()}


def _stamp(variables: dict[str, Any]) -> Stamp:
    year, month, day, hour, minute, second = (int(variables[name]) for name in TIME_FIELDS)
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError as error:
        raise BadInput(f"the VIPIR file has an impossible time: {error}") from error
    code = variables["URSI"].tobytes().strip(b"\0 ").decode("latin-1") if "URSI" in variables else None
    return Stamp(code, time)
