"""Rasters of heights, a DEM's or a geoid's, read only where they are needed."""

import threading
import warnings
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from echowatch.errors import NotReady
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.xml_values import Doubles

# The lowest shore and the highest peak, with room. Anything else is a void that the file does not declare.
PLAUSIBLE_M = (-600, 9500)
MAX_WINDOW_SIDE = 2048

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


class HeightFile:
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
        """The height at each pixel of a block that has these nodes: NaN where the file has none."""
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *map(block.spread, found[1:]))

    def at(self, longitude: Doubles, latitude: Doubles) -> NDArray[np.float32] | None:
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *(axis.astype(np.float32) for axis in found[1:]))

    def _open(self) -> rasterio.DatasetReader:
        # Other formats can point at further files, or at servers.
        return rasterio.open(self.path.absolute(), driver="GTX" if self.path.suffix.lower() == ".gtx" else "GTiff")

    @cached_property
    def _kept_open(self) -> rasterio.DatasetReader:
        """So that GDAL unpacks each of its blocks once. It closes when this object goes."""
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
