"""What the land-cover reader is told: which areas to map, and where heights and orbits come from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, HttpUrl

from echowatch.ingest.sources.settings import HomePath, Settings

MAX_AREA_DEGREES = 5


class Box(NamedTuple):
    """A range of longitude and latitude, in degrees."""

    west: float
    south: float
    east: float
    north: float


def checked_box(box: Box) -> Box:
    """Return the box, or raise ValueError if it is out of order or too large."""
    if not (-180 <= box.west < box.east <= 180 and -90 < box.south < box.north < 90):
        raise ValueError("give west, south, east and north in degrees, in that order; split an area that crosses 180")
    if max(box.east - box.west, box.north - box.south) > MAX_AREA_DEGREES:
        raise ValueError(f"an area may span {MAX_AREA_DEGREES} degrees each way: split it")
    return box


AreaBox = Annotated[Box, AfterValidator(checked_box)]


class TerrainSettings(Settings):
    """Where the DEM, the geoid and the orbit files come from."""

    dem: HomePath | None = None
    geoid: HomePath | None = None
    orbits: HomePath | None = None
    fetch: bool | None = None
    """Whether to download the DEM and geoid if they are not given. By default, only beside a polled source."""
    cache: HomePath = Field(Path("terrain"), validate_default=True)
    cache_gb: float = Field(5, gt=0)
    dem_url: HttpUrl = HttpUrl("https://copernicus-dem-30m.s3.amazonaws.com/")
    dem90_url: HttpUrl | None = None
    """Where GLO-90 is. By default it is `dem_url` with 90m for 30m, so that a mirror's user asks no other host."""
    geoid_url: HttpUrl = HttpUrl("https://cdn.proj.org/us_nga_egm08_25.tif")


class LayerSettings(NamedTuple):
    """The optional GeoTIFFs that are written beside each map."""

    names: tuple[str, ...] = ()
    folder: Path = Path()
    has_site_folders: bool = False
    """Whether they go in a folder for each site, as in a home. Otherwise `detect` names them."""


class MapSettings(NamedTuple):
    """The areas to map, the terrain settings, and what to write."""

    areas: Mapping[str, Box] = {}
    """By site code. With none, the whole scene is mapped."""
    terrain: TerrainSettings = TerrainSettings()
    layers: LayerSettings = LayerSettings()


class Processing(NamedTuple):
    """The optional steps of the chain, which must be those that the model was trained with."""

    speckle_filter: bool = True
    terrain_flattening: bool = True
