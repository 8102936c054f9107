"""`echowatch dataset`."""

import logging
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from echowatch.cli.console import print_table, start_logging
from echowatch.cli.options import (
    PANEL,
    BoxOption,
    DemOption,
    FetchOption,
    GeoidOption,
    HomeOption,
    OrbitOption,
    StreamArgument,
)
from echowatch.cli.training_support import needing_extras, request_for, site_named
from echowatch.settings.home import Home, user_cache

if TYPE_CHECKING:
    from echowatch.training.datasets.store import Dataset

_NOT_OPTIONS = ("stream_name", "out", "sources", "home_folder", "site")


def _option(panel: str, metavar: str | None, text: str, *names: str, **checks: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel, **checks)


def dataset(
    stream_name: StreamArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the dataset.")],
    sources: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SOURCE]...",
            exists=True,
            help="Labelled files, or datasets to merge. Without any, the catalogue's reviews are used.",
        ),
    ] = None,
    home_folder: HomeOption = Path(),
    site: Annotated[str | None, typer.Option(metavar="CODE", help="The site of files that do not name one.")] = None,
    seed: Annotated[int | None, typer.Option(help="Split the nights, days or areas with another random seed.")] = None,
    published_split: Annotated[
        bool, typer.Option("--published-split", help="Keep the source's own split, to compare with a paper.")
    ] = False,
    labelled_by: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Who made the labels, for model cards.")
    ] = None,
    licence: Annotated[str | None, typer.Option(metavar="TEXT", help="The data's licence, for model cards.")] = None,
    labels: Annotated[
        Path | None,
        typer.Option(metavar="FILE", exists=True, help="The list of labels, or the raster of land-cover classes."),
    ] = None,
    legend: Annotated[
        str | None,
        _option(PANEL, "NAME|LIST", "The codes of --labels, such as corine, worldcover, water or 1=water,2=forest."),
    ] = None,
    rename: Annotated[
        list[str] | None, _option("Spread-F", "WORD=CLASS", "The class that a word in the list means.")
    ] = None,
    fetch: Annotated[bool, _option("Spread-F", None, "Fetch the listed pictures from NOAA.", "--fetch")] = False,
    url: Annotated[str | None, _option("Spread-F", None, "The address of a mirror of NOAA's archive.")] = None,
    pause: Annotated[
        float | None, _option("Spread-F", "SECONDS", "The pause between requests. The default is 0.5.", min=0)
    ] = None,
    images: Annotated[
        Path | None, _option("Insects", "DIR", "The folder of the heatmaps that the COCO files name.", exists=True)
    ] = None,
    peak_count: Annotated[
        float | None, _option("Insects", "N", "The count at the top of a picture's scale.", min=1)
    ] = None,
    generator: Annotated[
        Path | None,
        _option("Insects", "DIR", "Add samples from this generator to the dataset that it learned from.", exists=True),
    ] = None,
    count: Annotated[
        int | None,
        _option(
            "Insects", "N", "How many to generate. The default is twice as many as it learned from.", min=1, max=100_000
        ),
    ] = None,
    bbox: BoxOption = None,
    dem: DemOption = None,
    geoid: GeoidOption = None,
    orbits: OrbitOption = None,
    fetch_terrain: FetchOption = False,
    no_speckle_filter: Annotated[bool, _option(PANEL, None, "Do not filter speckle.", "--no-speckle-filter")] = False,
) -> None:
    """Make a dataset from reviews or labelled files. The exit status is 1 if any file had to be left out."""
    options = _given_options(locals())

    from echowatch.streams.registry import find_stream
    from echowatch.training.datasets.build import build_dataset, check_options

    start_logging(logging.WARNING)
    stream, home = find_stream(stream_name), Home(home_folder)
    check_options(stream.name, sources or [], options)
    with needing_extras():
        place = site_named(site, stream, home)
        place = stream.settings.with_options(
            stream.name,
            place,
            user_cache(),
            bbox=bbox,
            dem=dem,
            geoid=geoid,
            orbits=orbits,
            fetch_terrain=fetch_terrain,
        )
        request = request_for(stream, sources or [], out, place, options)
        _print_splits(build_dataset(stream.name, request, stream.detector, home.catalog))
    if request.left_out:
        print(f"left out: {len(request.left_out)}")
    raise typer.Exit(bool(request.left_out))


def _given_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the options that the user gave, by their names on the command line."""
    return {
        name.replace("_", "-"): value
        for name, value in arguments.items()
        if name not in _NOT_OPTIONS and value is not None and value is not False
    }


def _print_splits(made: "Dataset") -> None:
    from echowatch.training.datasets.store import SPLITS

    labels, rows = sorted({sample.label for sample in made.samples if sample.label}), []
    for name in SPLITS:
        samples = made.split(name)
        counts = Counter(sample.label for sample in samples)
        rows.append((name, len({sample.group for sample in samples}), len(samples), *(counts[each] for each in labels)))
    print_table(("split", "groups", "samples", *labels), rows)
