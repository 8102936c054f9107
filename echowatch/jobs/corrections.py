"""Correcting the catalogue: forgetting observations, renaming sites, and taking either back.

Each first changes the observations and marks the windows that they reach as stale, and then infers those again. If it
is interrupted in between, the daemon or `backfill --reprocess` finishes the work.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from math import inf, nextafter

from echowatch.catalog.connection import CatalogWriter, Connection
from echowatch.catalog.events import tracking
from echowatch.catalog.inputs import forgetting, outdated, sites, versions
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.catalog.inputs.outdated import Scope
from echowatch.core.records import Observation
from echowatch.detectors.windows import cut_windows
from echowatch.jobs.maps import tidy_maps
from echowatch.jobs.outdated import worker_context
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import LocalExecutor, backfill_pool
from echowatch.pipeline.infer import start_fork_server
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.pipeline.versions import forgotten_piece, with_orphaned_twins, without_span
from echowatch.settings.config import Config, load_config
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS
from echowatch.streams.stream import Stream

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
        tidy_maps(home, catalog)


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
                    for each in with_orphaned_twins(db, stream, stored):
                        if versions.delete_observation(db, each.id):
                            versions.add_observations(db, stream.name, each.input_id, outside)
                            versions.store_forgotten(db, forgotten_piece(each.input_id, inside[0]))
                    removed.append(stored.observation)
            _mark_changed(db, stream, removed)


def bring_back(catalog: CatalogWriter, names: Sequence[str]) -> int:
    """Restore what was forgotten of the named inputs, or of all if none is named. Return the number of inputs."""
    with catalog.read() as db:
        inputs = forgetting.forgotten_inputs(db, names)
    for first in range(0, len(inputs), OBSERVATIONS_PER_TRANSACTION):
        with catalog.transaction() as db:
            for input_id, name in inputs[first : first + OBSERVATIONS_PER_TRANSACTION]:
                pieces = versions.forgotten_pieces(db, input_id)
                restored = [Observation(each.site, each.start, each.end, each.payload) for each in pieces]
                versions.add_observations(db, name, input_id, restored)
                for piece in pieces:
                    versions.delete_forgotten(db, piece)
                _mark_changed(db, STREAMS[name], restored)
    return len(inputs)


def apply_joining_rules(db: Connection, config: Config) -> None:
    """Join the stored detections again in each stream whose joining rule has changed."""
    for name, stream in STREAMS.items():
        if rule := config.stream(name).joining_rule():
            tracking.set_rule(db, name, rule, stream.tracker, stream.detector.window_s)


def rename_site(catalog: CatalogWriter, old: str, new: str) -> None:
    """Rename a site, or merge it into another."""
    with catalog.transaction() as db:
        reach_s = {
            name: 2 * stream.detector.window_s
            + stream.detector.context_s
            + tracking.tracker_in_use(db, name, stream.tracker).gap_s
            for name, stream in STREAMS.items()
        }
        sites.rename(db, old, new, reach_s)


def undo_rename(catalog: CatalogWriter, old: str, new: str) -> None:
    """Give a site that was renamed or merged its observations and reviews back."""
    with catalog.transaction() as db:
        sites.remove_alias(db, old)
        for stream in STREAMS.values():
            _mark_changed(db, stream, sites.move_back(db, stream.name, old, new))


def _mark_changed(db: Connection, stream: Stream, observations: list[Observation]) -> None:
    outdated.mark_stale(db, stream.name, cut_windows(stream.detector, observations))
    for site in {each.site for each in observations}:
        sites.find_position_again(db, site)
