"""`echowatch doctor --online`: fetching and reading one file from each configured archive."""

import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

from echowatch.api.formats import length_in_words
from echowatch.core.times import iso
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import EchowatchError, SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.http import RateLimiter
from echowatch.ingest.sources.indices import IndexSource
from echowatch.ingest.sources.polled import PolledSource
from echowatch.pipeline.read import read_file
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.settings.model_choice import bundle_in_use
from echowatch.streams.registry import STREAMS
from echowatch.streams.stream_settings import FAIL, NOTE, OK, Check

FETCH_WITHIN_S = 45
# A station can be silent for weeks, and a radar between campaigns for months.
LEAST_DAYS, LATE_PERIODS = 30, 8


class _Fetched(Exception):
    """The first file has arrived."""


class _FirstFile:
    """A `DownloadQueue` that ends the poll at its first file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def position(self) -> None:
        return None

    def save_position(self, value: Any) -> None:
        pass

    def has(self, path: Path, sounding: float | None = None) -> bool:
        return False

    def is_finished(self, path: Path) -> bool:
        return False

    def deliver(self, path: Path) -> None:
        raise _Fetched(path)


def check_sources(home: Home, config: Config) -> list[Check]:
    """Try all the archives at once. The catalogue and the daemon's downloads are not touched."""
    polled = [
        (stream, config.sites(stream)[site], source)
        for stream in config.enabled_streams()
        for site, source in config.sources(stream, home)
        if isinstance(source, PolledSource)
    ]
    checks = [_check_indices(config.indices)] if config.indices else []
    if not polled:
        return checks or [Check(NOTE, "archives", "none is configured")]
    limiters: defaultdict[object, RateLimiter] = defaultdict(RateLimiter)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(len(polled)) as threads:
        fetches = [
            threads.submit(
                _fetch, source, site, Path(scratch, name, site.code or "", source.name), limiters[source.host]
            )
            for name, site, source in polled
        ]
        for (name, site, source), fetch in zip(polled, fetches, strict=True):
            try:
                got = fetch.result()
                result, detail = _read(home, config, name, site, got) if isinstance(got, Path) else (NOTE, got)
            except (EchowatchError, OSError) as error:
                result, detail = FAIL, str(error)
            checks.append(Check(result, f"{name} {site.code} {source.name}", detail))
    return checks


def _check_indices(source: IndexSource) -> Check:
    try:
        series = source.fetch(False, threading.Event()).series()
    except SourceError as error:
        return Check(FAIL, f"indices {source.type}", str(error))
    reaches = ", ".join(f"{name} up to {iso(max(values))[:10]}" for name, values in series.items() if values)
    return Check(OK, f"indices {source.type}", f"fetched {reaches}")


def _fetch(source: PolledSource, site: Site, folder: Path, limiter: RateLimiter) -> Path | str:
    """Return the newest file, or else what came in its place."""
    today, stop = datetime.now(UTC).date(), threading.Event()
    since = min(source.since or date.max, today - timedelta(max(LEAST_DAYS, LATE_PERIODS * source.late_days)))
    timer = threading.Timer(FETCH_WITHIN_S, stop.set)
    timer.start()
    try:
        with closing(source.client(limiter, stop)) as client:
            source.model_copy(update={"since": since}).poll(site, client, _FirstFile(folder), today)
    except _Fetched as fetched:
        return fetched.args[0]
    except SourceError:
        if not stop.is_set():
            raise
        size = sum(path.stat().st_size for path in folder.rglob("*.part"))
        return f"it answers, but no whole file came in {FETCH_WITHIN_S} s" + f" ({size / 1e6:.1f} MB did)" * bool(size)
    finally:
        timer.cancel()
    return f"it answers, but lists no file since {since}"


def _read(home: Home, config: Config, name: str, site: Site, path: Path) -> tuple[str, str]:
    stream = STREAMS[name].with_engine(lambda: load_cpu_engine(bundle_in_use(home, config, name)))
    fetched = f"fetched {path.name} ({path.stat().st_size / 1e3:,.0f} kB)"
    try:
        observations, _ = read_file(stream, path, site._replace(time_zones=dict.fromkeys(site.time_zones)))
    except (EchowatchError, OSError) as error:
        return FAIL, f"{fetched}, but it cannot be read: {error}"
    if not observations:
        return NOTE, f"{fetched}, but it holds no observation"
    newest = max(observations, key=lambda each: each.end)
    age = length_in_words(time.time() - newest.end)
    return OK, f"{fetched}, with data for {newest.site} up to {iso(newest.end)}, which is {age} ago"
