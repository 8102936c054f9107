"""The options of the commands that terrain-correct scenes."""

from pathlib import Path
from typing import Annotated

import typer

from echowatch.daemon.home import user_cache
from echowatch.errors import ConfigError
from echowatch.ingest.reading import Site

PANEL = "Land cover"
AREA_CODE = "AREA"

BoxOption = Annotated[
    str | None, typer.Option("--bbox", metavar="W,S,E,N", help="Only this area, in degrees.", rich_help_panel=PANEL)
]
DemOption = Annotated[
    Path | None,
    typer.Option("--dem", metavar="DIR", help="GeoTIFFs of heights above the geoid.", rich_help_panel=PANEL),
]
GeoidOption = Annotated[
    Path | None, typer.Option("--geoid", metavar="FILE", help="A geoid grid. By default PROJ's.", rich_help_panel=PANEL)
]
OrbitOption = Annotated[
    Path | None,
    typer.Option("--orbit", metavar="PATH", help="An EOF file, or a folder of them.", rich_help_panel=PANEL),
]
FetchOption = Annotated[
    bool, typer.Option("--fetch-terrain", help="Download and cache the DEM and geoid.", rich_help_panel=PANEL)
]


def surveyed(site: Site, bbox: str | None, **terrain: Path | bool | None) -> Site:
    """The site with its own area alone, and with what the options say in place of its settings."""
    from echowatch.ingest.sar.settings import Box, Survey, TerrainSettings, checked_box

    survey = site.input or Survey({}, TerrainSettings(cache=user_cache() / "terrain"))
    areas = {code: box for code, box in survey.areas.items() if code == site.code}
    if bbox:
        try:
            edges = Box(*map(float, bbox.replace(",", " ").split()))
        except (ValueError, TypeError):
            raise ConfigError(f"--bbox takes four numbers, west,south,east,north, not {bbox!r}") from None
        try:
            areas = {site.code or AREA_CODE: checked_box(edges)}
        except ValueError as error:
            raise ConfigError(f"--bbox: {error}") from None
    given = {name: value for name, value in terrain.items() if value}
    return site._replace(input=Survey(areas, survey.terrain.model_copy(update=given)))
