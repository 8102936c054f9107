"""A site's `input` settings: the columns and units of its files, and the geometry of its heatmap."""

import math
from dataclasses import replace
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, model_validator

from echowatch.core.stations import UNKNOWN_SITE
from echowatch.ingest.insects.scans import HIGHEST_M, MAX_ROWS, Instrument
from echowatch.ingest.lengths import Datum
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.settings import Settings

Quantity = Literal["time", "date", "x", "y", "z", "range", "azimuth", "elevation", "count", "radar", "class"]


class InsectInput(Settings):
    """Settings for reading one site's insect files. The defaults are those of the paper."""

    columns: dict[Quantity, str] = Field({})
    length_unit: Literal["m", "km", "ft"] | None = None
    angle_unit: Literal["deg", "rad"] | None = None
    decimal: Literal[".", ","] | None = None
    time_zone: ZoneInfo | None = None
    day_first: bool | None = None
    scan_seconds: float = Field(66, ge=1, le=330)
    row_m: float = Field(8, ge=1, le=60)
    heights_m: tuple[float, float] = (100, 1500)
    ring_m: tuple[float, float] = (525, 1000)
    geometry: Literal["ring", "beam"] | None = None
    beam_deg: float | None = Field(None, gt=0, le=60)
    speed_m_s: float | None = Field(None, ge=0, le=50)
    radar_xy: tuple[float, float] = (0, 0)
    classes: tuple[str, ...] = ()
    heights_above: Datum | None = None
    altitude_m: float | None = Field(None, ge=-500, le=9000)
    wavelength_cm: float | None = Field(None, ge=0.1, le=100)

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if not (self.heights_m[0] >= 0 and self.heights_m[1] <= HIGHEST_M and 2 <= self.rows <= MAX_ROWS):
            raise ValueError(f"heights_m must rise, within 0 to {HIGHEST_M}, over 2 to {MAX_ROWS} rows")
        if not 0 <= self.ring_m[0] < self.ring_m[1]:
            raise ValueError("ring_m must be an inner and a larger outer radius")
        if (self.beam_deg is None) != (self.speed_m_s is None) or (self.beam_deg and self.geometry == "ring"):
            raise ValueError("the volume of a vertical beam needs both beam_deg and speed_m_s, and no ring")
        return self

    @property
    def is_beam(self) -> bool:
        """Return whether the settings say that the radar has one fixed beam, and does not scan a volume."""
        return self.geometry == "beam" or self.beam_deg is not None

    @property
    def rows(self) -> int:
        """Return the number of rows in the heatmap."""
        return int((self.heights_m[1] - self.heights_m[0]) // self.row_m)


def input_of(site: Site) -> InsectInput:
    """Return the site's input settings, or the defaults."""
    return site.input or InsectInput()


def zone_of(site: Site) -> ZoneInfo | None:
    """Return the zone of times that state none. The site's `input.time_zone` overrides its `time_zone`."""
    return input_of(site).time_zone or site.time_zones.get(site.code or UNKNOWN_SITE)


def counting_instrument(site: Site, heights_m: list[float], is_beam: bool, scan_s: float) -> Instrument:
    """Describe a radar that counts targets, either in the ring or in a beam, from the site's settings."""
    settings = input_of(site)
    area_km2 = None if is_beam else math.pi * (settings.ring_m[1] ** 2 - settings.ring_m[0] ** 2) / 1e6
    position = (site.latitude, site.longitude, settings.altitude_m)
    instrument = Instrument(tuple(heights_m), False, area_km2, *position, settings.wavelength_cm)
    if settings.speed_m_s is None:
        return instrument
    return replace(instrument, beam_deg=settings.beam_deg, swept_m=settings.speed_m_s * scan_s)
