"""EISCAT results as tables of gates: level-3 HDF5, and Madrigal's HDF5 or text export."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import (
    HIGHEST_KM,
    Gates,
    altitude_from_range,
    analysis_time,
    site_from_instrument,
    site_from_names,
)
from echowatch.ingest.netcdf import text
from echowatch.ingest.reading import Position, plausible_position
from echowatch.ingest.text_table import ends_in_cut_row, is_number, numeric_rows, split_fields

# A day of 4.8 s records with 400 gates each has 7 million.
MAX_GATE_ROWS = 20_000_000

MADRIGAL_TABLE = "Data/Table Layout"
NOTES, PARAMETERS = "Metadata/Experiment Notes", "Metadata/Experiment Parameters"
# In order of preference. Names that end in l hold logarithms.
FITTED, POWER = ("ne", "nel"), ("pop", "popl")
MAX_HEADER_LINES = 20
MIN_LATITUDE = 50


def check_rows(count: int) -> None:
    """Raise BadInput if a table has too many gates."""
    if count > MAX_GATE_ROWS:
        raise BadInput(f"it has {count:,} gates, over the limit of {MAX_GATE_ROWS:,}")


def read_level3(file: Any) -> Gates:
    """Read an open level-3 HDF5 file, whose arrays have their rows named in matching metadata tables."""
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
            position=_receiver_position(file),
        )
    if "pp" not in (power := _row_names(file, "par2d_pp")):
        raise BadInput("the EISCAT file has neither fitted densities nor a power profile")
    start, end = _array(file, "utime")[()]
    range_m, density, width_m = _rows(file, "par2d_pp", power, ("pprange", "pp", "ppw"))
    counts = _gate_counts(file, "ppnrec", len(start), len(density))
    altitude = altitude_from_range(range_m.astype(float) / 1000, _per_record(file, "el", len(start)).repeat(counts))
    return Gates(site, start, end, analysed, counts, altitude, density, width_m / 1000, _receiver_position(file))


def _receiver_position(file: Any) -> Position | None:
    names, wanted = _row_names(file, "par0d"), ("RECloc1", "RECloc2")
    if not set(wanted) <= set(names):
        return None
    return plausible_position(*(np.ravel(row)[0] for row in _rows(file, "par0d", names, wanted)))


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


def _per_record(file: Any, name: str, count: int) -> np.ndarray:
    """Read a parameter for each record. It is in par0d if it was constant, and in par1d if it varied."""
    for table in ("par0d", "par1d"):
        if name in (names := _row_names(file, table)):
            return np.broadcast_to(_array(file, table)[names.index(name)], count)
    raise BadInput(f"the EISCAT file has no {name}")


def _gate_counts(file: Any, count_name: str, records: int, gates: int) -> np.ndarray:
    counts = _per_record(file, count_name, records)
    if not (counts >= 0).all() or counts.sum(dtype=float) != gates:
        raise BadInput(f"the EISCAT file's {count_name} does not add up to its {gates} gates")
    return counts.astype(np.intp)


def read_madrigal(file: Any) -> Gates:
    """Read an open Madrigal HDF5 file, which has one row per gate."""
    table = file[MADRIGAL_TABLE]
    check_rows(len(table))
    spelling = {name.lower(): name for name in table.dtype.names}
    names = _needed_columns(list(spelling))
    rows = table.fields([spelling[name] for name in names])[()]
    notes = text(b"\n".join(line for (line,) in file[NOTES][()].tolist())) if NOTES in file else ""
    gates = _gates({name: rows[spelling[name]] for name in names}, analysis_time(notes))
    latitude, longitude = _instrument_place(file)
    # The season and the model are for the northern summer.
    if gates.site and gates.site.startswith("MADRIGAL") and latitude is not None and latitude < MIN_LATITUDE:
        raise BadInput(f"its radar is at latitude {latitude:g}, and PMSE is looked for only north of {MIN_LATITUDE}")
    return replace(gates, position=plausible_position(latitude, longitude))


def read_madrigal_text(content: str) -> Gates | None:
    """Read Madrigal's text export, without a last record that is cut short. Return None for other text."""
    lines, is_cut = content.splitlines(), ends_in_cut_row(content)
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        if "ut1_unix" in (names := [field.lower() for field in split_fields(line)]):
            needed = _needed_columns(names)
            rows = numeric_rows(lines[: len(lines) - is_cut], index + 1, len(names), allow_missing=True)
            gates = _gates({name: rows[:, names.index(name)] for name in needed}, 0.0)
            if not (is_cut or _ends_early(gates)):
                return gates
            if len(gates.counts) == 1:
                raise BadInput("the table is cut short in its first record")
            whole = _gates({name: rows[: -gates.counts[-1], names.index(name)] for name in needed}, 0.0)
            return replace(whole, note="the table is cut short, so its last record is left out")
    return None


def _ends_early(gates: Gates) -> bool:
    """Return whether the last record stops below the top of the mesosphere, where the one before it goes on."""
    if len(gates.counts) < 2 or (count := gates.counts[-1]) >= gates.counts[-2]:
        return False
    previous, last = gates.altitude_km[-count - gates.counts[-2] : -count], gates.altitude_km[-count:]
    return bool((previous[count:] <= HIGHEST_KM).any() and np.allclose(previous[:count], last, atol=1))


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


def _instrument_place(file: Any) -> list[float | None]:
    parameters = {text(name): text(value) for name, value in file[PARAMETERS][()]} if PARAMETERS in file else {}
    values = (parameters.get(f"instrument {name}", "") for name in ("latitude", "longitude"))
    return [float(value) if is_number(value) else None for value in values]
