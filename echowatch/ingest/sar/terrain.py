"""The ground's height above the ellipsoid: a DEM's tiles, and the geoid that they are measured from."""

import os
import re
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.errors import NotReady
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.height_files import HeightFile
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.terrain_cache import TILE_LIST, TerrainCache
from echowatch.ingest.sar.xml_values import Doubles
from echowatch.ingest.sources.folder import walk_files

GEOID_NAMES = ("us_nga_egm08_25.tif", "egm08_25.gtx", "us_nga_egm96_15.tif", "egm96_15.gtx")
PROJ_FOLDERS = ("/usr/share/proj", "/usr/local/share/proj")
HOW_TO_FETCH = "or let it be fetched (--fetch-terrain; fetch = true in the terrain settings)"
_TILE = re.compile(r"Copernicus_DSM_(?:COG_)?\d\d_([NS]\d\d_00_[EW]\d{3}_00)_(\w+)", re.ASCII)


def tile_name(longitude: int, latitude: int) -> str:
    """GLO-30 names a tile for its south-west corner."""
    north, east = "S" if latitude < 0 else "N", "W" if longitude < 0 else "E"
    return f"Copernicus_DSM_COG_10_{north}{abs(latitude):02}_00_{east}{abs(longitude):03}_00_DEM"


class Terrain:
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
        if (found := self._geoid.at(longitude, latitude)) is None or not (np.abs(found) < 150).all():
            raise NotReady(f"{self._geoid.path} is not a geoid that covers this area")
        return found

    def heights(self, block: Grid, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32]:
        """Above the geoid, at each pixel of a block that has these nodes: NaN where the DEM has none."""
        heights = None
        for found in self._candidates(block, longitude, latitude):
            if found is not None:
                heights = found if heights is None else np.where(np.isnan(heights), found, heights)
                if not np.isnan(heights.max()):
                    break
        return np.full(block.shape, np.nan, np.float32) if heights is None else heights

    def missing(self, longitude: float, latitude: float) -> NotReady:
        name = tile_name(int(longitude // 1), int(latitude // 1))
        return NotReady(
            f"the DEM has no height at {longitude:.3f}, {latitude:.3f}: put {self._settings.dem_url}{name}/{name}.tif "
            f"in its folder (for open sea, {TILE_LIST} from there), map a smaller area (--bbox), {HOW_TO_FETCH}"
        )

    def _candidates(self, block: Grid, longitude: Doubles, latitude: Doubles) -> Iterator[NDArray[np.float32] | None]:
        """The user's files first, then what can be fetched, then the open sea, which has no tiles."""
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
