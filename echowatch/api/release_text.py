"""The words of a data release: its README, its credits, and the meanings of the columns that only it has."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from jinja2 import Template

from echowatch.api.night_tables import SiteNights
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.selection import INDEX_NAMES
from echowatch.catalog.queries.soundings import SCALED_COLUMNS
from echowatch.core.columns import Column

COVERAGE_COLUMNS = (
    Column("start", "time", "The start of an unbroken stretch with one outcome."),
    Column("end", "time", "Its end."),
    Column("duration_s", "number", "Its length.", "s"),
    Column("outcome", "text", "detected, quiet or unusable. Time that is in no row was not observed."),
    Column("reason", "text", "Why it is unusable."),
)
# The meaning and the units of each detail that an event can have.
_DETAILS = {
    **{each.name: (f"{each.meaning} It is the median of the soundings.", each.units) for each in SCALED_COLUMNS},
    "soundings": ("The number of spread-F soundings.", "1"),
    "spread_type": ("The same as type.", ""),
    "spread_type_basis": ("How the type was found.", ""),
    "low_mhz": ("The lowest frequency of the first-hop F echoes.", "MHz"),
    "high_mhz": ("The highest frequency of the first-hop F echoes.", "MHz"),
    "mean_altitude_m": ("The mean altitude of the echo.", "m"),
    "thickness_m": ("The mean thickness of one layer.", "m"),
    "layers": ("The most layers that were seen at once.", "1"),
    "peak_density_m3": ("The highest equivalent density. It measures backscatter, not electrons.", "m-3"),
    "peak_snr_db": ("The highest power over the noise, for a radar that gives no density.", "dB"),
    "caution": ("Why the model may be less reliable on this radar.", ""),
    "mean_density_m3": ("The mean equivalent density.", "m-3"),
    "minutes_from_sunrise": ("The time from sunrise to the start, if that is nearer than sunset.", "min"),
    "minutes_from_sunset": ("The time from sunset to the start, if that is nearer than sunrise.", "min"),
    "mean_height_m": ("The mean height above ground.", "m"),
    "depth_m": ("The mean depth.", "m"),
    "drift_m_h": ("The least-squares trend of a layer's height.", "m h-1"),
    "peak_count": ("The number of targets in the fullest cell.", "1"),
    "peak_density_km3": ("The density of targets in the fullest cell.", "km-3"),
    "share_of_column": ("The event's share of the targets, or of the reflectivity, at all heights.", "1"),
    "occupancy": ("The share of the event's cells that have insects.", "1"),
    "mean_dbz": ("The mean reflectivity factor of the event's insects.", "dBZ"),
    "temperature_c": ("A weather model's mean temperature at the event's middle height.", "degC"),
    "wind_speed_m_s": ("The speed of that model's mean wind there.", "m s-1"),
    "wind_from_deg": ("The direction from which that wind blows.", "degree"),
}
# The credit for each archive, stream or column of the nights that shows whose data was used.
_CREDITS = {
    "giro": "Ionograms are from the Global Ionospheric Radio Observatory (GIRO), under CC BY-NC-SA 4.0. Cite Reinisch"
    " and Galkin (2011), doi:10.5047/eps.2011.03.001, and credit the station's operator. GIRO's rules restrict passing"
    " its data on.",
    "noaa": "Ionograms are from NOAA's National Centers for Environmental Information. Credit it and the station's"
    " operator.",
    "madrigal": "Radar results were downloaded from Madrigal.",
    "pmse": "EISCAT's Rules of the Road apply to its data and to the shipped model. Credit EISCAT, use the data only"
    " for teaching and non-commercial research, and discuss substantial use with its scientists. These terms must go"
    " with any copy.",
    "mean_occupancy": "The target classification is in Cloudnet's form. Files from ACTRIS Cloudnet are under CC BY 4.0,"
    " and each names the citation that it needs.",
    **dict.fromkeys(
        INDEX_NAMES,
        "Kp and ap are from the GFZ Helmholtz Centre for Geosciences, under CC BY 4.0. Cite Matzka et al. (2021),"
        " doi:10.1029/2020SW002641. F10.7 is from the Dominion Radio Astrophysical Observatory and Natural Resources"
        " Canada. They were read from the files of GFZ or of CelesTrak (https://celestrak.org).",
    ),
}


class Terms(NamedTuple):
    """What the person who makes a release says about it."""

    credits: Sequence[str] = ()
    licence: str = ""


def described(column: Column) -> Column:
    """Give a column of an event's details its meaning and units."""
    meaning, units = _DETAILS.get(column.name, ("See the page for this stream in echowatch's manual.", ""))
    return column if column.meaning else column._replace(meaning=meaning, units=units)


def credits(nights: SiteNights, archives: Collection[str], terms: Terms) -> list[str]:
    """Return the credits that were given, and then those that the catalogue shows to be due."""
    measured = {name for night in nights.records for name, value in night.items() if value is not None}
    due = (text for name, text in _CREDITS.items() if name in {nights.stream, *archives, *measured})
    return list(dict.fromkeys([*terms.credits, *due]))


def readme(
    nights: SiteNights,
    columns: Mapping[str, Sequence[Column]],
    provenance: Record,
    credits: Sequence[str],
    terms: Terms,
) -> str:
    """Return the text of a release's README."""
    source = Path(__file__).with_name("release_readme.md.jinja").read_text("utf-8")
    template = Template(source, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    return template.render(nights=nights, columns=columns, provenance=provenance, credits=credits, terms=terms)
