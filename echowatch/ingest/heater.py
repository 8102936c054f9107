"""When a heater was on: from a table of times, or from a cycle that repeats."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from echowatch.core.times import DAY_S, iso
from echowatch.errors import BadInput
from echowatch.ingest.insects.clock import TimeParser, are_spreadsheet_days, infer_day_first
from echowatch.ingest.insects.table import SEPARATORS, possible_headers, split_line
from echowatch.ingest.reading import Floats
from echowatch.ingest.text_table import decode_text
from echowatch.ingest.timestamps import declared_zone, zone_label

MAX_FILE_BYTES = 8 * 2**20
MIN_ON_S, MAX_ON_S = 0.1, 1800
# Of a long pause, only this much counts as a part of the cycle, unless the heating was longer.
MAX_REST_S = 600
HEADINGS = {
    "on": {"on", "start", "begin", "from"},
    "off": {"off", "end", "stop", "to", "until"},
    "state": {"state", "status", "heater", "heating", "switch", "onoff"},
    "time": {"time", "timestamp", "datetime", "utc", "ut"},
    "date": {"date"},
}
STATES = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False}
_CLOCK_ALONE = re.compile(r"\d\d?:")

_Rows = dict[int, list[str]]
"""By line number."""


class HeaterCycle(NamedTuple):
    """One period of heating."""

    on: float
    off: float
    rest_s: float
    """How long the heater is known to be off both before and after it."""


@dataclass(frozen=True)
class ListedSchedule:
    """Periods of heating, in time order."""

    on: Floats
    off: Floats
    is_endless = False

    @property
    def span(self) -> tuple[float, float]:
        """The first and the last switch."""
        return float(self.on[0]), float(self.off[-1])

    def cycles(self, first: float, last: float) -> list[HeaterCycle]:
        """Return the cycles that begin from `first` until before `last`."""
        pauses = np.concatenate([[np.inf], self.on[1:] - self.off[:-1], [np.inf]])
        rest_s = np.min([pauses[:-1], pauses[1:], np.maximum(self.off - self.on, MAX_REST_S)], axis=0)
        chosen = slice(*np.searchsorted(self.on, (first, last)))
        return list(map(HeaterCycle, *(each[chosen].tolist() for each in (self.on, self.off, rest_s))))


@dataclass(frozen=True)
class RepeatingSchedule:
    """A heater that is first switched on at `start`, and then repeats one cycle."""

    start: float
    on_s: float
    off_s: float
    is_endless = True

    def __post_init__(self) -> None:
        if not (MIN_ON_S <= self.on_s <= MAX_ON_S and MIN_ON_S <= self.off_s <= DAY_S):
            raise BadInput(f"the heater must be on for {MIN_ON_S} to {MAX_ON_S} s, and off for {MIN_ON_S} s to a day")

    @property
    def span(self) -> tuple[float, float]:
        """The first switch, and infinity."""
        return self.start, np.inf

    def cycles(self, first: float, last: float) -> list[HeaterCycle]:
        """Return the cycles that begin from `first` until before `last`."""
        period_s, rest_s = self.on_s + self.off_s, min(self.off_s, max(self.on_s, MAX_REST_S))
        numbers = np.arange(*np.ceil((np.array([first, last]) - self.start) / period_s).clip(0))
        return [HeaterCycle(on, on + self.on_s, rest_s) for on in (self.start + period_s * numbers).tolist()]


Schedule = ListedSchedule | RepeatingSchedule


def read_schedule(path: Path) -> ListedSchedule:
    """Read a table with the columns `on` and `off`, or a log with `time` and `state`.

    One bad row refuses the file, since the heating that it stood for would count as a pause.
    """
    with path.open("rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"it is over {MAX_FILE_BYTES:,} bytes, the limit for a heater schedule")
        if b"\0" in data:
            raise BadInput("it is not UTF-8 text: save it as CSV UTF-8")
        table = _read_table(re.split(r"\r\n|\r|\n", decode_text(data)))
        return _checked(*(_from_log(table) if "state" in table.columns else _from_periods(table)))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


class _Table(NamedTuple):
    title: list[str]
    names: list[str]
    columns: dict[str, int]
    rows: _Rows

    def cells(self, quantity: str) -> list[str]:
        return [(row[self.columns[quantity] :] or [""])[0] for row in self.rows.values()]

    def times(self, quantity: str) -> Floats:
        texts = self.cells(quantity)
        if "date" in self.columns:
            pairs = zip(self.cells("date"), texts, strict=True)
            texts = [f"{date} {text}" if _CLOCK_ALONE.match(text) else text for date, text in pairs]
        label = zone_label(self.names[self.columns[quantity]]) or declared_zone(self.title)
        cells = [cell for row in self.rows.values() for cell in row]
        try:
            parser = TimeParser(None, label, infer_day_first(cells), are_spreadsheet_days(texts))
            first, second = parser.seconds(pa.array(texts, pa.string()))
        except BadInput as error:  # its advice is about a site's settings
            raise BadInput(f"{str(error).partition(': ')[0]}: write times as in 2021-07-01T10:00:00Z") from None
        if (is_bad := first != second).any():
            line, text = list(self.rows)[is_bad.argmax()], texts[is_bad.argmax()]
            raise BadInput(f"line {line}: {text[:40]!r} is not one date and time, such as 2021-07-01T10:00:00Z")
        return first


def _read_table(lines: list[str]) -> _Table:
    """Find the header. A table that has none has two columns."""
    for number, separator, names in possible_headers(lines):
        if (columns := _columns(names)) and (separator != " " or len(names) <= len(columns) + 1):
            rows = {n: row for n, row in _rows(lines, number, separator).items() if row != names}
            return _Table(lines[: number - 1], names, columns, rows)
    for separator in SEPARATORS:
        if (rows := _rows(lines, 0, separator)) and len(first := [*filter(None, rows[min(rows)])]) == 2:
            quantities = ("time", "state") if first[1].lower() in STATES else ("on", "off")
            return _Table(lines[: min(rows) - 1], ["", ""], {quantities[0]: 0, quantities[1]: 1}, rows)
    raise BadInput("it has no header that names the columns on and off, or time and state")


def _rows(lines: list[str], skipped: int, separator: str) -> _Rows:
    if separator == " ":
        lines = [re.sub(r"(?<!\S)(\d+[-/.]\d+[-/.]\d+) +(?=\d\d?:)", r"\1T", line) for line in lines]
    rows = {number: split_line(line, separator) for number, line in enumerate(lines[skipped:], skipped + 1)}
    return {number: row for number, row in rows.items() if any(row) and not row[0].startswith("#")}


def _columns(names: Sequence[str]) -> dict[str, int]:
    """Return the column of each quantity, or nothing if these are not the names of a schedule's columns."""
    found: dict[str, int] = {}
    for index, name in enumerate(names):
        words = set(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("on/off", "onoff")))
        if "date" in words and "time" not in words and not words & (HEADINGS["on"] | HEADINGS["off"]):
            found.setdefault("date", index)
        elif quantity := next((quantity for quantity, known in HEADINGS.items() if words & known), None):
            found.setdefault(quantity, index)
    for needed in ({"on", "off"}, {"time", "state"}):
        if needed <= found.keys():
            return {quantity: index for quantity, index in found.items() if quantity in {*needed, "date"}}
    return {}


def _from_periods(table: _Table) -> tuple[Floats, Floats, list[int]]:
    on, off = (table.times(name) if table.rows else np.empty(0) for name in ("on", "off"))
    # With one date for both, a period can end on the next day.
    return on, off + DAY_S * ("date" in table.columns) * (on - off > DAY_S / 2), list(table.rows)


def _from_log(table: _Table) -> tuple[Floats, Floats, list[int]]:
    for line, word in zip(table.rows, table.cells("state"), strict=True):
        if word.lower() not in STATES:
            raise BadInput(f"line {line}: the state {word[:40]!r} is neither on nor off")
    order = np.argsort(times := table.times("time") if table.rows else np.empty(0), kind="stable")
    is_on = np.array([STATES[word.lower()] for word in table.cells("state")], bool)[order]
    switches = order[np.diff(is_on, prepend=False)]
    lines = np.array(list(table.rows))[switches[::2]].tolist()
    if len(switches) % 2:
        raise BadInput(f"line {lines[-1]}: the heater is switched on, and never off")
    return times[switches[::2]], times[switches[1::2]], lines


def _checked(on: Floats, off: Floats, lines: list[int]) -> ListedSchedule:
    if not lines:
        raise BadInput("it has no period of heating")
    periods, rows = np.unique(np.stack([on, off], axis=1), axis=0, return_index=True)
    on, off = periods.T
    faults = {
        "does not end after it begins": off <= on,
        f"is longer than the limit of {MAX_ON_S} s": off - on > MAX_ON_S,
        "begins before the one before it has ended": np.append(False, on[1:] < off[:-1]),
    }
    for fault, flags in faults.items():
        if flags.any():
            raise BadInput(f"line {lines[rows[flags.argmax()]]}: the heating at {iso(on[flags.argmax()])} {fault}")
    has_pause = on[1:] > off[:-1]
    return ListedSchedule(on[np.append(True, has_pause)], off[np.append(has_pause, True)])
