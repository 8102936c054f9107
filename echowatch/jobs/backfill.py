"""Putting an archive through the pipeline, or what an older model saw through it again."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from itertools import islice
from math import inf
from pathlib import Path
from typing import Protocol

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import backlog, sources
from echowatch.catalog.inputs.backlog import Scope
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window
from echowatch.errors import ConfigError
from echowatch.ingest.sources.folder import FolderSource, input_state, walk_files
from echowatch.ingest.sources.polled import PolledSource
from echowatch.jobs.backfill_downloads import Downloads
from echowatch.jobs.retention import prune_downloads
from echowatch.pipeline.batch import MAX_CHUNK
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.streams.stream import Stream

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

    def __init__(
        self, stream: Stream, catalog: CatalogWriter, executor: Executor, on_change: Callable[[Tally], None]
    ) -> None:
        self.tally = Tally()
        self._stream, self._catalog, self._executor, self._on_change = stream, catalog, executor, on_change
        self._found: Iterator[Found | None] = iter(())
        self._is_exhausted = self._again = False

    def take(self, found: Iterable[Found | None], again: bool = False) -> None:
        """None among them means that there is nothing more just now. `again` replaces what was read before."""
        self._found, self._is_exhausted, self._again = iter(found), False, again
        pipeline = Pipeline(self._stream, self._catalog, self._executor, self, replacing=again)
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

        size = min(MAX_CHUNK, self._stream.resources.batch_size)
        Pipeline(self._stream, self._catalog, self._executor, self).judge_again(outdated())

    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
        return list(islice(self._queued(), limit))

    def is_final(self, arrival: ReadResult) -> bool:
        state = input_state(arrival.file.path)
        if arrival.bookmark is None and (state is None or state.signature != arrival.file.signature):
            self.miss(f"{arrival.file.path} changed or went away while it was read")
            return False
        return True

    def recorded(self, receipt: CommitSummary) -> None:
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


class Meter(Protocol):
    def begin(self, unit: str, total: int) -> None: ...
    def show(self, completed: int) -> None: ...


@dataclass(frozen=True)
class Job:
    home: Home
    config: Config
    stream: Stream
    paths: Sequence[Path] = ()
    site: str | None = None
    source: str | None = None
    since: date | None = None
    until: date | None = None
    reprocess: bool = False

    def check(self) -> None:
        if missing := [path for path in self.paths if not path.exists()]:
            raise ConfigError(f"there is nothing at {missing[0]}")
        if self.since and self.until and self.since > self.until:
            raise ConfigError("--since is later than --until")
        if self.paths and (self.source or ((self.since or self.until) and not self.reprocess)):
            raise ConfigError(
                "a folder is taken whole: --source, --since and --until are for downloading, or --reprocess"
            )
        if not (self.paths or self.reprocess or self.since):
            raise ConfigError("give a folder, --site with --since, or --reprocess")
        if self.fetches and not (self.since and self.archives()):
            wanted = f"a {self.source} source" if self.source else "an archive"
            raise ConfigError(f"downloading takes --since, and a --site that has {wanted} in {self.home.config}")

    def run(self, catalog: CatalogWriter, executor: Executor, meter: Meter) -> Tally:
        with catalog.transaction() as db:
            sources.register_stations(db, self.config.stations())
        return _Run(self, catalog, executor, meter).all()

    @property
    def fetches(self) -> bool:
        """Reprocessing a range of days downloads only if a source is named."""
        return bool(self.source or (self.since and not self.reprocess))

    def archives(self) -> list[PolledSource]:
        own = [source for code, source in self.config.sources(self.stream.name, self.home) if code == self.site]
        return [each for each in own if isinstance(each, PolledSource) and self.source in (None, each.type)]

    def site_of(self, path: Path) -> str:
        """A folder that the daemon watches keeps its site."""
        folders = [
            (code, each)
            for code, each in self.config.sources(self.stream.name, self.home)
            if isinstance(each, FolderSource)
        ]
        return self.site or next((code for code, each in folders if path.is_relative_to(each.path)), "")

    def scope(self, model_sha256: str) -> Scope:
        def midnight(day: date) -> float:
            return datetime.combine(day, time(), UTC).timestamp()

        start = midnight(self.since) if self.since else -inf
        end = midnight(self.until + timedelta(1)) if self.until else inf
        return Scope(self.stream.name, model_sha256, self.site, start, end)


class _Run:
    def __init__(self, job: Job, catalog: CatalogWriter, executor: Executor, meter: Meter) -> None:
        self._job, self._catalog, self._meter, self._scope = job, catalog, meter, job.scope(executor.bundle.sha256)
        self._measure: Callable[[Tally], int] = lambda _: 0
        self._backfill = Backfill(job.stream, catalog, executor, lambda tally: meter.show(self._measure(tally)))

    def all(self) -> Tally:
        job = self._job
        if job.paths:
            self._folders()
        for source in job.archives() if job.fetches else ():
            self._archive(source)
        if job.reprocess:
            self._scenes_again()
            with self._catalog.read() as db:
                self._begin(
                    "windows", backlog.count_outdated_windows(db, self._scope), lambda tally: tally.counts["windows"]
                )
            self._backfill.judge_again(self._scope)
        return self._backfill.tally

    def _begin(self, unit: str, total: int, count: Callable[[Tally], int] = lambda tally: tally.inputs) -> None:
        before = count(self._backfill.tally)
        self._measure = lambda tally: count(tally) - before
        self._meter.begin(unit, total)

    def _folders(self) -> None:
        stream, paths = self._job.stream, [path.absolute() for path in self._job.paths]
        self._begin("inputs", sum(1 for _ in inputs_below(stream, paths, lambda _: None)))
        sites = {path: self._job.site_of(path) for path in paths}
        self._backfill.take(
            (sites[root], path) for root in paths for path in inputs_below(stream, [root], self._backfill.miss)
        )

    def _archive(self, source: PolledSource) -> None:
        job = self._job
        assert job.site and job.since
        first, site, reached = job.since, job.site, [0]
        last, folder = job.until or datetime.now(UTC).date(), job.home.downloads / job.stream.name / site / source.name
        again = [path for _, path in self._outdated_scenes() if not path.exists()]
        downloads = Downloads(
            job.stream.name, folder, self._catalog, again, partial(prune_downloads, job.home, job.config, self._catalog)
        )

        def found() -> Iterator[Found | None]:
            for path in downloads.paths(source, job.config.sites(job.stream.name)[site], first, last):
                reached[0] = max(reached[0], (date.fromisoformat(path.parent.name) - first).days if path else 0)
                yield (site, path) if path else None

        self._begin(f"days of {source.name}", (last - first).days + 1, lambda _: reached[0])
        self._backfill.take(found(), again=bool(again))
        if downloads.error:
            self._backfill.miss(downloads.error)
        else:
            self._meter.show((last - first).days + 1)

    def _outdated_scenes(self) -> list[Found]:
        with self._catalog.read() as db:
            return (
                list(backlog.outdated_scenes(db, self._scope))
                if self._job.reprocess and self._job.stream.resources.network_stage == "read"
                else []
            )

    def _scenes_again(self) -> None:
        """The catalogue keeps only a scene's map, so a new model needs the scene itself."""
        scenes = self._outdated_scenes()
        for _, path in (each for each in scenes if not each[1].exists()):
            self._backfill.miss(f"{path} is gone, so it keeps its old map: --site, --source and --since fetch it again")
        if at_hand := [each for each in scenes if each[1].exists()]:
            self._begin("scenes", len(at_hand))
            self._backfill.take(at_hand, again=True)
