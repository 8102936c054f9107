"""`echowatch backfill`."""

import json
import logging
import os
import time
from contextlib import ExitStack, closing
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.cli.console import start_logging
from echowatch.cli.meter import Meter
from echowatch.cli.options import BackendOption, HomeOption, JsonOption, StreamArgument
from echowatch.daemon.home import Home
from echowatch.daemon.process import LOWEST_PRIORITY
from echowatch.errors import ConfigError, missing_extra
from echowatch.stations import site_code

if TYPE_CHECKING:
    from echowatch.daemon.crews import Crew
    from echowatch.daemon.stages import Kit

WORDS = {"skipped": "done before", "windows": "windows judged"}


def backfill(
    stream_name: StreamArgument,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH...]", readable=False, help="Files or folders.")
    ] = None,
    home_folder: HomeOption = Path(),
    site: Annotated[str | None, typer.Option(metavar="CODE", help="Whose files, archives or results.")] = None,
    source: Annotated[str | None, typer.Option(metavar="TYPE", help="Only this one of the site's archives.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day.")] = None,
    reprocess: Annotated[bool, typer.Option("--reprocess", help="Redo what another model saw.")] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="Processes. One for each core by default.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this dask cluster.")] = None,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put an archive into the catalogue. It resumes, alerts nobody, and is safe beside a running daemon."""
    started = time.monotonic()
    from echowatch.catalog.connection import Catalog
    from echowatch.daemon.backfill_job import Job
    from echowatch.daemon.children import Nursery
    from echowatch.daemon.config import load_config
    from echowatch.daemon.crews import LocalCrew, backfill_staffing
    from echowatch.daemon.model_choice import bundle_in_use
    from echowatch.daemon.stages import Kit
    from echowatch.daemon.streams import find_stream

    start_logging(logging.WARNING)
    os.nice(LOWEST_PRIORITY)
    with ExitStack() as stack:
        home, nursery = Home(home_folder), None if scheduler else stack.enter_context(closing(Nursery(by_forking=True)))
        config, stream = load_config(home).overridden(backend=backend), find_stream(stream_name)
        days = (since and since.date(), until and until.date())
        job = Job(home, config, stream, paths or (), site and site_code(site), source, *days, reprocess)
        job.check()
        home.root.mkdir(parents=True, exist_ok=True)
        catalog = stack.enter_context(closing(Catalog(home.catalog)))
        kit = Kit(
            bundle_in_use(home, config, stream.name), config.backend, home.engine_cache, config.sites(stream.name)
        )
        staffing = backfill_staffing(stream, config.hang_seconds, workers)
        crew = LocalCrew(nursery, kit, staffing) if nursery else _cluster(scheduler or "", kit)
        tally = job.run(catalog, stack.enter_context(closing(crew)), stack.enter_context(closing(Meter())))
    counts = {state: tally.counts[state] for state in ("done", "skipped", "rejected", "missed", "windows")}
    if as_json:
        print(json.dumps(counts | {"seconds": tally.seconds | {"total": time.monotonic() - started}}))
    else:
        print(", ".join(f"{count:,} {WORDS.get(state, state)}" for state, count in counts.items()))
    raise typer.Exit(bool(counts["rejected"] or counts["missed"]))


def _cluster(address: str, kit: "Kit") -> "Crew":
    try:
        from echowatch.daemon.cluster import ClusterCrew
    except ModuleNotFoundError as error:
        raise ConfigError(missing_extra("--scheduler", error, "cluster")) from error
    return ClusterCrew(address, kit)
