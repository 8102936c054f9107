"""Occurrence rates: detected time as a fraction of usable observed time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import HOUR_S
from echowatch.catalog.queries.selection import Binning, Moment, Selection

Z_95 = 1.959964
# A few days can agree by chance, so the scatter between days is estimated as if there were this many more
# days, with the largest possible scatter.
PRIOR_DAYS = 3
BITS = 20
MEASURES = ("rate", "low", "high", "observed_h", "detected_h", "days")
CALENDAR_UNITS = {Binning.DAY: "D", Binning.MONTH: "M", Binning.YEAR: "Y"}

Numbers = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Rate:
    """The occurrence rate in one bin at one site, with its 95% interval. These are None if nothing was observed."""

    stream: str
    site: str
    kind: str | None
    """None for events of any kind."""
    clock: str
    """Either "local", for mean solar time, or "UTC" where the site's longitude is unknown."""
    bin: dict[str, int | str]
    rate: float | None
    low: float | None
    high: float | None
    observed_h: float
    detected_h: float
    days: int

    @property
    def title(self) -> str:
        """The heading for the rates of this site and kind."""
        return f"{self.kind or self.stream} at {self.site}" + ("" if self.clock == "local" else " (times in UTC)")

    def as_record(self) -> dict[str, Any]:
        """Return the fields as CSV and JSON show them."""
        place = {"stream": self.stream, "site": self.site, "kind": self.kind, "clock": self.clock}
        return place | self.bin | {name: getattr(self, name) for name in MEASURES}


def rate_fields(by: Binning) -> list[str]:
    """Return the names of the fields that rates in these bins have."""
    names = {Binning.TOTAL: [], Binning.SEASON: ["month"], Binning.CLIMATOLOGY: ["month", "hour"]}.get(by, [by.value])
    return ["stream", "site", "kind", "clock", *names, *MEASURES]


class _Series(NamedTuple):
    stream: str
    site: str
    kind: str | None
    clock: str
    offset_s: float


def rates(db: Connection, selection: Selection, by: Binning, most_series: int | None = None) -> Iterator[Rate]:
    """Yield the rate in each bin, for each selected site and kind. Only the filters of `Period` apply."""
    for series in islice(_series(db, selection), most_series):
        hour, observed, detected = _hours(db, series, selection)
        labels, index = _bins(hour, selection, by)
        columns = _estimates(index, len(labels), hour, observed, detected)
        for label, (rate, low, high, *totals) in zip(labels, zip(*columns, strict=True), strict=True):
            yield Rate(*series[:4], label, *((rate, low, high) if totals[-1] else (None,) * 3), *totals)


def _series(db: Connection, selection: Selection) -> Iterator[_Series]:
    kinds = set()
    if selection.kind and not selection.stream:
        kinds = set(
            map(tuple, db.execute("SELECT stream, kind FROM event_totals UNION SELECT stream, label FROM reviews"))
        )
    query = """SELECT stream, site, iif(longitude IS NULL, 'UTC', 'local'), offset_s
               FROM clocks LEFT JOIN stations ON code = site ORDER BY stream, site"""
    for stream, site, *clock in db.execute(query).fetchall():
        if selection.allows(stream, site):
            chosen = [kind for kind in selection.kind if selection.stream or (stream, kind) in kinds]
            yield from (_Series(stream, site, kind, *clock) for kind in (chosen if selection.kind else [None]))


def _hours(db: Connection, series: _Series, selection: Selection) -> tuple[Numbers, Numbers, Numbers]:
    """Return each selected hour that was observed, and the observed and detected fractions of it."""

    def edge(moment: Moment | None, default: int) -> int:
        return round((moment.time + (not moment.is_date) * series.offset_s) / HOUR_S) if moment else default

    detected = (
        "detected_s" if series.kind is None else "coalesce((SELECT value FROM json_each(by_kind) WHERE key = :kind), 0)"
    )
    # As one string of integers, each an hour and its two counts of centiseconds, a decade reaches NumPy much faster.
    (text,) = db.execute(
        f"""SELECT group_concat(((hour << {BITS}) + CAST(observed_s * 100 + 0.5 AS INTEGER) << {BITS})
                                + CAST({detected} * 100 + 0.5 AS INTEGER))
            FROM hours WHERE stream = :stream AND site = :site AND hour >= :first AND hour < :last
            AND observed_s >= 0.01""",
        series._asdict() | {"first": edge(selection.since, -(2**40)), "last": edge(selection.until, 2**40)},
    ).fetchone()
    rest, found = np.divmod(np.fromstring(text or "", np.int64, sep=","), 2**BITS)
    hour, observed = np.divmod(rest, 2**BITS)
    chosen = np.ones(len(hour), bool)
    if selection.hours:
        chosen &= np.isin(hour % 24, selection.hours)
    if selection.months:
        chosen &= np.isin(_calendar(hour, "M") % 12 + 1, selection.months)
    return hour[chosen], observed[chosen] / 100 / HOUR_S, found[chosen] / 100 / HOUR_S


def _calendar(hour: Numbers, unit: str) -> Numbers:
    return hour.astype("datetime64[h]").astype(f"datetime64[{unit}]").astype(np.int64)


def _bins(hour: Numbers, selection: Selection, by: Binning) -> tuple[list[dict[str, int | str]], Numbers]:
    """Return the labels of all bins, observed or not, and the index of each hour's bin."""
    hours, months = selection.hours or range(24), selection.months or range(1, 13)
    if by == Binning.TOTAL:
        return [{}], np.zeros(len(hour), np.intp)
    if by == Binning.HOUR:
        return [{"hour": each} for each in hours], np.searchsorted(hours, hour % 24)
    if by in CALENDAR_UNITS:
        steps = _calendar(hour, CALENDAR_UNITS[by])
        every = (np.arange(steps[0], steps[-1] + 1) if len(steps) else steps).astype(
            f"datetime64[{CALENDAR_UNITS[by]}]"
        )
        if by != Binning.YEAR:
            every = every[np.isin(every.astype("datetime64[M]").astype(np.int64) % 12 + 1, months)]
        return [{by.value: name} for name in every.astype(str).tolist()], np.searchsorted(every.astype(np.int64), steps)
    month = np.searchsorted(months, _calendar(hour, "M") % 12 + 1)
    if by == Binning.SEASON:
        return [{"month": each} for each in months], month
    return [{"month": m, "hour": h} for m in months for h in hours], month * len(hours) + np.searchsorted(
        hours, hour % 24
    )


def _estimates(index: Numbers, bins: int, hour: Numbers, observed: Numbers, detected: Numbers) -> list[list[Any]]:
    """Return a column for each of `MEASURES`, with a value for each bin.

    The intervals are Wilson's, for an effective number of trials that the scatter between days sets. Soundings of one
    night are far from independent, so the sampling unit is a day, from noon to noon.
    """
    day = (hour + 12) // 24
    cells, cell = np.unique((day - day.min(initial=0)) * bins + index, return_inverse=True)
    bin_of, observed, detected = cells % max(bins, 1), np.bincount(cell, observed), np.bincount(cell, detected)

    def total(values: Numbers | None) -> Numbers:
        return np.bincount(bin_of, values, bins)

    days, time, squares = total(None), total(observed), total(observed**2)
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = total(detected) / time
        scatter = total((detected - rate[bin_of] * observed) ** 2) * days / (days - 1) / (rate * (1 - rate) * squares)
        scatter = (np.fmin(scatter, 1) * days + PRIOR_DAYS) / (days + PRIOR_DAYS)
        z2_over_n = Z_95**2 * scatter * squares / time**2
        half_width = np.sqrt(z2_over_n * rate * (1 - rate) + z2_over_n**2 / 4)
        low, high = ((rate + z2_over_n / 2 + side * half_width) / (1 + z2_over_n) for side in (-1, 1))
    shares = (np.abs(values.round(4)) for values in (rate, low, high))
    return [values.tolist() for values in (*shares, time.round(3), total(detected).round(3), days)]
