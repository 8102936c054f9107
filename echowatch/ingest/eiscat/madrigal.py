"""Madrigal's tables, which have one row for each gate, as HDF5 or text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.gates import Gates, altitude_from_range, check_rows, from_log10, without_fills
from echowatch.ingest.eiscat.hdf5_table import read_columns
from echowatch.ingest.eiscat.profiles import HIGHEST_KM
from echowatch.ingest.eiscat.radars import analysis_time, site_from_instrument, with_dish
from echowatch.ingest.netcdf import text
from echowatch.ingest.text_table import ends_in_cut_row, is_number, numeric_rows, split_fields

TABLE = "Data/Table Layout"
NOTES, PARAMETERS = "Metadata/Experiment Notes", "Metadata/Experiment Parameters"
# In order of preference. Names that end in l hold logarithms.
FITTED, POWER = ("ne", "nel"), ("pop", "popl")
MAX_HEADER_LINES, MAX_RADARS = 20, 8
# Two records can share a start time, and two beams a record, so a profile ends where any of these changes.
RECORD_KEYS, POINTING = ("ut1_unix", "ut2_unix", "recno", "beamid"), ("elm", "azm")
PLACE = {"latitude": "gdlatr", "longitude": "gdlonr"}

Columns = Mapping[str, np.ndarray]


def read_madrigal(file: Any) -> list[Gates]:
    """Read an open Madrigal HDF5 file. Return the gates of each of its radars."""
    table = file[TABLE]
    check_rows(len(table))
    spelling = {name.lower(): name for name in table.dtype.names}
    names = _needed_columns(list(spelling))
    columns = dict(zip(names, read_columns(table, [spelling[name] for name in names]), strict=True))
    notes = text(b"\n".join(line for (line,) in file[NOTES][()].tolist())) if NOTES in file else ""
    parameters = {text(name): text(value) for name, value in file[PARAMETERS][()]} if PARAMETERS in file else {}
    antenna = " ".join([*re.findall("CMODEXP.*", notes), parameters.get("Cedar file name", "")])
    stated = {name: parameters.get(f"instrument {name}", "") for name in PLACE}
    place: dict[str, Any] = {name: float(value) for name, value in stated.items() if is_number(value)}
    return [
        replace(gates, site=with_dish(gates.site, antenna), analysed=analysis_time(notes), **place)
        for gates in _by_radar(columns)
    ]


def read_madrigal_text(content: str) -> list[Gates]:
    """Read Madrigal's text export, without a last record that is cut short. Return nothing for other text."""
    lines, is_cut = content.splitlines(), ends_in_cut_row(content)
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        if "ut1_unix" in (names := [field.lower() for field in split_fields(line)]):
            needed = _needed_columns(names)
            rows = numeric_rows(lines[: len(lines) - is_cut], index + 1, len(names), allow_missing=True)
            columns = {name: rows[:, names.index(name)] for name in needed}
            if not (is_cut or _ends_early(columns)):
                return _by_radar(columns)
            if not (last := _first_rows(columns)[-1]):
                raise BadInput("the table is cut short in its first record")
            note = "the table is cut short, so its last record is left out"
            return [replace(gates, note=note) for gates in _by_radar(_taken(columns, slice(last)))]
    return []


def _ends_early(columns: Columns) -> bool:
    """Return whether the last record stops below the top of the mesosphere, where the one before it goes on."""
    if len(firsts := _first_rows(columns)) < 2:
        return False
    previous, last = np.split(_altitude_km(_taken(columns, slice(firsts[-2], None))), [firsts[-1] - firsts[-2]])
    return bool((previous[len(last) :] <= HIGHEST_KM).any() and np.allclose(previous[: len(last)], last, atol=1))


def _needed_columns(present: Sequence[str]) -> list[str]:
    density = next((name for name in (*FITTED, *POWER) if name in present), None)
    if density is None:
        is_velocity = any(name.startswith(("vi", "vo")) for name in present)
        raise BadInput(f"it is a Madrigal file{' of velocities' if is_velocity else ''} with no electron density")
    needed = ["ut1_unix", "ut2_unix", density, *(["gdalt"] if "gdalt" in present else ["range", "elm"])]
    if missing := [name for name in needed if name not in present]:
        raise BadInput(f"the Madrigal table has no {missing[0]} column")
    optional = ["kinst", *RECORD_KEYS, *POINTING, *PLACE.values(), *(["rgate"] if density in POWER else [])]
    return needed + [name for name in optional if name in present and name not in needed]


def _by_radar(columns: Columns) -> list[Gates]:
    if "kinst" not in columns or not len(codes := columns["kinst"]):
        return [_gates(columns, None)]
    if not (codes != codes[0]).any():
        return [_gates(columns, site_from_instrument(int(codes[0])))]
    if len(radars := np.unique(codes)) > MAX_RADARS or not np.isfinite(radars).all():
        raise BadInput(f"its kinst column has gaps, or names more than the limit of {MAX_RADARS} radars")
    return [_gates(_taken(columns, codes == code), site_from_instrument(int(code))) for code in radars]


def _gates(columns: Columns, site: str | None) -> Gates:
    firsts = _first_rows(columns)
    if (np.diff(columns["ut1_unix"][firsts]) <= 0).any():
        # The rows of one profile may be apart, if the table is sorted by altitude.
        keys = [columns[name] for name in RECORD_KEYS if name in columns]
        keys += [columns[name].round() for name in POINTING if name in columns]
        firsts = _first_rows(columns := _taken(columns, _grouped(keys)))
    name = next(name for name in (*FITTED, *POWER) if name in columns)
    density = from_log10(without_fills(columns[name])) if name.endswith("l") else columns[name]
    width = None if name in FITTED else columns.get("rgate", np.zeros(len(density)))
    start, end, elevation, azimuth = (
        columns[key][firsts].astype(float) if key in columns else np.full(len(firsts), np.nan)
        for key in (*RECORD_KEYS[:2], *POINTING)
    )
    latitude, longitude = (next(iter(columns.get(key, ())), None) for key in PLACE.values())
    gates = Gates(site, start, end, np.diff(firsts, append=len(density)), _altitude_km(columns), density, width)
    return replace(gates, elevation=elevation, azimuth=azimuth, latitude=latitude, longitude=longitude)


def _first_rows(columns: Columns) -> NDArray[np.intp]:
    """Return the row at which each profile begins."""
    opens = np.zeros(len(columns["ut1_unix"]), bool)
    opens[:1] = True
    for name in columns.keys() & {*RECORD_KEYS, *POINTING}:
        before, after = columns[name][:-1], columns[name][1:]
        changes = np.flatnonzero(before != after)
        before, after = before[changes], after[changes]
        is_new = (np.abs(after - before) > (0.5 if name in POINTING else 0)) | (np.isnan(before) != np.isnan(after))
        opens[changes[is_new] + 1] = True
    return np.flatnonzero(opens)


def _grouped(keys: list[np.ndarray]) -> NDArray[np.intp]:
    """Return the order that brings rows with equal keys together, and otherwise keeps the file's own."""
    order = np.lexsort(keys)
    opens = np.append(True, np.any([np.abs(np.diff(key[order])) > 0 for key in keys], axis=0))
    return order[np.argsort(order[opens][np.cumsum(opens) - 1], kind="stable")]


def _taken(columns: Columns, rows: Any) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _altitude_km(columns: Columns) -> np.ndarray:
    return columns["gdalt"] if "gdalt" in columns else altitude_from_range(columns["range"], columns["elm"])
