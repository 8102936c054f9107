"""What the settings say about a PMSE radar, and the season that follows from it."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import NORTHERN_SEASON, SOUTHERN_SEASON

MIN_LATITUDE = 50


def _month_and_day(text: str) -> str:
    try:
        return date.fromisoformat(f"2000-{text}").isoformat()[5:]
    except ValueError:
        raise ValueError('write the month and then the day, like "05-10"') from None


MonthAndDay = Annotated[str, AfterValidator(_month_and_day)]


class RadarSettings(NamedTuple):
    """The settings of one site that affect how its files are read."""

    latitude: float | None = None
    season: tuple[str, str] | None = None
    variable: str | None = None


def settings_of(sites: Mapping[str, RadarSettings], *codes: str | None) -> RadarSettings:
    """Return the settings of the first of the codes that has any. A dish or a beam takes those of its radar."""
    for code in filter(None, codes):
        if owners := [owner for owner in sites if is_part_of(code, owner)]:
            return sites[max(owners, key=len)]
    return RadarSettings()


def is_part_of(code: str, radar: str) -> bool:
    """Return whether a site is the radar itself or one of its dishes or beams."""
    return f"{code}-".startswith(f"{radar}-")


def season_at(latitude: float | None, configured: tuple[str, str] | None) -> tuple[int, ...]:
    """Return the first and last day of a radar's season. Raise BadInput if it is too far from the poles."""
    if latitude is not None and abs(latitude) < MIN_LATITUDE:
        raise BadInput(
            f"its radar is at latitude {latitude:g}, and PMSE is looked for only poleward of {MIN_LATITUDE} degrees"
        )
    if configured:
        return tuple(int(day.replace("-", "")) for day in configured)
    return SOUTHERN_SEASON if (latitude or 0) < 0 else NORTHERN_SEASON
