"""`echowatch detect`."""

import json
import logging
import os
from pathlib import Path
from typing import Annotated

import typer

from echowatch.cli.console import printable, start_logging
from echowatch.cli.options import JsonOption, StreamArgument
from echowatch.engines.choice import Backend
from echowatch.errors import BadInput
from echowatch.records import Details


def detect(
    stream_name: StreamArgument,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", readable=False, help="Files, or folders of them.")],
    as_json: JsonOption = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a quick-look of each input here.")] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A bundle to use in place of the shipped one.")
    ] = None,
    backend: Annotated[Backend, typer.Option(help="What runs the model.")] = Backend.AUTO,
) -> None:
    """Judge files once, with no catalogue. The exit status is 1 if any is rejected."""
    from echowatch.daemon import one_off
    from echowatch.daemon.streams import find_stream
    from echowatch.engines.backends import Backends

    start_logging(logging.WARNING)
    stream = find_stream(stream_name)
    if not (inputs := one_off.find_inputs(stream, paths)):
        raise BadInput(f"there are no files to judge in {', '.join(map(str, paths))}")
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "echowatch"
    rejected = False
    with Backends(backend, cache) as backends:
        for report in one_off.detect(stream, backends.load(stream.bundle(model)), inputs, out):
            print(json.dumps(report) if as_json else _in_words(report))
            rejected = rejected or report["status"] == "rejected"
    raise typer.Exit(rejected)


def _in_words(report: Details) -> str:
    headline = report.get("verdict") or report["status"]
    lines = [f"{report['path']}: {headline}" + (f": {report['reason']}" if report["reason"] else "")]
    for found in report["detections"]:
        when = "undated" if found["start"] is None else " to ".join(dict.fromkeys((found["start"], found["end"])))
        heights = "" if found["top_m"] is None else f", {found['bottom_m'] / 1000:g} to {found['top_m'] / 1000:g} km"
        lines.append(f"  {found['kind']} {when}{heights}, score {found['score']:.2f}")
    return "\n".join(map(printable, lines))
