"""The ground's height above the ellipsoid, from DEM tiles and a geoid that are given or downloaded."""

import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from echowatch.errors import NotReady, SourceError
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.xml_values import Doubles
from echowatch.ingest.sources.folder import GB, make_room, walk_files
from echowatch.ingest.sources.http import Client, RateLimiter, Request

GEOID_NAMES = ("us_nga_egm08_25.tif", "egm08_25.gtx", "us_nga_egm96_15.tif", "egm96_15.gtx")
PROJ_FOLDERS = ("/usr/share/proj", "/usr/local/share/proj")
HOW_TO_FETCH = "or let it be fetched (--fetch-terrain; fetch = true in the terrain settings)"
_TILE = re.compile(r"Copernicus_DSM_(?:COG_)?\d\d_([NS]\d\d_00_[EW]\d{3}_00)_(\w+)", re.ASCII)

TILE_LIST = "tileList.txt"
# A tile has up to 45 MB, and the geoid 81 MB.
MAX_FILE_BYTES = 256 * 2**20

# The lowest shore and the highest peak, with room. Anything else is a void that the file does not declare.
PLAUSIBLE_M = (-600, 9500)
MAX_WINDOW_SIDE = 2048

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def tile_name(longitude: int, latitude: int) -> str:
    """Return the name of the GLO-30 tile with this south-west corner."""
    north, east = "S" if latitude < 0 else "N", "W" if longitude < 0 else "E"
    return f"Copernicus_DSM_COG_10_{north}{abs(latitude):02}_00_{east}{abs(longitude):03}_00_DEM"


class Terrain:
    """Looks up the height of the ground and of the geoid."""

    def __init__(self, settings: TerrainSettings) -> None:
        self._settings = settings
        self._cache = TerrainCache(settings) if settings.fetch else None
        if not (settings.dem or self._cache):
            raise NotReady(
                "terrain correction needs a DEM: give a folder of Copernicus GLO-30 tiles or other GeoTIFFs "
                f"(--dem; dem in the terrain settings), {HOW_TO_FETCH}"
            )
        if settings.dem and not settings.dem.exists():
            raise NotReady(f"there is no DEM at {settings.dem}")
        self._geoid = HeightFile(self._geoid_path())
        self._file = cache(HeightFile)
        self._tiles: dict[str, list[Path]] = {}
        self._others: list[HeightFile] = []
        for path in self._dem_files():
            # A tile is known by its name, since a folder may hold thousands. Its masks lie beside it.
            if not (named := _TILE.fullmatch(path.stem)):
                self._others.append(HeightFile(path))
            elif named[2] == "DEM":
                self._tiles.setdefault(f"Copernicus_DSM_COG_10_{named[1]}_DEM", []).append(path)

    def undulation(self, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32]:
        """Return the geoid's height above the ellipsoid at these positions."""
        if (found := self._geoid.at(longitude, latitude)) is None or not (np.abs(found) < 150).all():
            raise NotReady(f"{self._geoid.path} is not a geoid that covers this area")
        return found

    def heights(self, block: Grid, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32]:
        """Return the height above the geoid at each pixel of a block with these nodes, or NaN where it is unknown."""
        heights = None
        for found in self._candidates(block, longitude, latitude):
            if found is not None:
                heights = found if heights is None else np.where(np.isnan(heights), found, heights)
                if not np.isnan(heights.max()):
                    break
        return np.full(block.shape, np.nan, np.float32) if heights is None else heights

    def missing(self, longitude: float, latitude: float) -> NotReady:
        """Return an error that says how to supply the height at this position."""
        name = tile_name(int(longitude // 1), int(latitude // 1))
        return NotReady(
            f"the DEM has no height at {longitude:.3f}, {latitude:.3f}: put {self._settings.dem_url}{name}/{name}.tif "
            f"in its folder (for open sea, {TILE_LIST} from there), map a smaller area (--bbox), {HOW_TO_FETCH}"
        )

    def _candidates(self, block: Grid, longitude: Doubles, latitude: Doubles) -> Iterator[NDArray[np.float32] | None]:
        """Yield heights from the user's files, then from downloads, then for the open sea, which has no tiles."""
        squares = np.unique(np.floor(longitude) + 1j * np.floor(latitude))
        names = {square: tile_name(int(square.real), int(square.imag)) for square in squares}
        own = [self._file(path) for name in names.values() for path in self._tiles.get(name, ())]
        yield from (file.over(block, longitude, latitude) for file in [*self._others, *own])
        for name in names.values():
            if self._cache and name in self._land_tiles:
                with self._cache.tile(name) as path:
                    fetched = self._file(path).over(block, longitude, latitude)
                yield fetched
        sea = [square for square, name in names.items() if self._land_tiles and name not in self._land_tiles]
        if sea:
            # Widened by a node, to meet the neighbouring tiles, whose edges are not quite on whole degrees.
            at_sea = cv2.dilate(np.isin(np.floor(longitude) + 1j * np.floor(latitude), sea).view(np.uint8), None)
            yield np.where(block.spread(at_sea) > 0, np.float32(0), np.float32(np.nan))

    @cached_property
    def _land_tiles(self) -> frozenset[str]:
        own = self._settings.dem and self._settings.dem / TILE_LIST
        path = own if own and own.is_file() else self._cache and self._cache.tile_list()
        return frozenset(path.read_text(encoding="utf-8-sig", errors="replace").split() if path else ())

    def _dem_files(self) -> list[Path]:
        if not (dem := self._settings.dem) or dem.is_file():
            return [dem] if dem else []
        geoids = (*GEOID_NAMES, self._geoid.path.name)
        files = walk_files(dem, lambda _: None)
        return [path for path in files if path.suffix.lower() in (".tif", ".tiff") and path.name not in geoids]

    def _geoid_path(self) -> Path:
        if given := self._settings.geoid:
            if not given.is_file():
                raise NotReady(f"there is no geoid file at {given}")
            return given
        if self._cache:
            return self._cache.geoid()
        folders = [self._settings.dem or "", *os.environ.get("PROJ_DATA", "").split(os.pathsep), *PROJ_FOLDERS]
        for path in (Path(folder, name) for name in GEOID_NAMES for folder in folders if folder):
            if path.is_file():
                return path
        raise NotReady(
            f"without a geoid the map would be shifted by tens of metres: give {self._settings.geoid_url} "
            f"(--geoid; geoid in the terrain settings), install the system package proj-data, {HOW_TO_FETCH}"
        )


class TerrainCache:
    """Downloads DEM tiles and the geoid once, and keeps the tiles within a disk budget."""

    def __init__(self, settings: TerrainSettings) -> None:
        self._folder, self._settings = settings.cache, settings
        self._base = str(settings.dem_url).rstrip("/")
        self._lock, self._limiter = threading.Lock(), RateLimiter()

    def geoid(self) -> Path:
        """Return the path of the geoid, downloading it if needed."""
        return self._fetched(str(self._settings.geoid_url), self._folder / "geoid.tif", _is_tiff)

    def tile_list(self) -> Path:
        """Return the path of the list of all tiles. With it, a failed download is never taken for open sea."""
        with self._lock:
            url = f"{self._base}/{TILE_LIST}"
            return self._fetched(url, self._folder / TILE_LIST, lambda head, _: head.startswith(b"Copernicus_"))

    @contextmanager
    def tile(self, name: str) -> Iterator[Path]:
        """Provide a tile for the length of the block. The least recently used tiles are deleted to make room."""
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
                with closing(Client(self._limiter, 0, threading.Event())) as client:
                    client.download(Request(url), path, MAX_FILE_BYTES, is_whole)
            except SourceError as error:
                raise NotReady(f"the terrain could not be fetched: {error}") from error
        return path


def _is_tiff(head: bytes, _tail: bytes) -> bool:
    return head.startswith((b"II", b"MM"))


class HeightFile:
    """A raster of heights, from a DEM or a geoid, that is read only where it is needed."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        try:
            with self._open() as raster:
                if not raster.crs:
                    raise NotReady(f"{path} has no coordinate system, so it cannot give heights")
                self._crs, self._to_pixels, self._shape = raster.crs.to_wkt(), ~raster.transform, raster.shape
                self._middle = (raster.bounds.left + raster.bounds.right) / 2 if raster.crs.is_geographic else None
        except RasterioError as error:
            raise NotReady(f"{path} is not a readable GeoTIFF or GTX raster: {error}") from error

    def over(self, block: Grid, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32] | None:
        """Return the height at each pixel of a block with these nodes: NaN at gaps, or None outside the file."""
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *map(block.spread, found[1:]))

    def at(self, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32] | None:
        """Return the height at each of these positions: NaN at gaps, or None outside the file."""
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *(axis.astype(np.float32) for axis in found[1:]))

    def _open(self) -> rasterio.DatasetReader:
        # Other formats can point at further files, or at servers.
        return rasterio.open(self.path.absolute(), driver="GTX" if self.path.suffix.lower() == ".gtx" else "GTiff")

    @cached_property
    def _kept_open(self) -> rasterio.DatasetReader:
        """Keep the raster open while this object lives, so that GDAL unpacks each block once."""
        return self._open()

    def _pixels(self, longitude: Doubles, latitude: Doubles) -> tuple[Doubles, Doubles]:
        x, y = transformer(LON_LAT, self._crs).transform(longitude, latitude)
        if self._middle is not None:
            turned = (x - self._middle + 180) % 360 - 180
            # A regional file needs smooth positions across 180 degrees, and a global one positions within itself.
            is_global = self._shape[1] / abs(self._to_pixels.a) > 359
            x = self._middle + (turned if is_global else turned.flat[0] + (x - x.flat[0] + 180) % 360 - 180)
        return self._to_pixels @ (x, y)

    def _read_around(
        self, longitude: Doubles, latitude: Doubles
    ) -> tuple[NDArray[np.float32], Doubles, Doubles] | None:
        """The values around these points, and the points' columns and rows among them."""
        columns, rows = self._pixels(longitude, latitude)
        if not (np.isfinite(columns).all() and np.isfinite(rows).all()):
            return None
        top, left = (max(int(axis.min()) - 1, 0) for axis in (rows, columns))
        height, width = (
            min(int(rows.max()) + 2, self._shape[0]) - top,
            min(int(columns.max()) + 2, self._shape[1]) - left,
        )
        if height <= 0 or width <= 0:
            return None
        shape = min(height, MAX_WINDOW_SIDE), min(width, MAX_WINDOW_SIDE)
        try:
            with self._lock:
                raster = self._kept_open
                stored = raster.read(1, window=Window(left, top, width, height), out_shape=shape)
                values = (stored * raster.scales[0] + raster.offsets[0]).astype(np.float32)
                values[(stored == raster.nodata) | (values < PLAUSIBLE_M[0]) | (values > PLAUSIBLE_M[1])] = np.nan
        except RasterioError as error:
            raise NotReady(f"{self.path} is damaged: {error.__cause__ or error}") from error
        return values, (columns - left) * shape[1] / width - 0.5, (rows - top) * shape[0] / height - 0.5


def _sample(
    values: NDArray[np.float32], columns: NDArray[np.float32], rows: NDArray[np.float32]
) -> NDArray[np.float32]:
    heights = cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    for axis, size in zip((rows, columns), values.shape, strict=True):
        low, high = cv2.minMaxLoc(axis)[:2]
        # The slack closes the gap that rounding would leave between two tiles.
        if low < -0.51 or high > size - 0.49:
            heights[(axis < -0.51) | (axis > size - 0.49)] = np.nan
    return heights
