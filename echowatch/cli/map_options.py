"""The options of the commands that terrain-correct scenes."""

from pathlib import Path
from typing import Annotated

import typer

PANEL = "Land cover"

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
