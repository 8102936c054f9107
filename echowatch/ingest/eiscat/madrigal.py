"""Madrigal's tables, one row per gate, as HDF5 or as its text export."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.hdf5 import check_rows
from echowatch.ingest.eiscat.profiles import Gates, altitude_from_range
from echowatch.ingest.eiscat.radars import analysis_time, site_from_instrument
from echowatch.ingest.netcdf import text
from echowatch.ingest.text_table import numeric_rows, split_fields

TABLE = "Data/Table Layout"
NOTES, PARAMETERS = "Metadata/Experiment Notes", "Metadata/Experiment Parameters"
# In order of preference. Names that end in l hold logarithms.
FITTED, POWER = ("ne", "nel"), ("pop", "popl")
MAX_HEADER_LINES = 20
MIN_LATITUDE = 50


def read_madrigal(file: Any) -> Gates:
    table = file[TABLE]
    check_rows(len(table))
    spelling = {name.lower(): name for name in table.dtype.names}
    names = _needed_columns(list(spelling))
    rows = table.fields([spelling[name] for name in names])[()]
    notes = text(b"\n".join(line for (line,) in file[NOTES][()].tolist())) if NOTES in file else ""
    gates = _gates({name: rows[spelling[name]] for name in names}, analysis_time(notes))
    if gates.site and gates.site.startswith("MADRIGAL"):
        _check_latitude(file)
    return gates


def read_madrigal_text(lines: list[str]) -> Gates | None:
    """None if the text is not such an export."""
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        if "ut1_unix" in (names := [field.lower() for field in split_fields(line)]):
            needed, rows = (_needed_columns(names), numeric_rows(lines, index + 1, len(names), allow_missing=True))
            return _gates({name: rows[:, names.index(name)] for name in needed}, 0.0)
    return None


def _needed_columns(present: Sequence[str]) -> list[str]:
    density = next((name for name in (*FITTED, *POWER) if name in present), None)
    if density is None:
        is_velocity = any(name.startswith(("vi", "vo")) for name in present)
        raise BadInput(f"it is a Madrigal file{' of velocities' if is_velocity else ''} with no electron density")
    needed = ["ut1_unix", "ut2_unix", density, *(["gdalt"] if "gdalt" in present else ["range", "elm"])]
    if missing := [name for name in needed if name not in present]:
        raise BadInput(f"the Madrigal table has no {missing[0]} column")
    optional = ["recno", "kinst", *(["rgate"] if density in POWER else [])]
    return needed + [name for name in optional if name in present]


def _gates(columns: Mapping[str, np.ndarray], analysed: float) -> Gates:
    # Two records can share a start time, so a record ends where its number or either time changes.
    opens = np.zeros(len(columns["ut1_unix"]), bool)
    opens[:1] = True
    for values in (columns[name] for name in ("ut1_unix", "ut2_unix", "recno") if name in columns):
        opens[1:] |= values[1:] != values[:-1]
    name = next(name for name in (*FITTED, *POWER) if name in columns)
    density = 10.0 ** np.minimum(columns[name], 30) if name.endswith("l") else columns[name]
    altitude = columns["gdalt"] if "gdalt" in columns else altitude_from_range(columns["range"], columns["elm"])
    width = None if name in FITTED else columns.get("rgate", np.zeros(len(altitude)))
    code = int(columns["kinst"][0]) if "kinst" in columns and len(opens) else None
    site = None if code is None else site_from_instrument(code) or f"MADRIGAL-{code}"
    firsts = np.flatnonzero(opens)
    start, end = (columns[edge][firsts].astype(float) for edge in ("ut1_unix", "ut2_unix"))
    return Gates(site, start, end, analysed, np.diff(firsts, append=len(opens)), altitude, density, width)


def _check_latitude(file: Any) -> None:
    """The season, and the model, are those of the northern polar summer."""
    parameters = {text(name): text(value) for name, value in file[PARAMETERS][()]} if PARAMETERS in file else {}
    if (latitude := float(parameters.get("instrument latitude") or 90)) < MIN_LATITUDE:
        raise BadInput(f"its radar is at latitude {latitude:g}, and PMSE is looked for only north of {MIN_LATITUDE}")
