"""EISCAT's level-3 HDF5 files: arrays whose rows are named in matching metadata tables."""

from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.hdf5 import check_rows
from echowatch.ingest.eiscat.profiles import Gates, altitude_from_range
from echowatch.ingest.eiscat.radars import analysis_time, site_from_names
from echowatch.ingest.netcdf import text


def read_level3(file: Any) -> Gates:
    fitted = _row_names(file, "par2d")
    if "Ne" not in fitted and any(name.startswith("vi_") for name in fitted):
        raise BadInput("it is a file of velocity vectors, with no electron density")
    names = {text(row[0]): text(row[1]) for row in file["metadata/names"][()]} if "metadata/names" in file else {}
    site = site_from_names(names.get("name_ant", ""), names.get("name_site", ""))
    analysed = analysis_time(names.get("name_sig", ""))
    if "Ne" in fitted:
        start, end = _array(file, "utime")[()]
        altitude_m, density = _rows(file, "par2d", fitted, ("h", "Ne"))
        return Gates(
            site,
            start,
            end,
            analysed,
            _gate_counts(file, "nrec", len(start), len(density)),
            altitude_m / 1000,
            density,
        )
    if "pp" not in (power := _row_names(file, "par2d_pp")):
        raise BadInput("the EISCAT file has neither fitted densities nor a power profile")
    start, end = _array(file, "utime")[()]
    range_m, density, width_m = _rows(file, "par2d_pp", power, ("pprange", "pp", "ppw"))
    counts = _gate_counts(file, "ppnrec", len(start), len(density))
    altitude = altitude_from_range(range_m.astype(float) / 1000, _per_record(file, "el", len(start)).repeat(counts))
    return Gates(site, start, end, analysed, counts, altitude, density, width_m / 1000)


def _array(file: Any, name: str) -> Any:
    dataset = file[f"data/{name}"]
    check_rows(dataset.shape[-1])
    return dataset


def _row_names(file: Any, table: str) -> list[str]:
    return [text(name) for name in file[f"metadata/{table}"][()][:, 0].tolist()] if f"metadata/{table}" in file else []


def _rows(file: Any, table: str, names: list[str], wanted: tuple[str, ...]) -> list[np.ndarray]:
    """In one read, since rows share their compressed chunks."""
    rows = [names.index(name) for name in wanted]
    block = _array(file, table)[min(rows) : max(rows) + 1]
    return [block[row - min(rows)] for row in rows]


def _per_record(file: Any, name: str, count: int) -> np.ndarray:
    """A parameter is in par0d if it was constant, and in par1d if it varied."""
    for table in ("par0d", "par1d"):
        if name in (names := _row_names(file, table)):
            return np.broadcast_to(_array(file, table)[names.index(name)], count)
    raise BadInput(f"the EISCAT file has no {name}")


def _gate_counts(file: Any, count_name: str, records: int, gates: int) -> np.ndarray:
    counts = _per_record(file, count_name, records)
    if not (counts >= 0).all() or counts.sum(dtype=float) != gates:
        raise BadInput(f"the EISCAT file's {count_name} does not add up to its {gates} gates")
    return counts.astype(np.intp)
