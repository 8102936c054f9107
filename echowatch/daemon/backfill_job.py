"""What a backfill is asked to do, checked against the settings, and carried out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from math import inf
from pathlib import Path
from typing import Protocol

from echowatch.catalog import backlog, sources
from echowatch.catalog.backlog import Scope
from echowatch.catalog.connection import Catalog
from echowatch.daemon.backfill import Backfill, Found, Tally, inputs_below
from echowatch.daemon.backfill_downloads import Downloads
from echowatch.daemon.config import Config
from echowatch.daemon.crews import Crew
from echowatch.daemon.home import Home
from echowatch.daemon.retention import prune_downloads
from echowatch.daemon.streams import Stream
from echowatch.errors import ConfigError
from echowatch.ingest.sources.folder import FolderSource
from echowatch.ingest.sources.polled import PolledSource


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

    def run(self, catalog: Catalog, crew: Crew, meter: Meter) -> Tally:
        with catalog.transaction() as db:
            sources.register_stations(db, self.config.stations())
        return _Run(self, catalog, crew, meter).all()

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
    def __init__(self, job: Job, catalog: Catalog, crew: Crew, meter: Meter) -> None:
        self._job, self._catalog, self._meter, self._scope = job, catalog, meter, job.scope(crew.bundle.sha256)
        self._measure: Callable[[Tally], int] = lambda _: 0
        self._backfill = Backfill(job.stream, catalog, crew, lambda tally: meter.show(self._measure(tally)))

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
                if self._job.reprocess and self._job.stream.maps_areas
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
