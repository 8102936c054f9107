"""The classes of the Python API."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, Self, Unpack

from echowatch.api.night_tables import night_table, sounding_table
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.forecasts import Place
from echowatch.catalog.queries import event_list, rates, stored
from echowatch.catalog.queries.event_list import EVENT_FIELDS, Record
from echowatch.catalog.queries.rates import Rate
from echowatch.catalog.queries.selection import (
    Binning,
    Filters,
    NightFilters,
    Period,
    RateOptions,
    Selection,
    SoundingFilters,
    select,
)
from echowatch.catalog.reviews.answer import event_parts
from echowatch.core.stations import site_code
from echowatch.detectors.masks import StoredMask, decode_mask

_TIMES = ("start", "end", "local_start", "local_end")


@dataclass(frozen=True, slots=True)
class Event:
    """One event in the catalogue, as any review has corrected it."""

    id: int
    stream: str
    site: str
    state: str
    kind: str
    start: datetime
    end: datetime
    score: float
    bottom_m: float | None
    top_m: float | None
    local_start: datetime | None
    """Mean solar time, without a time zone. None if the site's longitude is unknown."""
    local_end: datetime | None
    review: str | None
    details: dict[str, Any]
    type: str | None
    """The type of spread, or what changed on the ground."""
    start_seen: bool
    """False if there is no usable data just before it, so that it may have started earlier."""
    end_seen: bool

    @property
    def duration(self) -> timedelta:
        """The time from the event's start to its end."""
        return self.end - self.start


class Catalogue:
    """Reads events and rates from a catalogue, on one thread.

    Each call sees the latest data. A catalogue from an older echowatch is seen as it was when it was opened.
    """

    def __init__(self, path: Path) -> None:
        self._stack = ExitStack()
        self._db = self._stack.enter_context(open_read_only(path, share_copy=False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def close(self) -> None:
        """Close the catalogue. A `with` block does this at its end."""
        self._stack.close()

    def events(self, **filters: Unpack[Filters]) -> Iterator[Event]:
        """Iterate over the events that match the filters, oldest first. They are read as they are needed."""
        return map(_typed, event_list.events(self._db, _selection("events", Filters, filters)))

    def event(self, event_id: int) -> Event:
        """Return the event with this id. The id of a merged event gives the event that it joined."""
        return _typed(event_list.event(self._db, event_id))

    def rates(self, by: str = "hour", **filters: Unpack[RateOptions]) -> list[Rate]:
        """Return occurrence rates. `by` is total, hour, day, night, month, year, season or climatology."""
        return list(rates.rates(self._db, _selection("rates", RateOptions, filters), Binning(by)))

    def soundings(self, **filters: Unpack[SoundingFilters]) -> Iterator[Record]:
        """Iterate over the soundings that match the filters, oldest first, as dictionaries."""
        return sounding_table(self._db, _selection("soundings", SoundingFilters, filters)).typed_records()

    def nights(self, **filters: Unpack[NightFilters]) -> list[Record]:
        """Return the nights that match the filters, oldest first, as dictionaries."""
        return list(night_table(self._db, _selection("nights", NightFilters, filters)).typed_records())

    def forecast(self, site: str, stream: str = "spread-f") -> Record | None:
        """Return a site's last stored forecast, with its `issued` time, its `explanation` and its `hours`."""
        from echowatch.api.forecasts import latest_forecast  # SciPy is slow to import

        found = latest_forecast(self._db, Place(stream, site_code(site)), inf)
        return found.as_record() if found else None

    def masks(self, event_id: int) -> list[StoredMask]:
        """Return a mask for each unbroken stretch of a height-time event, as any review has corrected it."""
        return [decode_mask(part.mask) for part in event_parts(self._db, self.event(event_id).id) if part.mask]

    def layers(self, *event_ids: int, **filters: Unpack[Filters]) -> Iterator[Record]:
        """Iterate over the base, top and peak of each PMSE or insect layer in each record of some events."""
        from echowatch.api.layers import layer_table

        return layer_table(self._db, _selection("layers", Filters, filters), event_ids).typed_records()

    def activity(
        self, site: str | None = None, since: str | date | None = None, until: str | date | None = None
    ) -> Iterator[Record]:
        """Iterate over the insects' activity and heights in each scan, with or without a layer."""
        from echowatch.api.layers import activity_table

        return activity_table(self._db, select(site=site, since=since, until=until)).typed_records()

    def occurrence(self, by: str = "total", step: str | float | None = None, **filters: Unpack[Period]) -> list[Record]:
        """Return the rate at each height. `by` is total, hour, day-of-season, day, month, year or season."""
        from echowatch.api.occurrence import occurrence_table

        return list(occurrence_table(self._db, _selection("occurrence", Period, filters), by, step).typed_records())

    def heating(
        self,
        schedule: str | PathLike[str] | None = None,
        *,
        start: str | date | None = None,
        on: str | float | None = None,
        off: str | float | None = None,
        by: str = "epoch",
        site: str | None = None,
        since: str | date | None = None,
        until: str | date | None = None,
    ) -> list[Record]:
        """Return how PMSE responds to a heater's schedule file or cycle. `by` is total, cycle or epoch."""
        from echowatch.api.heating import heater_schedule, heating_responses, heating_table

        selection, cycles = select(site=site, since=since, until=until), heater_schedule(schedule, start, on, off)
        return list(heating_table(heating_responses(self._db, selection, cycles), by).typed_records())

    def provenance(self, event_id: int) -> dict[str, list[Record]]:
        """Return the `inputs`, `models` and `reviews` behind an event."""
        return stored.provenance(self._db, self.event(event_id).id)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Iterator[Record]:
        """Run an SQL query that only reads, and iterate over its rows as dictionaries."""
        return map(dict, self._db.execute(sql, parameters))


def open_catalog(path: str | PathLike[str] = ".") -> Catalogue:
    """Open a catalogue for reading. `path` is a home folder or a catalogue file, such as a backup."""
    path = Path(path).expanduser()
    return Catalogue(path / "catalog.db" if path.is_dir() else path)


def _selection(what: str, allowed: type, filters: Any) -> Selection:
    selection = select(**filters)
    if unusable := filters.keys() - allowed.__annotations__.keys():
        raise TypeError(f"{what} cannot be filtered by {', '.join(sorted(unusable))}")
    return selection


def _typed(record: Record) -> Event:
    fields = {name: record.pop(name) for name in EVENT_FIELDS}
    fields |= {name: datetime.fromisoformat(fields[name]) for name in _TIMES if fields[name]}
    del fields["duration_s"]
    return Event(**fields, details=record)
