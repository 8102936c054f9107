"""Where positions on the Earth lie among the pixels of a raster in any projection."""

from typing import NamedTuple

import numpy as np
import rasterio
from pyproj import CRS, Geod
from rasterio.windows import Window

from echowatch.ingest.sar.grid import LON_LAT, transformer
from echowatch.ingest.sar.xml_values import Doubles

MAX_WINDOW_SIDE = 3072


class Neighbourhood(NamedTuple):
    """The part of a raster that lies around some positions."""

    window: Window
    shape: tuple[int, int]
    """The rows and columns in which to read it."""
    columns: Doubles
    """Of each position, in what is read. They are whole at a pixel's centre."""
    rows: Doubles


class Georeference:
    """Converts between a raster's pixels and longitude and latitude."""

    def __init__(self, raster: rasterio.DatasetReader) -> None:
        self.crs = CRS.from_wkt(raster.crs.to_wkt(version="WKT2_2019"))
        self._plane, self._transform, self._shape = self.crs.to_2d().to_wkt(), raster.transform, raster.shape
        self._middle = (raster.bounds.left + raster.bounds.right) / 2 if self.crs.is_geographic else None

    def positions(self, columns: Doubles, rows: Doubles) -> tuple[Doubles, Doubles]:
        """Return the longitudes and latitudes of columns and rows, which are whole at a pixel's corner."""
        return transformer(self._plane, LON_LAT).transform(*self._transform @ (columns, rows))

    def around(self, longitude: Doubles, latitude: Doubles, halo: int = 1, step: int = 1) -> Neighbourhood | None:
        """Return the part around these positions, or None if they are outside the raster.

        Every `step`th pixel of it is to be read, or fewer if it would have more than MAX_WINDOW_SIDE on a side.
        """
        columns, rows = self._pixels(longitude, latitude)
        if not (np.isfinite(columns).all() and np.isfinite(rows).all()):
            return None
        step = max(step, int(max(np.ptp(columns), np.ptp(rows))) // MAX_WINDOW_SIDE + 1)
        (top, bottom), (left, right) = (
            (max(int(axis.min()) // step - halo, 0) * step, min((int(axis.max()) // step + halo + 1) * step, size))
            for axis, size in zip((rows, columns), self._shape, strict=True)
        )
        if (height := bottom - top) <= 0 or (width := right - left) <= 0:
            return None
        shape = -(-height // step), -(-width // step)
        columns, rows = (columns - left) * shape[1] / width - 0.5, (rows - top) * shape[0] / height - 0.5
        return Neighbourhood(Window(left, top, width, height), shape, columns, rows)

    def pixel_m(self) -> tuple[float, float]:
        """Return the shorter and the longer side of the middle pixel, in metres."""
        row, column = np.divide(self._shape, 2)
        corner = self.positions(column + np.array([1, 0, 0]), row + np.array([0, 0, 1]))
        short, long = sorted(Geod(ellps="WGS84").line_lengths(*corner))
        return float(short), float(long)

    def _pixels(self, longitude: Doubles, latitude: Doubles) -> tuple[Doubles, Doubles]:
        x, y = transformer(LON_LAT, self._plane).transform(longitude, latitude)
        if self._middle is not None:
            turned = (x - self._middle + 180) % 360 - 180
            # A regional file needs smooth positions across 180 degrees, and a global one positions within itself.
            is_global = self._shape[1] * abs(self._transform.a) > 359
            x = self._middle + (turned if is_global else turned.flat[0] + (x - x.flat[0] + 180) % 360 - 180)
        return ~self._transform @ (x, y)
