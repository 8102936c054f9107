"""The map's pixels: a north-up UTM grid, and the sparse nodes on which smooth things are worked out."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from affine import Affine
from numpy.typing import ArrayLike, NDArray
from pyproj import Transformer

from echowatch.ingest.sar.settings import Box
from echowatch.ingest.sar.xml_values import Doubles

PIXEL_M = 10
# Edges lie on multiples of this many pixels, so that the maps of different passes share their coarser cells too.
CELL = 4
NODE_STEP = 16
LON_LAT = "EPSG:4326"


@cache
def transformer(source: str, target: str) -> Transformer:
    """Return a cached coordinate transformation, with longitude or easting first."""
    return Transformer.from_crs(source, target, always_xy=True)


def utm_at(longitude: float, latitude: float) -> str:
    """Return the EPSG code of the UTM zone at this position."""
    return f"EPSG:{(32601 if latitude >= 0 else 32701) + int((longitude + 180) // 6) % 60}"


def outline(box: Box) -> Doubles:
    """Return longitudes and latitudes all round a box. Its corners are not enough, since its sides bend on a map."""
    west, south, east, north = box
    along = np.linspace(0, 4, 128, endpoint=False)
    corners = ((west, east, east, west, west), (south, south, north, north, south))
    return np.array([np.interp(along, range(5), values) for values in corners])


def near_longitude(points: ArrayLike, longitude: float) -> Doubles:
    """Return rows of longitude and latitude, moved by whole turns to lie near this longitude with no jump at 180."""
    moved = np.array(points, float)
    first = longitude + (moved[0, 0] - longitude + 180) % 360 - 180
    moved[:, 0] = first + (moved[:, 0] - moved[0, 0] + 180) % 360 - 180
    return moved


def centre_of(points: ArrayLike) -> tuple[float, float]:
    """Return the mean longitude and latitude of rows of them."""
    longitude, latitude = near_longitude(points, 0).mean(axis=0).tolist()
    return (longitude + 180) % 360 - 180, latitude


class Grid(NamedTuple):
    """A north-up rectangle of 10 m pixels in a map projection."""

    crs: str
    rows: range
    """Counted southwards from the projection's origin, in pixels."""
    columns: range

    @classmethod
    def around(cls, crs: str, longitudes: ArrayLike, latitudes: ArrayLike) -> "Grid":
        """Return the smallest grid of whole cells that holds these points."""
        east, north = transformer(LON_LAT, crs).transform(np.asarray(longitudes), np.asarray(latitudes))
        rows, columns = (
            range(int(np.floor(pixels.min())), int(np.ceil(pixels.max())))
            for pixels in (-north / PIXEL_M, east / PIXEL_M)
        )
        return cls(crs, rows, columns).snapped()

    @property
    def shape(self) -> tuple[int, int]:
        """Return the numbers of rows and columns."""
        return len(self.rows), len(self.columns)

    @property
    def transform(self) -> Affine:
        """Return the transform from column and row to map coordinates."""
        return Affine(PIXEL_M, 0, self.columns.start * PIXEL_M, 0, -PIXEL_M, -self.rows.start * PIXEL_M)

    def snapped(self, step: int = CELL) -> "Grid":
        """Extend the grid until its edges lie on multiples of `step` pixels."""
        return Grid(self.crs, *(range(a.start // step * step, -(-a.stop // step) * step) for a in self[1:]))

    def grown(self, pixels: int) -> "Grid":
        """Extend the grid by this many pixels on every side."""
        return Grid(self.crs, *(range(axis.start - pixels, axis.stop + pixels) for axis in self[1:]))

    def shared_with(self, other: "Grid") -> "Grid | None":
        """Return the overlap of two grids, or None if there is none."""
        pairs = zip(self[1:], other[1:], strict=True)
        rows, columns = (range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
        return Grid(self.crs, rows, columns) if rows and columns and self.crs == other.crs else None

    def joined_with(self, other: "Grid") -> "Grid":
        """Return the smallest grid that holds both."""
        pairs = zip(self[1:], other[1:], strict=True)
        return Grid(self.crs, *(range(min(a.start, b.start), max(a.stop, b.stop)) for a, b in pairs))

    def within(self, whole: "Grid", step: int = 1) -> tuple[slice, ...]:
        """Return the slices that select this grid from an array of every `step`th pixel of `whole`."""
        pairs = zip(self[1:], whole[1:], strict=True)
        return tuple(slice((a.start - b.start) // step, (a.stop - b.start) // step) for a, b in pairs)

    def part(self, rows: range, columns: range) -> "Grid":
        """Return the grid at these offsets from the corner. It may reach outside this one."""
        pairs = zip(self[1:], (rows, columns), strict=True)
        return Grid(self.crs, *(range(own.start + axis.start, own.start + axis.stop) for own, axis in pairs))

    def blocks(self, size: int) -> Iterator["Grid"]:
        """Cut the grid into squares of up to `size` pixels a side, row by row."""
        for top in range(0, len(self.rows), size):
            for left in range(0, len(self.columns), size):
                yield Grid(self.crs, self.rows[top : top + size], self.columns[left : left + size])

    def pixels_at(self, longitudes: Doubles, latitudes: Doubles) -> Doubles:
        """Return the column and row of each position. Both are whole at a pixel's centre."""
        return np.transpose(~self.transform @ transformer(LON_LAT, self.crs).transform(longitudes, latitudes)) - 0.5

    def nodes(self) -> tuple[Doubles, Doubles]:
        """Return the longitudes and latitudes of nodes NODE_STEP pixels apart, which cover the grid with a margin."""
        rows, columns = (
            np.arange(axis.start // NODE_STEP - 1, -(-axis.stop // NODE_STEP) + 1) * NODE_STEP + NODE_STEP / 2
            for axis in self[1:]
        )
        return transformer(self.crs, LON_LAT).transform(*np.meshgrid(columns * PIXEL_M, -rows * PIXEL_M))

    def spread(self, at_nodes: Doubles) -> NDArray[np.float32]:
        """Interpolate values from the nodes to every pixel, bilinearly."""
        enlarged = cv2.resize(at_nodes.astype(np.float32), None, fx=NODE_STEP, fy=NODE_STEP)
        top, left = (NODE_STEP + axis.start % NODE_STEP for axis in self[1:])
        return enlarged[top : top + len(self.rows), left : left + len(self.columns)]
