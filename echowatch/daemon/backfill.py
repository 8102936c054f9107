"""Putting an archive through the pipeline, or what an older model saw through it again."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from echowatch.catalog import backlog
from echowatch.catalog.backlog import Scope
from echowatch.catalog.connection import Catalog
from echowatch.catalog.ledger import QueuedFile
from echowatch.daemon.batch import MAX_CHUNK
from echowatch.daemon.crews import Crew
from echowatch.daemon.intake import Arrival
from echowatch.daemon.pipeline import Pipeline
from echowatch.daemon.recorder import Receipt
from echowatch.daemon.streams import Stream
from echowatch.ingest.sources.folder import input_state, walk_files
from echowatch.records import Window

log = logging.getLogger(__name__)

Found = tuple[str, Path]
"""A site, and an input of it."""


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    """Inputs that are `done`, `rejected`, `skipped` as done before, or `missed`; and `windows` judged."""
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(("read", "judge", "commit"), 0.0))
    """Summed over all the processes."""

    @property
    def inputs(self) -> int:
        return sum(self.counts[state] for state in ("done", "rejected", "skipped", "missed"))


def inputs_below(stream: Stream, paths: Iterable[Path], on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """In the order of their names, which is mostly that of time, so that few windows are judged twice."""
    recent: list[Path] = []
    for path in paths:
        for file in filter(stream.wants, walk_files(path, on_error)) if path.is_dir() else [path]:
            if (found := stream.input_of(file)) not in recent:
                recent = [*recent[-3:], found]
                yield found


class Backfill:
    """Its files never enter the daemon's queue, so a running daemon neither waits for them nor alerts on them."""

    def __init__(self, stream: Stream, catalog: Catalog, crew: Crew, on_change: Callable[[Tally], None]) -> None:
        self.tally = Tally()
        self._stream, self._catalog, self._crew, self._on_change = stream, catalog, crew, on_change
        self._found: Iterator[Found | None] = iter(())
        self._is_exhausted = self._again = False

    def take(self, found: Iterable[Found | None], again: bool = False) -> None:
        """None among them means that there is nothing more just now. `again` replaces what was read before."""
        self._found, self._is_exhausted, self._again = iter(found), False, again
        pipeline = Pipeline(self._stream, self._catalog, self._crew, self, replacing=again)
        while not self._is_exhausted:
            pipeline.run()

    def judge_again(self, scope: Scope) -> None:
        def outdated() -> Iterator[Sequence[Window]]:
            windows: Sequence[Window] = ()
            while True:
                with self._catalog.read() as db:
                    windows = backlog.outdated_windows(db, scope, windows[-1] if windows else None, size)
                if not windows:
                    return
                yield windows

        size = 1 if self._stream.maps_areas else MAX_CHUNK
        Pipeline(self._stream, self._catalog, self._crew, self).judge_again(outdated())

    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
        return list(islice(self._queued(), limit))

    def is_final(self, arrival: Arrival) -> bool:
        state = input_state(arrival.file.path)
        if arrival.bookmark is None and (state is None or state.signature != arrival.file.signature):
            self.miss(f"{arrival.file.path} changed or went away while it was read")
            return False
        return True

    def recorded(self, receipt: Receipt) -> None:
        new = {arrival.file.path for arrival in receipt.new}
        for arrival in receipt.arrivals:
            self.tally.counts[
                "rejected" if arrival.rejection else "done" if arrival.file.path in new else "skipped"
            ] += 1
            self.tally.seconds["read"] += arrival.read_s
            if arrival.rejection and arrival.file.path not in new:
                log.warning("rejected %s: %s", arrival.file.path, arrival.rejection)
        self.tally.counts["windows"] += receipt.windows
        self.tally.seconds["judge"] += receipt.judge_s
        self.tally.seconds["commit"] += receipt.commit_s
        self._on_change(self.tally)

    def process_lost(self, cause: str) -> None:
        log.warning("%s", cause)

    def miss(self, cause: object) -> None:
        log.warning("%s", cause)
        self.tally.counts["missed"] += 1

    def _queued(self) -> Iterator[QueuedFile]:
        for found in self._found:
            if found is None:
                return
            if file := self._unless_done(*found):
                yield file
        self._is_exhausted = True

    def _unless_done(self, site: str, path: Path) -> QueuedFile | None:
        if not (state := input_state(path)):
            self.miss(f"{path} is not a file that can be read")
            return None
        if self._again:
            return QueuedFile(0, site, path, state.signature, None)
        with self._catalog.read() as db:
            file = backlog.unless_done(db, self._stream.name, site, path, state.signature)
        if not file:
            self.tally.counts["skipped"] += 1
            self._on_change(self.tally)
        return file
