"""The tiles of the Copernicus DEM: their names, and downloading them and the geoid."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from echowatch.errors import NotReady, SourceError
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sources.folder import GB, make_room
from echowatch.ingest.sources.http import Client, RateLimiter, Request

TILE = re.compile(r"Copernicus_DSM_(?:COG_)?\d\d_([NS])(\d\d)_00_([EW])(\d{3})_00_(?P<layer>\w+)", re.ASCII)
TILE_LIST = "tileList.txt"
# A tile has up to 45 MB, and the geoid 81 MB.
MAX_FILE_BYTES = 256 * 2**20
# The land that the public GLO-30 leaves out, over Armenia and Azerbaijan: the tiles' longitudes at each latitude.
WITHHELD = {38: (45, 46, 48, 49), 39: range(44, 50), 40: range(43, 51), 41: range(43, 50)}

Square = tuple[int, int]
"""The longitude and latitude of a tile's south-west corner."""


def tile_name(longitude: int, latitude: int, coarse: bool = False) -> str:
    """Return the name of the GLO-30 tile with this south-west corner, or with `coarse` that of the GLO-90 tile."""
    north, east = "S" if latitude < 0 else "N", "W" if longitude < 0 else "E"
    return f"Copernicus_DSM_COG_{30 if coarse else 10}_{north}{abs(latitude):02}_00_{east}{abs(longitude):03}_00_DEM"


def square_of(named: re.Match[str]) -> Square:
    """Return the corner of the tile whose name matched TILE."""
    return int(named[4]) * (-1 if named[3] == "W" else 1), int(named[2]) * (-1 if named[1] == "S" else 1)


def is_withheld(square: Square) -> bool:
    """Return whether this is land for which only GLO-90 is public."""
    return square[0] in WITHHELD.get(square[1], ())


def tile_url(settings: TerrainSettings, square: Square, coarse: bool) -> str:
    """Return the address of a GLO-30 or GLO-90 tile."""
    base, name = str(settings.dem_url), tile_name(*square, coarse)
    base = str(settings.dem90_url or base.replace("-30m", "-90m")) if coarse else base
    return f"{base.rstrip('/')}/{name}/{name}.tif"


class TerrainCache:
    """Downloads DEM tiles and the geoid once, and keeps the tiles within a disk budget."""

    def __init__(self, settings: TerrainSettings) -> None:
        self._folder, self._settings = settings.cache, settings
        self._lock, self._limiter = threading.Lock(), RateLimiter()

    def geoid(self) -> Path:
        """Return the path of the geoid, downloading it if needed."""
        return self._fetched(str(self._settings.geoid_url), self._folder / "geoid.tif", _is_tiff)

    def tile_list(self) -> Path:
        """Return the path of the list of all tiles. With it, a failed download is never taken for open sea."""
        with self._lock:
            url = f"{str(self._settings.dem_url).rstrip('/')}/{TILE_LIST}"
            return self._fetched(url, self._folder / TILE_LIST, lambda head, _: head.startswith(b"Copernicus_"))

    @contextmanager
    def tile(self, square: Square, coarse: bool) -> Iterator[Path]:
        """Provide a tile for the length of the block. The least recently used tiles are deleted to make room."""
        with self._lock:
            path = self._folder / "dem" / f"{tile_name(*square, coarse)}.tif"
            is_new = not path.exists()
            self._fetched(tile_url(self._settings, square, coarse), path, _is_tiff).touch()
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
                with closing(Client(self._limiter, 0, threading.Event())) as client:
                    client.download(Request(url), path, MAX_FILE_BYTES, is_whole)
            except SourceError as error:
                raise NotReady(f"the terrain could not be fetched: {error}") from error
        return path


def _is_tiff(head: bytes, _tail: bytes) -> bool:
    return head.startswith((b"II", b"MM"))
