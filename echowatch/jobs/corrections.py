"""Correcting the catalogue: forgetting observations and renaming sites.

Each first changes the observations and marks the windows that they reach as stale, and then infers those again. If it
is interrupted in between, the daemon or `backfill --reprocess` finishes the work.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from math import inf, nextafter

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import forgetting, outdated, sites, versions
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.catalog.inputs.outdated import Scope
from echowatch.detectors.windows import cut_windows
from echowatch.jobs.outdated import worker_context
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import LocalExecutor, backfill_pool
from echowatch.pipeline.infer import start_fork_server
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.pipeline.versions import forgotten_piece, without_span
from echowatch.settings.config import load_config
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS

# Few enough that a running daemon is not kept waiting for the catalogue.
OBSERVATIONS_PER_TRANSACTION = 2000


class _NoFiles:
    """The queue of a pipeline that only infers stored windows."""

    def next_files(self, limit: int, in_progress: Sequence[QueuedFile]) -> list[QueuedFile]:
        return []

    def should_commit(self, read: ReadResult) -> bool:
        return False

    def committed(self, summary: CommitSummary) -> None:
        pass

    def worker_lost(self, message: str) -> None:
        pass


@contextmanager
def correcting(home: Home) -> Iterator[CatalogWriter]:
    """Open the catalogue for a correction. Afterwards, infer the windows that it left stale."""
    config = load_config(home)
    with ExitStack() as stack:
        fork_server = stack.enter_context(closing(start_fork_server()))
        yield (catalog := stack.enter_context(closing(CatalogWriter(home.catalog))))
        for stream in STREAMS.values():
            with catalog.read() as db:
                if not outdated.stale_windows(db, stream.name, 0, 1):
                    continue
            pool = backfill_pool(stream, config.hang_seconds, None)
            with closing(LocalExecutor(fork_server, worker_context(home, config, stream), pool)) as executor:
                Pipeline(catalog, executor, _NoFiles()).infer_stale_windows()


def forget(catalog: CatalogWriter, scope: Scope, names: Sequence[str]) -> None:
    """Remove the observations in a scope, and keep them out if their files are read again."""
    stream, span = STREAMS[scope.stream], (scope.start, nextafter(scope.end, -inf))
    with catalog.read() as db:
        ids = forgetting.chosen_ids(db, scope, names)
    for first in range(0, len(ids), OBSERVATIONS_PER_TRANSACTION):
        with catalog.transaction() as db:
            removed = []
            for stored in forgetting.still_chosen(db, scope, names, ids[first : first + OBSERVATIONS_PER_TRANSACTION]):
                inside, outside = without_span(stream, stored.observation, span)
                if inside:
                    versions.delete_observation(db, stored.id)
                    versions.add_observations(db, stream.name, stored.input_id, outside)
                    versions.store_forgotten(db, forgotten_piece(stored.input_id, inside[0]))
                    removed.append(stored.observation)
            outdated.mark_stale(db, stream.name, cut_windows(stream.detector, removed))


def rename_site(catalog: CatalogWriter, old: str, new: str) -> None:
    """Rename a site, or merge it into another."""
    reach_s = {
        name: 2 * stream.detector.window_s + stream.detector.context_s + stream.tracker.gap_s
        for name, stream in STREAMS.items()
    }
    with catalog.transaction() as db:
        sites.rename(db, old, new, reach_s)
