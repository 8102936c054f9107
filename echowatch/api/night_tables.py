"""The tables of soundings and nights, for commands, pages and the Python API."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from echowatch.api.tables import Table
from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import stations
from echowatch.catalog.queries import nights, soundings
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.selection import Selection, SelectionError
from echowatch.core.nights import clock_offset_s, night_on, night_span
from echowatch.core.stations import Station

# The headings of the values that a table for reading shows only if some night has them.
_OWN_HEADINGS = {
    "max_hF_km": "max h'F km",
    "hF_rise_km": "rise km",
    "take_off_minutes_from_sunset": "take-off min",
    "layers": "layers",
    "mean_count": "mean count",
    "mean_occupancy": "occupancy",
    "kp": "Kp",
    "f107": "F10.7",
}
SCALED_HEADINGS = {"hF_km": "h'F km", "foF2_mhz": "foF2 MHz", "fxI_mhz": "fxI MHz", "foEs_mhz": "foEs MHz"}


class SiteNights(NamedTuple):
    """Some nights of one site, oldest first. There is at least one."""

    stream: str
    station: Station
    records: Sequence[Record]

    @property
    def numbers(self) -> range:
        """The numbers of all nights from the first to the last."""
        first, last = (night_on(date.fromisoformat(self.records[end]["night"])) for end in (0, -1))
        return range(first, last + 1)

    @property
    def span(self) -> tuple[float, float]:
        """The noon before the first night, and the noon after the last."""
        offset_s = clock_offset_s(self.station.longitude)
        return night_span(self.numbers[0], offset_s)[0], night_span(self.numbers[-1], offset_s)[1]

    @property
    def place(self) -> str:
        """The site's name and code."""
        return f"{self.station.name} ({self.station.code})" if self.station.name else self.station.code

    @property
    def dates(self) -> str:
        """The first and the last night, in words."""
        first, last = self.records[0]["night"], self.records[-1]["night"]
        return f"night of {first}" if first == last else f"nights of {first} to {last}"


def sounding_table(
    db: Connection, selection: Selection, newest_first: bool = False, limit: int = -1, offset: int = 0
) -> Table:
    """Return the selected soundings. They are read as they are needed."""
    return Table(soundings.SOUNDING_COLUMNS, soundings.soundings(db, selection, newest_first, limit, offset))


def night_table(
    db: Connection, selection: Selection, newest_first: bool = False, limit: int = -1, offset: int = 0
) -> Table:
    """Return the selected nights, with the columns that their streams have."""
    columns = nights.night_columns(db, selection)
    return Table(columns, nights.nights(db, selection, columns, newest_first, limit, offset))


def own_headings(nights: Sequence[Record]) -> dict[str, str]:
    """Return the heading of each measured value that any of these nights has."""
    return {name: text for name, text in _OWN_HEADINGS.items() if any(each.get(name) is not None for each in nights)}


def site_nights(db: Connection, selection: Selection) -> SiteNights:
    """Return the selected nights. Raise `SelectionError` unless there are some, all of one site and stream."""
    records = list(night_table(db, selection).records())
    places = sorted({(each["site"], each["stream"]) for each in records})
    if not places:
        raise SelectionError(
            "the catalogue has no nights for these filters: `echowatch nights` lists those that it has"
        )
    if places[1:]:
        names = ", ".join(f"{site} ({stream})" for site, stream in places)
        raise SelectionError(f"choose one site, with --site and if need be --stream: {names}")
    ((site, stream),) = places
    return SiteNights(stream, stations(db).get(site) or Station(site, None, None, None), records)
