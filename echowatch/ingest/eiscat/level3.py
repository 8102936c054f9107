"""EISCAT's level-3 HDF5 files, whose arrays have their rows named in matching metadata tables."""

from dataclasses import replace
from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.gates import Gates, altitude_from_range, check_rows
from echowatch.ingest.eiscat.radars import analysis_time, site_from_names
from echowatch.ingest.netcdf import text

TIMES = "data/utime"


def read_level3(file: Any) -> Gates:
    """Read an open level-3 file: its fitted densities, or else its power profile."""
    fitted = _row_names(file, "par2d")
    if "Ne" not in fitted and any(name.startswith("vi_") for name in fitted):
        raise BadInput("it is a file of velocity vectors, with no electron density")
    start, end = _array(file, "utime")[()]
    scalars = {table: _row_names(file, table) for table in ("par0d", "par1d")}
    elevation, azimuth = (_per_record(file, scalars, name, len(start)) for name in ("el", "az"))
    if "Ne" in fitted:
        altitude_m, density = _rows(file, "par2d", fitted, ("h", "Ne"))
        counts = _gate_counts(file, scalars, "nrec", len(start), len(density))
        gates = Gates(None, start, end, counts, altitude_m / 1000, density)
    elif "pp" in (power := _row_names(file, "par2d_pp")):
        if np.isnan(elevation).all():
            raise BadInput("the EISCAT file has no el")
        range_m, density, width_m = _rows(file, "par2d_pp", power, ("pprange", "pp", "ppw"))
        counts = _gate_counts(file, scalars, "ppnrec", len(start), len(density))
        altitude_km = altitude_from_range(range_m.astype(float) / 1000, elevation.repeat(counts))
        gates = Gates(None, start, end, counts, altitude_km, density, width_m / 1000)
    else:
        raise BadInput("the EISCAT file has neither fitted densities nor a power profile")
    names = {text(row[0]): text(row[1]) for row in file["metadata/names"][()]} if "metadata/names" in file else {}
    site = site_from_names(names.get("name_ant", ""), names.get("name_site", ""), gates.time)
    gates = replace(gates, site=site, elevation=elevation, azimuth=azimuth)
    latitude, longitude = (float(_per_record(file, scalars, f"RECloc{axis}", len(start))[:1].sum()) for axis in (1, 2))
    return replace(gates, analysed=analysis_time(names.get("name_sig", "")), latitude=latitude, longitude=longitude)


def _array(file: Any, name: str) -> Any:
    dataset = file[f"data/{name}"]
    check_rows(dataset.shape[-1])
    return dataset


def _row_names(file: Any, table: str) -> list[str]:
    return [text(name) for name in file[f"metadata/{table}"][()][:, 0].tolist()] if f"metadata/{table}" in file else []


def _rows(file: Any, table: str, names: list[str], wanted: tuple[str, ...]) -> list[np.ndarray]:
    """Read the named rows in one call, since rows share their compressed chunks."""
    rows = [names.index(name) for name in wanted]
    block = _array(file, table)[min(rows) : max(rows) + 1]
    return [block[row - min(rows)] for row in rows]


def _per_record(file: Any, scalars: dict[str, list[str]], name: str, count: int) -> np.ndarray:
    """Read a parameter for each record, or NaN. It is in par0d if it was constant, and in par1d if it varied."""
    for table, names in scalars.items():
        if name in names:
            return np.broadcast_to(_array(file, table)[names.index(name)], count)
    return np.full(count, np.nan)


def _gate_counts(file: Any, scalars: dict[str, list[str]], count_name: str, records: int, gates: int) -> np.ndarray:
    counts = _per_record(file, scalars, count_name, records)
    if not (counts >= 0).all() or counts.sum(dtype=float) != gates:
        raise BadInput(f"the EISCAT file's {count_name} is missing or does not add up to its {gates} gates")
    return counts.astype(np.intp)
