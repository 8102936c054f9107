"""The ground's height, from DEM tiles and a geoid that are given or downloaded."""

import os
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import cv2
import numpy as np
from rasterio.errors import NotGeoreferencedWarning

from echowatch.errors import NotReady
from echowatch.ingest.sar.dem_tiles import TILE, TILE_LIST, Square, TerrainCache, is_withheld, square_of, tile_url
from echowatch.ingest.sar.height_file import HeightFile, Lattice
from echowatch.ingest.sar.names import is_geotiff
from echowatch.ingest.sar.radiometry import Singles
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.voids import fill_voids
from echowatch.ingest.sar.xml_values import Doubles
from echowatch.ingest.sources.folder import walk_files

GEOID_NAMES = ("us_nga_egm08_25.tif", "egm08_25.gtx", "us_nga_egm96_15.tif", "egm96_15.gtx")
PROJ_FOLDERS = ("/usr/share/proj", "/usr/local/share/proj")
HOW_TO_FETCH = "or let it be fetched (--fetch-terrain; fetch = true in the terrain settings)"

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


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
        self._file = cache(HeightFile)
        self._tiles: dict[Square, list[Path]] = {}
        self._others: list[HeightFile] = []
        for path in self._dem_files():
            # A tile is known by its name, since a folder may hold thousands. Its masks lie beside it.
            if not (named := TILE.fullmatch(path.stem)):
                self._others.append(HeightFile(path))
            elif named["layer"] == "DEM":
                self._tiles.setdefault(square_of(named), []).append(path)
        self._geoid = self._open_geoid()

    def undulation(self, longitude: Doubles, latitude: Doubles) -> Singles:
        """Return the geoid's height above the ellipsoid at these positions, or 0 if the DEM needs no geoid."""
        if not self._geoid:
            return np.zeros(longitude.shape, np.float32)
        if (found := self._geoid.at(longitude, latitude)) is None or not (np.abs(found) < 150).all():
            raise NotReady(f"{self._geoid.path} is not a geoid that covers this area")
        return found

    def heights(self, block: Lattice, longitude: Doubles, latitude: Doubles, is_inland: bool = False) -> Singles:
        """Return the height above the geoid at each pixel of a block with these nodes, or NaN where it is unknown.

        If the block `is_inland`, only a shore within it can show that a gap is sea.
        """
        heights = self.measured(block, longitude, latitude, is_inland)
        # Without a geoid, nothing says where sea level is.
        if not (np.isnan(heights.max()) and self._geoid):
            return heights
        squares = _squares(longitude, latitude)
        if sea := [
            complex(*each) for each in squares if self._is_unlisted(each) and not (is_inland or is_withheld(each))
        ]:
            # Widened by a node, to meet the neighbouring tiles, whose edges are not quite on whole degrees.
            at_sea = cv2.dilate(np.isin(np.floor(longitude) + 1j * np.floor(latitude), sea).view(np.uint8), None)
            heights[np.isnan(heights) & (block.spread(at_sea) > 0)] = 0
        covered = [each for file in self._own(squares) if (each := file.covers(block, longitude, latitude)) is not None]
        if covered and (void := np.isnan(heights) & (np.fmax.reduce(covered) == 0)).any():
            fill_voids(heights, void, not is_inland)
        return heights

    def measured(self, points: Lattice, longitude: Doubles, latitude: Doubles, is_inland: bool = False) -> Singles:
        """Return the heights above the geoid that the DEM itself has, with NaN for the sea and other gaps."""
        heights = None
        for found in self._candidates(points, longitude, latitude, is_inland):
            if found is not None:
                heights = found if heights is None else np.where(np.isnan(heights), found, heights)
                if not np.isnan(heights.max()):
                    break
        return np.full(points.shape, np.nan, np.float32) if heights is None else heights

    def missing(self, longitude: float, latitude: float) -> NotReady:
        """Return an error that says how to supply the height at this position."""
        square = int(longitude // 1), int(latitude // 1)
        coarse = is_withheld(square) or self._is_unlisted(square)
        advice = "it is land that GLO-30 leaves out" if coarse else f"for open sea, {TILE_LIST} from there"
        return NotReady(
            f"the DEM has no height at {longitude:.3f}, {latitude:.3f}: put {tile_url(self._settings, square, coarse)} "
            f"in its folder ({advice}), map a smaller area (--bbox), {HOW_TO_FETCH}"
        )

    def _candidates(
        self, points: Lattice, longitude: Doubles, latitude: Doubles, is_inland: bool
    ) -> Iterator[Singles | None]:
        """Yield heights from the user's files, and then from downloads."""

        def fetched(downloads: TerrainCache, square: Square, coarse: bool) -> Singles | None:
            with downloads.tile(square, coarse) as path:
                return self._file(path).over(points, longitude, latitude)

        squares = _squares(longitude, latitude)
        for file in self._own(squares):
            found = file.over(points, longitude, latitude)
            if file.is_ellipsoidal and found is not None:
                found -= points.spread(self.undulation(longitude, latitude).astype(float))
            yield found
        if not self._cache:
            return
        for square in squares:
            if square in self._listed or is_withheld(square):
                yield fetched(self._cache, square, square not in self._listed)
            elif is_inland:
                # It may be sea beyond the scene's edge. If the height is needed after all, that is reported later.
                with suppress(NotReady):
                    yield fetched(self._cache, square, True)

    def _own(self, squares: list[Square]) -> list[HeightFile]:
        """Sorting by name puts GLO-30 before GLO-90."""
        tiles = sorted((path for square in squares for path in self._tiles.get(square, ())), key=lambda path: path.name)
        return [*self._others, *map(self._file, tiles)]

    def _is_unlisted(self, square: Square) -> bool:
        return bool(self._listed) and square not in self._listed

    @cached_property
    def _listed(self) -> frozenset[Square]:
        own = self._settings.dem and self._settings.dem / TILE_LIST
        path = own if own and own.is_file() else self._cache and self._cache.tile_list()
        return frozenset(map(square_of, TILE.finditer(path.read_text("utf-8", "replace"))) if path else ())

    def _dem_files(self) -> list[Path]:
        if not (dem := self._settings.dem) or dem.is_file():
            return [dem] if dem else []
        geoids = (*GEOID_NAMES, "geoid.tif", self._settings.geoid and self._settings.geoid.name)
        return [path for path in walk_files(dem, lambda _: None) if is_geotiff(path.name) and path.name not in geoids]

    def _open_geoid(self) -> HeightFile | None:
        if given := self._settings.geoid:
            if not given.is_file():
                raise NotReady(f"there is no geoid file at {given}")
            return HeightFile(given)
        if self._cache:
            return HeightFile(self._cache.geoid())
        folders = [self._settings.dem or "", *os.environ.get("PROJ_DATA", "").split(os.pathsep), *PROJ_FOLDERS]
        for path in (Path(folder, name) for name in GEOID_NAMES for folder in folders if folder):
            if path.is_file():
                return HeightFile(path)
        if self._others and not self._tiles and all(file.is_ellipsoidal for file in self._others):
            return None
        raise NotReady(
            f"without a geoid the map would be shifted by tens of metres: give {self._settings.geoid_url} "
            f"(--geoid; geoid in the terrain settings), install the system package proj-data, {HOW_TO_FETCH}"
        )


def _squares(longitude: Doubles, latitude: Doubles) -> list[Square]:
    return [(int(each.real), int(each.imag)) for each in np.unique(np.floor(longitude) + 1j * np.floor(latitude))]
