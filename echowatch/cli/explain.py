"""`echowatch explain`."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.cli.console import printable, start_logging
from echowatch.cli.options import HomeOption, StreamArgument
from echowatch.cli.training_support import MODEL_HELP, bundle_named, needing_extras, request_for, site_named
from echowatch.core.times import iso
from echowatch.errors import BadInput
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.engines.bundle import Array, Bundle
    from echowatch.streams.stream import Stream
    from echowatch.training.datasets.build import DatasetRequest


def explain(
    stream_name: StreamArgument,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", exists=True, help="Files, folders or datasets.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write the pictures.")],
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = "current",
    match: Annotated[str, typer.Option(metavar="TEXT", help="Use only inputs with this in their name or time.")] = "",
    limit: Annotated[int, typer.Option(metavar="N", min=1, help="The most pictures to draw.")] = 20,
    site: Annotated[str | None, typer.Option(metavar="CODE", help="Read the files with this site's settings.")] = None,
    home_folder: HomeOption = Path(),
) -> None:
    """Draw which parts of an input led a model to its answer, by layer-wise relevance propagation."""
    from echowatch.streams.registry import find_stream
    from echowatch.training.lookup import training_of

    start_logging(logging.WARNING)
    training_of(stream_name)  # raises if the stream has no recipes
    stream, home = find_stream(stream_name), Home(home_folder)
    bundle = bundle_named(model, stream, home)
    stream = stream.for_model(bundle)
    request = request_for(stream, paths, out, site_named(site, stream, home), {})
    inputs = (pair for pair in _inputs(stream, bundle, request) if match in pair[0])
    with needing_extras():
        from echowatch.training.relevance import write_explanations

        drawn = [str(path) for path in write_explanations(bundle, islice(inputs, limit), out)]
    if not drawn:
        raise BadInput(f"there is no input for the model in {', '.join(map(str, paths))}")
    print("\n".join(map(printable, drawn)))
    if next(inputs, None):
        print(f"there are more inputs than the --limit of {limit}")
    raise typer.Exit(bool(request.left_out))


def _inputs(stream: "Stream", bundle: "Bundle", request: "DatasetRequest") -> Iterator[tuple[str, "Array"]]:
    from echowatch.detectors.windows import cut_windows
    from echowatch.training.datasets.store import is_dataset, load_dataset
    from echowatch.training.lookup import training_of

    for dataset in map(load_dataset, filter(is_dataset, request.sources)):
        dataset.check_stream(stream.name)
        model_input = training_of(stream.name).model_input
        yield from ((sample.name, model_input(bundle.card, sample.arrays)) for sample in dataset.samples)
    if (
        others := [path for path in request.sources if not is_dataset(path)]
    ) and stream.resources.network_stage == "read":
        raise BadInput(f"{others[0]} is not a dataset: `echowatch dataset` cuts scenes into the tiles to explain")
    for files in request.find_inputs(others):
        with request.leaving_out(files.path):
            observations = [each for path in files.files for each in request.read(path)]
            windows = cut_windows(stream.detector, observations)
            for window in windows:
                name = files.path.name + (f" {iso(window.start)}" if len(windows) > 1 else "")
                arrays = stream.detector.prepare(window)[1]
                yield from ((f"{name} {n}" if len(arrays) > 1 else name, array) for n, array in enumerate(arrays, 1))
