"""Parsing the rows of a CSV list of targets into times, heights and distances."""

import re
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.insects.headings import TIME_COLUMNS
from echowatch.ingest.insects.radars import rows_by_radar
from echowatch.ingest.insects.table import RADAR_COLUMNS, CsvLayout, Faults
from echowatch.ingest.reading import Floats
from echowatch.ingest.timestamps import RecordTimes

LABEL_COLUMNS = (*RADAR_COLUMNS, "class")
NEAREST_M, FARTHEST_M, POSSIBLE_HEIGHTS_M, FILL_M = 5, 100_000, (-500, 20_000), 9999
# Classes as BirdScan and its like name them.
_RAIN = re.compile(r"precip|rain|snow|hail|drizzle")
_NOT_INSECTS = re.compile(r"bird|passerine|wader|swift|flock|\bbats?\b|non.?(bio|insect)|clutter|noise|aircraft|plane")


class Targets(NamedTuple):
    """The times and positions of some targets."""

    time: Floats
    height_m: Floats
    distance_m: Floats | None
    """Along the ground. None if the list gives heights only."""
    is_insect: NDArray[np.bool_]
    """The other targets show only that the radar was working."""

    def taking(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        """Return these of the targets."""
        distance_m = None if self.distance_m is None else self.distance_m[rows]
        return type(self)(self.time[rows], self.height_m[rows], distance_m, self.is_insect[rows])


class ParsedRows(NamedTuple):
    """What some lines of a list hold."""

    by_radar: dict[str, Targets]
    bad: Faults
    """The rows that cannot be parsed, or make no sense."""
    mistimed: Faults


def position_columns(table: CsvLayout) -> tuple[str, ...]:
    """Return the quantities that give a target's position in this file."""
    for wanted in (("x", "y", "z"), ("range", "elevation"), ("range", "z")):
        if set(wanted) <= table.columns.keys():
            return wanted
    if table.columns.keys() & {"x", "y"}:
        raise BadInput("its header has only one of x and y: name the other in the site's input.columns")
    return ("z",)


def parse_rows(table: CsvLayout, data: bytes, first_line: int, times: RecordTimes) -> ParsedRows:
    """Parse whole lines."""
    # Arrow is some twenty times faster, but says neither which row it failed on nor why.
    with suppress(pa.ArrowInvalid):
        if (parsed := _parse_quickly(table, data)) and all(np.isfinite(each).all() for each in parsed[0].values()):
            (columns, labels), trial = parsed, replace(times)
            place = _place(table, columns)
            time, reasons = trial.choose(columns["time"])
            if not reasons and not any(rows.any() for rows in _senseless(table, columns, *place).values()):
                times.previous, times.is_certain = trial.previous, trial.is_certain
                return ParsedRows(_by_radar(table, time, *place, labels), {}, {})
    return _parse_carefully(table, data, first_line, times)


def _parse_quickly(table: CsvLayout, data: bytes) -> tuple[dict[str, Floats], dict[str, pa.Array]] | None:
    types = {name: pa.string() for name in (*TIME_COLUMNS, *LABEL_COLUMNS) if name in table.columns}
    types |= dict.fromkeys(position_columns(table), pa.float64())
    names = {table.columns[name]: name for name in types}
    parsed = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[names.get(i, str(i)) for i in range(len(table.names))],
        ),
        pyarrow.csv.ParseOptions(delimiter=table.separator),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point=table.decimal),
    )
    if not parsed.num_rows or (b'"' in data and parsed.num_rows < data.count(b"\n")):
        return None  # an open quote may have swallowed lines
    arrays = {name: parsed[name].combine_chunks() for name in types}
    times = table.times({name: arrays.pop(name) for name in TIME_COLUMNS if name in arrays})
    labels = {name: arrays.pop(name) for name in LABEL_COLUMNS if name in arrays}
    return {"time": times} | {name: array.to_numpy(zero_copy_only=False) for name, array in arrays.items()}, labels


def _parse_carefully(table: CsvLayout, data: bytes, first_line: int, times: RecordTimes) -> ParsedRows:
    rows, faults = table.data_rows(data, first_line)
    texts = {name: [row[index] for row in rows.values()] for name, index in table.columns.items()}
    columns = {name: table.numbers(texts[name]) for name in position_columns(table)}
    columns["time"] = table.times_of(list(rows.values()))
    lines = np.array(list(rows), int)
    for name, values in columns.items():
        expected = "a date and time" if name == "time" else "a number"
        for index in np.flatnonzero(~np.isfinite(np.atleast_2d(values)[0])).tolist():
            faults.setdefault(int(lines[index]), f"{name} {texts[name][index][:40]!r} is not {expected}")
    with np.errstate(invalid="ignore", over="ignore"):
        height, distance = _place(table, columns)
        for reason, is_senseless in _senseless(table, columns, height, distance).items():
            faults = dict.fromkeys(lines[is_senseless].tolist(), reason) | faults
    good = np.flatnonzero(~np.isin(lines, list(faults)))
    time, reasons = times.choose(columns["time"][:, good])
    mistimed, kept = {int(lines[good[index]]): reason for index, reason in reasons.items()}, good[np.isfinite(time)]
    labels = {name: pa.array(texts[name], pa.string()).take(kept) for name in LABEL_COLUMNS if name in texts}
    place = height[kept], None if distance is None else distance[kept]
    return ParsedRows(_by_radar(table, time[np.isfinite(time)], *place, labels), faults, mistimed)


def _place(table: CsvLayout, columns: dict[str, Floats]) -> tuple[Floats, Floats | None]:
    """Return each target's height above ground, and its distance along the ground if the list gives that."""
    origin = dict(zip("xy", table.settings.radar_xy, strict=True))
    scaled = {name: (columns[name] - origin.get(name, 0)) * table.scale(name) for name in position_columns(table)}
    if "elevation" in scaled:
        return scaled["range"] * np.sin(scaled["elevation"]), scaled["range"] * np.abs(np.cos(scaled["elevation"]))
    height = scaled["z"] - table.heights.ground_m(table.settings)
    if "x" in scaled:
        return height, np.sqrt(scaled["x"] ** 2 + scaled["y"] ** 2)
    if "range" in scaled:
        return height, np.sqrt(np.maximum(scaled["range"] ** 2 - height**2, 0))
    return height, None


def _senseless(
    table: CsvLayout, columns: dict[str, Floats], height: Floats, distance: Floats | None
) -> dict[str, NDArray[np.bool_]]:
    """Return the rows that no radar can have measured, by the reason. A row at 0, 0, 0 marks an empty scan."""
    lowest, highest = POSSIBLE_HEIGHTS_M
    distance = np.zeros(1) if distance is None else distance
    is_impossible = (height < lowest) | (height > highest) | (height == FILL_M)
    if "elevation" in columns:
        is_impossible |= (columns["range"] < 0) | (np.abs(columns["elevation"] * table.scale("elevation")) > 3.15)
    is_too_near = (height > 0) & (height < NEAREST_M) & (distance < NEAREST_M)
    return {
        "its position is a fill value, or needs the site's input.length_unit or angle_unit": is_impossible,
        f"it is within {NEAREST_M} m of the radar: if lengths are in km, set the site's input.length_unit": is_too_near,
        f"it is over {FARTHEST_M // 1000} km from the radar: for map coordinates such as UTM, "
        "give the radar's own in the site's input.radar_xy": np.broadcast_to(distance > FARTHEST_M, height.shape),
    }


def _by_radar(
    table: CsvLayout, time: Floats, height: Floats, distance: Floats | None, labels: dict[str, pa.Array]
) -> dict[str, Targets]:
    """Sort the targets by radar. Echoes of rain are dropped, since they do not show that insects could be seen."""
    is_insect, is_dry = np.ones((2, len(time)), bool)
    if "class" in labels:
        classes = pc.utf8_lower(pc.utf8_trim_whitespace(labels["class"])).dictionary_encode()
        names, wanted = classes.dictionary.to_pylist(), {name.lower() for name in table.settings.classes}
        is_dry = np.array([not _RAIN.search(name) for name in names], bool)[classes.indices.to_numpy()]
        counted = [name in wanted if wanted else not _NOT_INSECTS.search(name.replace("_", " ")) for name in names]
        is_insect = np.array(counted, bool)[classes.indices.to_numpy()]
    targets = Targets(time, height, distance, is_insect)
    if radars := [pc.utf8_trim_whitespace(labels[name]) for name in RADAR_COLUMNS if name in labels]:
        rows = rows_by_radar(pc.binary_join_element_wise(*radars, " ").to_pylist())
        parts = {radar: targets.taking(own[is_dry[own]]) for radar, own in rows.items()}
    else:
        parts = {"": targets if is_dry.all() else targets.taking(is_dry)}
    return {radar: part for radar, part in parts.items() if len(part.time)}
