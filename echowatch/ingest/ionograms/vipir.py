"""VIPIR NGI files: netCDF-3 with received power by frequency and range."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, Stamp
from echowatch.ingest.ionograms.sweep import above_noise, sweep_echoes
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, open_classic, stored_values

TIME_FIELDS = ("year", "month", "day", "hour", "minute", "second")


def is_vipir(data: bytes) -> bool:
    return data.startswith(CLASSIC_SIGNATURES)


def read_vipir(data: bytes) -> tuple[Stamp, Echoes]:
    with open_classic(data) as dataset:
        present = dataset.variables
        powers: list[str] = [name for name in ("O-mode_power", "X-mode_power") if name in present] or ["total_power"]
        needed = ("Frequency", "Range", *powers, *TIME_FIELDS)
        if missing := [name for name in needed if name not in present]:
            raise BadInput(f"the netCDF file is not a VIPIR ionogram: it has no {missing[0]}")
        variables = {name: stored_values(present[name]) for name in (*needed, "URSI") if name in present}
    heights, frequencies = variables["Range"], variables["Frequency"] / 1000
    if any(variables[name].shape != frequencies.shape + heights.shape for name in powers):
        raise BadInput("the VIPIR file's power is not frequency by range")
    snr_db = np.max([above_noise(variables[name].T.astype(np.float32)) for name in powers], axis=0)
    return _stamp(variables), sweep_echoes(snr_db, heights, frequencies)


def _stamp(variables: dict[str, Any]) -> Stamp:
    year, month, day, hour, minute, second = (int(variables[name]) for name in TIME_FIELDS)
    try:
        time = datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError as error:
        raise BadInput(f"the VIPIR file has an impossible time: {error}") from error
    code = variables["URSI"].tobytes().strip(b"\0 ").decode("latin-1") if "URSI" in variables else None
    return Stamp(code, time)
