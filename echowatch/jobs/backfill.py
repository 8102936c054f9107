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
from echowatch.catalog.inputs import ledger, outdated, sites
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.catalog.inputs.outdated import READER, SETTINGS, Scope
from echowatch.core.records import Window
from echowatch.errors import ConfigError
from echowatch.ingest.sources.folder import input_state, walk_files
from echowatch.ingest.sources.polled import PolledSource
from echowatch.jobs.backfill_downloads import ArchiveDownloads
from echowatch.jobs.corrections import apply_joining_rules
from echowatch.jobs.maps import tidy_maps
from echowatch.jobs.outdated import CAUSES
from echowatch.jobs.retention import prune_downloads
from echowatch.pipeline.batch import WINDOWS_PER_TASK
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import Executor
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.settings.config import Config
from echowatch.settings.folders import SiteFolders
from echowatch.settings.home import Home
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

SiteInput = tuple[str | None, Path]
"""The code of a site, and one of its inputs. With no code, a known file keeps its site."""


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
        if self.site:
            self._check_not_watched(self.site)
        if self.since and self.until and self.since > self.until:
            raise ConfigError("--since is later than --until")
        if self.paths and (self.source or ((self.since or self.until) and not self.reprocess)):
            raise ConfigError("a folder is read whole: --source, --since and --until are for downloads or --reprocess")
        if not (self.paths or self.reprocess or self.since):
            raise ConfigError("give a folder, --site with --since, or --reprocess")
        if self.downloads and not (self.since and self.archives()):
            wanted = f"a {self.source} source" if self.source else "an archive"
            raise ConfigError(f"downloading takes --since, and a --site that has {wanted} in {self.home.config}")

    def _check_not_watched(self, site: str) -> None:
        folders = SiteFolders(self.home, self.config, self.stream.name)
        for path in self.paths:
            owner, _ = folders.locate(path.absolute() / "file" if path.is_dir() else path.absolute())
            if owner not in (None, site):
                raise ConfigError(
                    f"the daemon would undo --site, because {path} belongs to {owner or 'its inbox'}:"
                    f" make it a folder source of {site} in the settings, or use `echowatch sites rename`"
                )

    @property
    def downloads(self) -> bool:
        """Whether to download. Reprocessing a range of days does so only if a source is named."""
        return bool(self.source or (self.since and not self.reprocess))

    def archives(self) -> list[PolledSource]:
        """Return the site's archives, the quickest first, or only the one that was named."""
        own = [source for code, source in self.config.sources(self.stream.name, self.home) if code == self.site]
        polled = [each for each in own if isinstance(each, PolledSource) and self.source in (None, each.type)]
        return sorted(polled, key=lambda each: each.pause_seconds)

    def scope(self) -> Scope:
        """Return the part of the catalogue that is to be reprocessed."""
        start = _midnight(self.since) if self.since else -inf
        end = _midnight(self.until + timedelta(1)) if self.until else inf
        return Scope(self.stream.name, self.site, start, end)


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
    """Inputs that are `done`, `rejected`, `skipped` as done before, or `missed`; `windows`; `passed_over` files."""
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
        self._stream, self._scope = request.stream, request.scope()
        self._wanted, self._folders = (
            executor.context.wanted(),
            SiteFolders(request.home, request.config, self._stream.name),
        )
        self._totals = BackfillTotals()
        self._completed: Callable[[], int] = lambda: 0
        self._inputs: Iterator[SiteInput | None] = iter(())
        self._is_exhausted = False

    def run(self) -> BackfillTotals:
        """Do all that was asked, and return the totals."""
        request = self._request
        with self._catalog.transaction() as db:
            sites.register_stations(db, request.config.stations())
            apply_joining_rules(db, request.config)
            ledger.follow_home(db, request.home.root)
            self._scope = self._scope._replace(site=sites.aliases(db).get(request.site or "", request.site))
        if request.paths:
            self._read_folders()
        for source in request.archives() if request.downloads else ():
            self._read_archive(source)
        if request.reprocess:
            self._read_outdated_inputs()
            self._infer_outdated_windows()
        tidy_maps(request.home, self._catalog)
        return self._totals

    def next_files(self, limit: int, in_progress: Sequence[QueuedFile]) -> list[QueuedFile]:
        return list(islice(self._files_to_read(), limit))

    def should_commit(self, read: ReadResult) -> bool:
        state = input_state(read.file.path, self._stream.companions_of(read.file.path))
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
        def pass_over(_: Path) -> None:
            self._totals.counts["passed_over"] += 1

        def located(path: Path) -> SiteInput:
            site, proper = self._folders.locate(path)
            return self._request.site if site is None else site, proper

        roots = [path.resolve() if ".." in path.parts else path.absolute() for path in self._request.paths]
        self._begin(
            "inputs", sum(1 for root in roots for _ in inputs_below(self._stream, root, lambda _: None, pass_over))
        )
        self._process(located(path) for root in roots for path in inputs_below(self._stream, root, self._miss))

    def _read_archive(self, source: PolledSource) -> None:
        home, config, site, first = self._request.home, self._request.config, self._request.site, self._request.since
        assert site and first
        last, days_done = self._request.until or datetime.now(UTC).date(), 0
        gone = [file.path for file, _ in self._outdated_files() if not input_state(file.path)]
        folder = home.downloads / self._stream.name / site / source.name
        prune = partial(prune_downloads, home, config, self._catalog)
        downloads = ArchiveDownloads(self._stream.name, folder, self._catalog, gone, prune)

        def downloaded() -> Iterator[SiteInput | None]:
            nonlocal days_done
            for path in downloads.paths(source, config.sites(self._stream.name)[site], first, last):
                days_done = max(days_done, (last - date.fromisoformat(path.parent.name)).days if path else 0)
                yield (site, path) if path else None

        self._begin(f"days of {source.name}", (last - first).days + 1, lambda: days_done)
        self._process(downloaded())
        if downloads.error:
            self._miss(downloads.error)
        else:
            self._progress.show((last - first).days + 1)

    def _outdated_files(self) -> Iterator[tuple[QueuedFile, str]]:
        """Yield each file that is to be read again, with the site that it has now, and the reason."""
        after = 0
        while self._request.reprocess:
            with self._catalog.read() as db:
                if not (files := outdated.files_in(db, self._scope, after)):
                    return
            after = files[-1].id
            for file in files:
                site = self._folders.locate(file.path)[0] or file.site
                if (
                    cause := SETTINGS
                    if site != file.site
                    else file.done_with and self._wanted.why_outdated(file.done_with)
                ):
                    yield file._replace(site=site), cause

    def _read_outdated_inputs(self) -> None:
        gone: Counter[str] = Counter()
        examples: dict[str, Path] = {}

        def present() -> Iterator[SiteInput]:
            for file, cause in self._outdated_files():
                if input_state(file.path):
                    yield file.site, file.path
                else:
                    gone[cause] += 1
                    examples[cause] = file.path

        self._begin("inputs", sum(1 for _ in self._outdated_files()))
        self._process(present())
        for cause, count in gone.items():
            log.warning(
                "%s, but %d files such as %s are gone, so their stored observations are used."
                " --site, --source and --since fetch downloads again",
                *(CAUSES[cause], count, examples[cause]),
            )
            # What an older reader stored is nearly always still right.
            self._totals.counts["missed"] += count * (cause != READER)

    def _infer_outdated_windows(self) -> None:
        def groups() -> Iterator[Sequence[Window]]:
            windows: Sequence[Window] = ()
            while True:
                with self._catalog.read() as db:
                    windows = outdated.outdated_windows(
                        db, self._scope, self._wanted, windows[-1] if windows else None, size
                    )
                if not windows:
                    return
                yield windows

        size = min(WINDOWS_PER_TASK, self._stream.resources.batch_size)
        with self._catalog.read() as db:
            total = outdated.count_outdated_windows(db, self._scope, self._wanted)
        self._begin("windows", total, lambda: self._totals.counts["windows"])
        Pipeline(self._catalog, self._executor, self).reprocess(groups())

    def _begin(self, unit: str, total: int, count: Callable[[], int] | None = None) -> None:
        count = count or (lambda: self._totals.inputs)
        before = count()
        self._completed = lambda: count() - before
        self._progress.begin(unit, total)

    def _process(self, inputs: Iterable[SiteInput | None]) -> None:
        """None among the inputs means that the next one is not there yet."""
        self._inputs, self._is_exhausted = iter(inputs), False
        pipeline = Pipeline(self._catalog, self._executor, self)
        while not self._is_exhausted:
            pipeline.run()

    def _files_to_read(self) -> Iterator[QueuedFile]:
        for each in self._inputs:
            if each is None:
                return
            if file := self._unless_done(*each):
                yield file
        self._is_exhausted = True

    def _unless_done(self, site: str | None, path: Path) -> QueuedFile | None:
        """A file that was rejected, or that was read with other settings, is not done."""
        if not (state := input_state(path, self._stream.companions_of(path))):
            self._miss(f"{path} is not a file that can be read")
            return None
        with self._catalog.read() as db:
            known = ledger.find_file(db, self._stream.name, path)
        file = known or QueuedFile(0, "", path, "")
        site = site or file.site
        if file.done_with and (file.signature, file.done_with.site) == (state.signature, site):
            cause = self._wanted.why_outdated(file.done_with)
            if not (cause == SETTINGS or (cause and self._request.reprocess)):
                self._totals.counts["skipped"] += 1
                self._progress.show(self._completed())
                return None
        # No daemon may be there to read a growing file whole later, so it is read whole now.
        return file._replace(id=0, site=site, signature=state.signature, bookmark=None)

    def _miss(self, cause: object) -> None:
        log.warning("%s", cause)
        self._totals.counts["missed"] += 1


def inputs_below(
    stream: Stream, root: Path, on_error: Callable[[OSError], None], on_other: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yield the inputs in a folder in the order of their names. That is mostly time, so few windows are redone."""
    recent: list[Path] = []
    for file in walk_files(root, on_error) if root.is_dir() else [root]:
        found = stream.input_of(file)
        if file != root and not stream.wants(file):
            if found == file:
                on_other(file)
        elif found not in recent:
            recent = [*recent[-3:], found]
            yield found


def _midnight(day: date) -> float:
    return datetime.combine(day, time(), UTC).timestamp()
