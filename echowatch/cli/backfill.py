"""`echowatch backfill`."""

import json
import logging
import os
import sys
import time
from contextlib import ExitStack, closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.api.reviewing import refuse_older_daemon
from echowatch.cli.console import start_logging
from echowatch.cli.options import BackendOption, HomeOption, JsonOption, StreamArgument
from echowatch.core.host import LOWEST_PRIORITY
from echowatch.core.stations import site_code
from echowatch.errors import ConfigError, missing_extra
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.pipeline.executor import Executor
    from echowatch.pipeline.infer import WorkerContext

WORDS = {"skipped": "done before", "windows": "windows analysed"}


def backfill(
    stream_name: StreamArgument,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH...]", readable=False, help="Files or folders.")
    ] = None,
    home_folder: HomeOption = Path(),
    site: Annotated[
        str | None, typer.Option(metavar="CODE", help="The site of these files, archives or results.")
    ] = None,
    source: Annotated[str | None, typer.Option(metavar="TYPE", help="Only this one of the site's archives.")] = None,
    since: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The first day.")] = None,
    until: Annotated[datetime | None, typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The last day.")] = None,
    reprocess: Annotated[
        bool, typer.Option("--reprocess", help="Bring up to date what other settings, code or models gave.")
    ] = False,
    workers: Annotated[
        int | None, typer.Option(min=1, max=1024, help="The number of processes. The default is one for each core.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this dask cluster.")] = None,
    backend: BackendOption = None,
    as_json: JsonOption = False,
) -> None:
    """Put an archive into the catalogue. It can be resumed, sends no alerts, and is safe beside a running daemon."""
    started = time.monotonic()
    from echowatch.catalog.connection import CatalogWriter
    from echowatch.jobs.backfill import Backfill, BackfillRequest
    from echowatch.jobs.outdated import remember_wanted, worker_context
    from echowatch.pipeline.executor import LocalExecutor, backfill_pool
    from echowatch.pipeline.infer import start_fork_server
    from echowatch.settings.config import load_config
    from echowatch.streams.registry import find_stream

    start_logging(logging.WARNING)
    os.nice(LOWEST_PRIORITY)
    with ExitStack() as stack:
        home, fork_server = (
            Home(home_folder),
            None if scheduler else stack.enter_context(closing(start_fork_server())),
        )
        config, stream = load_config(home).overridden(backend=backend), find_stream(stream_name)
        days = (since and since.date(), until and until.date())
        request = BackfillRequest(home, config, stream, paths or (), site and site_code(site), source, *days, reprocess)
        request.check()
        if home.catalog.exists() or not (paths or request.downloads):
            refuse_older_daemon(home)
        home.warn_if_new()
        home.root.mkdir(parents=True, exist_ok=True)
        catalog = stack.enter_context(closing(CatalogWriter(home.catalog)))
        context = worker_context(home, config, stream)
        remember_wanted(home, catalog)
        pool = backfill_pool(stream, config.hang_seconds, workers)
        executor = (
            LocalExecutor(fork_server, context, pool)
            if fork_server
            else _cluster(scheduler or "", context, pool.timeout_s)
        )
        stack.callback(executor.close)
        totals = Backfill(request, catalog, executor, stack.enter_context(closing(ProgressBar()))).run()
    counts = {state: totals.counts[state] for state in ("done", "skipped", "rejected", "missed", "windows")}
    if passed_over := totals.counts["passed_over"]:
        logging.getLogger(__name__).warning(
            "%d files were not read, because %s takes them for plots or notes", passed_over, stream.name
        )
    if as_json:
        print(json.dumps(counts | {"seconds": totals.seconds | {"total": time.monotonic() - started}}))
    else:
        print(", ".join(f"{count:,} {WORDS.get(state, state)}" for state, count in counts.items()))
    raise typer.Exit(bool(counts["rejected"] or counts["missed"]))


def _cluster(address: str, context: "WorkerContext", timeout_s: float) -> "Executor":
    try:
        from echowatch.pipeline.dask_executor import DaskExecutor
    except ModuleNotFoundError as error:
        raise ConfigError(missing_extra("--scheduler", error, "cluster")) from error
    return DaskExecutor(address, context, timeout_s)


LOG_EVERY_S, REDRAW_EVERY_S = 30, 0.2
# The rate is taken over about this long, so that what a resumed run skips at its start is soon forgotten.
MEMORY_S = 30
BAR = 24


class ProgressBar:
    """Shows progress and the time left: as a bar on a terminal, and otherwise as a line now and then."""

    def __init__(self) -> None:
        self._is_live = sys.stderr.isatty()
        self._unit, self._total, self._is_drawn = "", 0, False
        self._history: list[tuple[float, int]] = []
        self._shown = 0.0

    def begin(self, unit: str, total: int) -> None:
        self.close()
        self._unit, self._total, self._shown = unit, total, time.monotonic()
        self._history = [(self._shown, 0)]

    def show(self, completed: int) -> None:
        now = time.monotonic()
        if now - self._shown < (REDRAW_EVERY_S if self._is_live else LOG_EVERY_S):
            return
        while len(self._history) > 1 and now - self._history[1][0] > MEMORY_S and self._history[1][1] < completed:
            del self._history[0]
        rate = (completed - self._history[0][1]) / (now - self._history[0][0])
        self._history.append((now, completed))
        left = timedelta(seconds=round(max(self._total - completed, 0) / rate)) if rate else "?"
        line = f"{completed:,} of {self._total:,} {self._unit}, {rate:,.1f} a second, {left} to go"
        if self._is_live:
            # It leaves the cursor at the start, for a warning to write over it.
            filled = min(BAR * completed // max(self._total, 1), BAR)
            line = f"\x1b[K[{'#' * filled:-<{BAR}}] {line}"
        print(line, end="\r" if self._is_live else "\n", file=sys.stderr, flush=True)
        self._shown, self._is_drawn = now, self._is_live

    def close(self) -> None:
        """Clear the bar from the terminal."""
        if self._is_drawn:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
