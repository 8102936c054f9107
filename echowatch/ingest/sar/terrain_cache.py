"""Fetching DEM tiles and the geoid once, and keeping them within a budget."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from echowatch.errors import NotReady, SourceError
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sources.budget import GB, make_room
from echowatch.ingest.sources.http import Client, RateLimiter, Request

TILE_LIST = "tileList.txt"
# A tile has up to 45 MB, and the geoid 81 MB.
MAX_FILE_BYTES = 256 * 2**20


class TerrainCache:
    def __init__(self, settings: TerrainSettings) -> None:
        self._folder, self._settings = settings.cache, settings
        self._base = str(settings.dem_url).rstrip("/")
        self._lock, self._pacer = threading.Lock(), RateLimiter()

    def geoid(self) -> Path:
        return self._fetched(str(self._settings.geoid_url), self._folder / "geoid.tif", _is_tiff)

    def tile_list(self) -> Path:
        """The tiles that exist. A failed download is then never mistaken for open sea."""
        with self._lock:
            url = f"{self._base}/{TILE_LIST}"
            return self._fetched(url, self._folder / TILE_LIST, lambda head, _: head.startswith(b"Copernicus_"))

    @contextmanager
    def tile(self, name: str) -> Iterator[Path]:
        """It stays for as long as the block lasts. Those unused for longest make room for it."""
        with self._lock:
            path = self._folder / "dem" / f"{name}.tif"
            is_new = not path.exists()
            self._fetched(f"{self._base}/{name}/{name}.tif", path, _is_tiff).touch()
            if is_new:
                make_room(path.parent, 0, self._settings.cache_gb * GB, lambda other: other != path)
            try:
                yield path
            except NotReady:
                path.unlink()  # damaged, so the next attempt fetches it again
                raise

    def _fetched(self, url: str, path: Path, is_whole: Callable[[bytes, bytes], bool]) -> Path:
        if not path.exists():
            try:
                with closing(Client(self._pacer, 0, threading.Event())) as client:
                    client.download(Request(url), path, MAX_FILE_BYTES, is_whole)
            except SourceError as error:
                raise NotReady(f"the terrain could not be fetched: {error}") from error
        return path


def _is_tiff(head: bytes, _tail: bytes) -> bool:
    return head.startswith((b"II", b"MM"))
