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
from echowatch.core.host import LOWEST_PRIORITY
from echowatch.core.stations import site_code
from echowatch.errors import ConfigError, missing_extra
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.pipeline.executor import Executor
    from echowatch.pipeline.infer import WorkerContext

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
    from echowatch.catalog.connection import CatalogWriter
    from echowatch.jobs.backfill import Job
    from echowatch.pipeline.executor import LocalExecutor, backfill_staffing
    from echowatch.pipeline.infer import WorkerContext
    from echowatch.settings.config import load_config
    from echowatch.settings.model_choice import bundle_in_use
    from echowatch.streams.registry import find_stream
    from echowatch.workers.pool import ForkServer

    start_logging(logging.WARNING)
    os.nice(LOWEST_PRIORITY)
    with ExitStack() as stack:
        home, fork_server = (
            Home(home_folder),
            None if scheduler else stack.enter_context(closing(ForkServer(by_forking=True))),
        )
        config, stream = load_config(home).overridden(backend=backend), find_stream(stream_name)
        days = (since and since.date(), until and until.date())
        job = Job(home, config, stream, paths or (), site and site_code(site), source, *days, reprocess)
        job.check()
        home.root.mkdir(parents=True, exist_ok=True)
        catalog = stack.enter_context(closing(CatalogWriter(home.catalog)))
        kit = WorkerContext(
            bundle_in_use(home, config, stream.name), config.backend, home.engine_cache, config.sites(stream.name)
        )
        staffing = backfill_staffing(stream, config.hang_seconds, workers)
        executor = LocalExecutor(fork_server, kit, staffing) if fork_server else _cluster(scheduler or "", kit)
        tally = job.run(catalog, stack.enter_context(closing(executor)), stack.enter_context(closing(Meter())))
    counts = {state: tally.counts[state] for state in ("done", "skipped", "rejected", "missed", "windows")}
    if as_json:
        print(json.dumps(counts | {"seconds": tally.seconds | {"total": time.monotonic() - started}}))
    else:
        print(", ".join(f"{count:,} {WORDS.get(state, state)}" for state, count in counts.items()))
    raise typer.Exit(bool(counts["rejected"] or counts["missed"]))


def _cluster(address: str, kit: "WorkerContext") -> "Executor":
    try:
        from echowatch.pipeline.dask_executor import DaskExecutor
    except ModuleNotFoundError as error:
        raise ConfigError(missing_extra("--scheduler", error, "cluster")) from error
    return DaskExecutor(address, kit)
