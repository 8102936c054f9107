"""A backfill: putting an archive through the pipeline, or reprocessing what another model has seen."""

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
from echowatch.catalog.inputs import ledger, sources
from echowatch.catalog.inputs.ledger import QueuedFile, Scope
from echowatch.core.records import Window
from echowatch.errors import ConfigError
from echowatch.ingest.sources.folder import FolderSource, input_state, walk_files
from echowatch.ingest.sources.polled import PolledSource
from echowatch.jobs.backfill_downloads import ArchiveDownloads
from echowatch.jobs.retention import prune_downloads
from echowatch.pipeline.batch import WINDOWS_PER_TASK
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

SiteInput = tuple[str, Path]
"""The code of a site, and one of its inputs."""


@dataclass(frozen=True)
class BackfillRequest:
    """What the user asked a backfill to do."""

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
        """Raise ConfigError unless the options make sense together and agree with the settings."""
        if missing := [path for path in self.paths if not path.exists()]:
            raise ConfigError(f"there is nothing at {missing[0]}")
        if self.since and self.until and self.since > self.until:
            raise ConfigError("--since is later than --until")
        if self.paths and (self.source or ((self.since or self.until) and not self.reprocess)):
            raise ConfigError("a folder is read whole: --source, --since and --until are for downloads or --reprocess")
        if not (self.paths or self.reprocess or self.since):
            raise ConfigError("give a folder, --site with --since, or --reprocess")
        if self.downloads and not (self.since and self.archives()):
            wanted = f"a {self.source} source" if self.source else "an archive"
            raise ConfigError(f"downloading takes --since, and a --site that has {wanted} in {self.home.config}")

    @property
    def downloads(self) -> bool:
        """Whether to download. Reprocessing a range of days does so only if a source is named."""
        return bool(self.source or (self.since and not self.reprocess))

    def archives(self) -> list[PolledSource]:
        """Return the site's archives, or only the one that was named."""
        own = [source for code, source in self.config.sources(self.stream.name, self.home) if code == self.site]
        return [each for each in own if isinstance(each, PolledSource) and self.source in (None, each.type)]

    def site_of(self, path: Path) -> str:
        """Return the site that was named, or else the site whose configured folder holds the path."""
        configured = self.config.sources(self.stream.name, self.home)
        holding = (
            code for code, each in configured if isinstance(each, FolderSource) and path.is_relative_to(each.path)
        )
        return self.site or next(holding, "")

    def scope(self, model_sha256: str) -> Scope:
        """Return the part of the catalogue that is to be reprocessed."""
        start = _midnight(self.since) if self.since else -inf
        end = _midnight(self.until + timedelta(1)) if self.until else inf
        return Scope(self.stream.name, model_sha256, self.site, start, end)


class ProgressDisplay(Protocol):
    """Shows how far a backfill has got."""

    def begin(self, unit: str, total: int) -> None:
        """Start a new step, with this many things to do."""

    def show(self, completed: int) -> None:
        """Show how many are done."""


@dataclass
class BackfillTotals:
    """What a backfill has done so far."""

    counts: Counter[str] = field(default_factory=Counter)
    """Inputs that are `done`, `rejected`, `skipped` as done before, or `missed`; and the `windows` inferred."""
    seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(("read", "judge", "commit"), 0.0))
    """For each stage, summed over all the processes. Users know inference as "judge"."""

    @property
    def inputs(self) -> int:
        """The number of inputs in any state."""
        return sum(self.counts[state] for state in ("done", "rejected", "skipped", "missed"))


class Backfill:
    """Carries out a request. Its files never enter the daemon's queue, so the daemon neither waits nor alerts."""

    def __init__(
        self, request: BackfillRequest, catalog: CatalogWriter, executor: Executor, progress: ProgressDisplay
    ) -> None:
        self._request, self._catalog, self._executor, self._progress = request, catalog, executor, progress
        self._stream, self._scope = request.stream, request.scope(executor.context.bundle.sha256)
        self._totals = BackfillTotals()
        self._completed: Callable[[], int] = lambda: 0
        self._inputs: Iterator[SiteInput | None] = iter(())
        self._is_exhausted = self._replacing = False

    def run(self) -> BackfillTotals:
        """Do all that was asked, and return the totals."""
        request = self._request
        with self._catalog.transaction() as db:
            sources.register_stations(db, request.config.stations())
        if request.paths:
            self._read_folders()
        for source in request.archives() if request.downloads else ():
            self._read_archive(source)
        if request.reprocess:
            self._read_outdated_inputs()
            self._infer_outdated_windows()
        return self._totals

    def next_files(self, limit: int, in_progress: Sequence[QueuedFile]) -> list[QueuedFile]:
        return list(islice(self._files_to_read(), limit))

    def should_commit(self, read: ReadResult) -> bool:
        state = input_state(read.file.path)
        if read.bookmark is None and (state is None or state.signature != read.file.signature):
            self._miss(f"{read.file.path} changed or went away while it was read")
            return False
        return True

    def committed(self, summary: CommitSummary) -> None:
        new, totals = {read.file.path for read in summary.new}, self._totals
        for read in summary.inputs:
            totals.counts["rejected" if read.rejection else "done" if read.file.path in new else "skipped"] += 1
            totals.seconds["read"] += read.read_s
            if read.rejection and read.file.path not in new:
                log.warning("rejected %s: %s", read.file.path, read.rejection)
        totals.counts["windows"] += summary.windows
        totals.seconds["judge"] += summary.infer_s
        totals.seconds["commit"] += summary.commit_s
        self._progress.show(self._completed())

    def worker_lost(self, message: str) -> None:
        log.warning("%s", message)

    def _read_folders(self) -> None:
        paths = [path.absolute() for path in self._request.paths]
        self._begin("inputs", sum(1 for root in paths for _ in inputs_below(self._stream, root, lambda _: None)))
        sites = {root: self._request.site_of(root) for root in paths}
        self._process((sites[root], path) for root in paths for path in inputs_below(self._stream, root, self._miss))

    def _read_archive(self, source: PolledSource) -> None:
        home, config, site, first = self._request.home, self._request.config, self._request.site, self._request.since
        assert site and first
        last, days_done = self._request.until or datetime.now(UTC).date(), 0
        gone = [path for _, path in self._outdated_inputs() if not path.exists()]
        folder = home.downloads / self._stream.name / site / source.name
        prune = partial(prune_downloads, home, config, self._catalog)
        downloads = ArchiveDownloads(self._stream.name, folder, self._catalog, gone, prune)

        def downloaded() -> Iterator[SiteInput | None]:
            nonlocal days_done
            for path in downloads.paths(source, config.sites(self._stream.name)[site], first, last):
                days_done = max(days_done, (date.fromisoformat(path.parent.name) - first).days if path else 0)
                yield (site, path) if path else None

        self._begin(f"days of {source.name}", (last - first).days + 1, lambda: days_done)
        self._process(downloaded(), replacing=bool(gone))
        if downloads.error:
            self._miss(downloads.error)
        else:
            self._progress.show((last - first).days + 1)

    def _outdated_inputs(self) -> list[SiteInput]:
        """If the reader runs the network, only its output is stored, so a new model needs the file itself."""
        if not (self._request.reprocess and self._stream.resources.network_stage == "read"):
            return []
        with self._catalog.read() as db:
            return list(ledger.outdated_scenes(db, self._scope))

    def _read_outdated_inputs(self) -> None:
        outdated = self._outdated_inputs()
        for _, path in (each for each in outdated if not each[1].exists()):
            self._miss(f"{path} is gone, so it keeps its old result: --site, --source and --since fetch it again")
        if present := [each for each in outdated if each[1].exists()]:
            self._begin("inputs", len(present))
            self._process(present, replacing=True)

    def _infer_outdated_windows(self) -> None:
        def groups() -> Iterator[Sequence[Window]]:
            windows: Sequence[Window] = ()
            while True:
                with self._catalog.read() as db:
                    windows = ledger.outdated_windows(db, self._scope, windows[-1] if windows else None, size)
                if not windows:
                    return
                yield windows

        size = min(WINDOWS_PER_TASK, self._stream.resources.batch_size)
        with self._catalog.read() as db:
            total = ledger.count_outdated_windows(db, self._scope)
        self._begin("windows", total, lambda: self._totals.counts["windows"])
        Pipeline(self._catalog, self._executor, self).reprocess(groups())

    def _begin(self, unit: str, total: int, count: Callable[[], int] | None = None) -> None:
        count = count or (lambda: self._totals.inputs)
        before = count()
        self._completed = lambda: count() - before
        self._progress.begin(unit, total)

    def _process(self, inputs: Iterable[SiteInput | None], replacing: bool = False) -> None:
        """None among the inputs means that the next one is not there yet."""
        self._inputs, self._is_exhausted, self._replacing = iter(inputs), False, replacing
        pipeline = Pipeline(self._catalog, self._executor, self, replacing)
        while not self._is_exhausted:
            pipeline.run()

    def _files_to_read(self) -> Iterator[QueuedFile]:
        for each in self._inputs:
            if each is None:
                return
            if file := self._unless_done(*each):
                yield file
        self._is_exhausted = True

    def _unless_done(self, site: str, path: Path) -> QueuedFile | None:
        if not (state := input_state(path)):
            self._miss(f"{path} is not a file that can be read")
            return None
        if self._replacing:
            return QueuedFile(0, site, path, state.signature, None)
        with self._catalog.read() as db:
            file = ledger.unfinished_file(db, self._stream.name, site, path, state.signature)
        if not file:
            self._totals.counts["skipped"] += 1
            self._progress.show(self._completed())
        return file

    def _miss(self, cause: object) -> None:
        log.warning("%s", cause)
        self._totals.counts["missed"] += 1


def inputs_below(stream: Stream, root: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Yield the inputs in a folder in the order of their names. That is mostly time, so few windows are redone."""
    recent: list[Path] = []
    for file in filter(stream.wants, walk_files(root, on_error)) if root.is_dir() else [root]:
        if (found := stream.input_of(file)) not in recent:
            recent = [*recent[-3:], found]
            yield found


def _midnight(day: date) -> float:
    return datetime.combine(day, time(), UTC).timestamp()
