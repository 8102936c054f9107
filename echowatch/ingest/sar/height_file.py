"""One raster of heights, in any projection and vertical datum."""

import threading
from functools import cached_property
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import rasterio
from pyproj import CRS
from pyproj.exceptions import ProjError
from rasterio.errors import RasterioError

from echowatch.errors import NotReady
from echowatch.ingest.sar.georeference import Georeference
from echowatch.ingest.sar.radiometry import Singles
from echowatch.ingest.sar.xml_values import Doubles

# The lowest shore and the highest peak, with room. Anything else is a void that the file does not declare.
PLAUSIBLE_M = (-600, 9500)
FOOT_M, FEET = 0.3048, ("ft", "foot", "feet", "ftus", "us survey foot")


class Lattice(Protocol):
    """Points at which heights are wanted, with sparse nodes among them."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns of points."""

    def spread(self, at_nodes: Doubles) -> Singles:
        """Interpolate values from the nodes to every point."""


class HeightFile:
    """A raster of heights, from a DEM or a geoid, that is read only where it is needed."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        try:
            # Without this option, GDAL leaves out the vertical datum of older GeoTIFFs.
            with rasterio.Env(GTIFF_REPORT_COMPD_CS=True), self._open() as raster:
                if not raster.crs:
                    raise NotReady(f"{path} has no coordinate system, so it cannot give heights")
                self._georeference = Georeference(raster)
                self.is_ellipsoidal, unit_m = _vertical(self._georeference.crs, raster.units[0])
                self._scale, self._offset = raster.scales[0] * unit_m, raster.offsets[0] * unit_m
        except (RasterioError, ProjError) as error:
            raise NotReady(f"{path} is not a readable GeoTIFF or GTX raster: {error}") from error

    def over(self, points: Lattice, longitude: Doubles, latitude: Doubles) -> Singles | None:
        """Return the height at each point, with NaN at gaps, or None outside the file."""
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *map(points.spread, found[1:]))

    def at(self, longitude: Doubles, latitude: Doubles) -> Singles | None:
        """Return the height at each of these positions: NaN at gaps, or None outside the file."""
        found = self._read_around(longitude, latitude)
        return found and _sample(found[0], *(axis.astype(np.float32) for axis in found[1:]))

    def covers(self, points: Lattice, longitude: Doubles, latitude: Doubles) -> Singles | None:
        """Return 0 at the points that lie in the file, with or without a height, and NaN at the others."""
        near = self._georeference.around(longitude, latitude)
        return near and _sample(np.zeros(near.shape, np.float32), points.spread(near.columns), points.spread(near.rows))

    def _open(self) -> rasterio.DatasetReader:
        # Other formats can point at further files, or at servers.
        return rasterio.open(self.path.absolute(), driver="GTX" if self.path.suffix.lower() == ".gtx" else "GTiff")

    @cached_property
    def _kept_open(self) -> rasterio.DatasetReader:
        """Keep the raster open while this object lives, so that GDAL unpacks each block once."""
        return self._open()

    def _read_around(self, longitude: Doubles, latitude: Doubles) -> tuple[Singles, Doubles, Doubles] | None:
        """The values around these points, and the points' columns and rows among them."""
        if not (near := self._georeference.around(longitude, latitude)):
            return None
        try:
            with self._lock:
                raster = self._kept_open
                stored, nodata = raster.read(1, window=near.window, out_shape=near.shape), raster.nodata
        except RasterioError as error:
            raise NotReady(f"{self.path} is damaged: {error.__cause__ or error}") from error
        values = (stored * self._scale + self._offset).astype(np.float32)
        values[(stored == nodata) | (values < PLAUSIBLE_M[0]) | (values > PLAUSIBLE_M[1])] = np.nan
        return values, near.columns, near.rows


def _vertical(crs: CRS, band_unit: str | None) -> tuple[bool, float]:
    """Return whether heights are above the ellipsoid, and the metres upwards in their unit.

    Every other vertical datum is within a few metres of the geoid, and so is taken for it, as is none at all.
    """
    if len(crs.axis_info) < 3:
        return False, FOOT_M if (band_unit or "").lower() in FEET else 1
    axis = crs.axis_info[2]
    is_ellipsoidal = not crs.is_vertical or "ellipsoid" in f"{crs.name} {axis.name}".lower()
    return is_ellipsoidal, axis.unit_conversion_factor * (-1 if axis.direction == "down" else 1)


def _sample(values: Singles, columns: Singles, rows: Singles) -> Singles:
    heights = cv2.remap(values, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    for axis, size in zip((rows, columns), values.shape, strict=True):
        low, high = cv2.minMaxLoc(axis)[:2]
        # The slack closes the gap that rounding would leave between two tiles.
        if low < -0.51 or high > size - 0.49:
            heights[(axis < -0.51) | (axis > size - 0.49)] = np.nan
    return heights
