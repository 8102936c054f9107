"""The areas that a product is mapped for."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.features import geometry_mask

from echowatch.errors import BadInput
from echowatch.ingest.sar.geocoding import RELIEF_SHIFT_M
from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, outline, transformer, utm_at
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import Scene
from echowatch.ingest.sar.settings import Box

# 700 km. The longest slice that is read spans 600.
MAX_MAP_SIDE = 70_000
# The manifest's footprint has straight sides, which on the ground are bent by up to a few kilometres.
FOOTPRINT_SLACK_DEGREES = 0.1


class Area(NamedTuple):
    """A place to map: a configured box, or a whole scene."""

    code: str
    crs: str
    box: Box | None = None
    """None means the whole scene."""
    in_view: bool = True

    def grid(self, scene: Scene) -> Grid:
        """Return the map grid that covers the area."""
        if self.box:
            return Grid.around(self.crs, *outline(self.box))
        points = scene.geometry.tie_points
        grid = Grid.around(self.crs, points["longitude"], points["latitude"]).grown(RELIEF_SHIFT_M // PIXEL_M)
        if max(grid.shape) > MAX_MAP_SIDE:
            raise BadInput(f"its geolocation grid spans more than {MAX_MAP_SIDE * PIXEL_M // 1000} km")
        return grid

    def mask(self, grid: Grid) -> NDArray[np.bool_]:
        """Return which pixels of the grid lie in the area."""
        if not self.box:
            return np.ones(grid.shape, bool)
        ring = np.transpose(transformer(LON_LAT, self.crs).transform(*outline(self.box))).tolist()
        polygon = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        return geometry_mask([polygon], grid.shape, grid.transform, invert=True)


def areas_for(product: Product, boxes: Mapping[str, Box], code: str | None) -> list[Area]:
    """Return the areas that a product touches, or the whole scene if no boxes are configured.

    If it touches no box, return the first one, so that the reason can be recorded for a site.
    """
    if not boxes:
        return [_whole_scene(product, code)]
    areas = [
        Area(name, utm_at((box.west + box.east) / 2, (box.south + box.north) / 2), box, _touches(product, box))
        for name, box in boxes.items()
    ]
    return [area for area in areas if area.in_view] or areas[:1]


def _whole_scene(product: Product, code: str | None) -> Area:
    """Name a whole scene by its orbit and nearest whole degree, since slices fall alike on every pass."""
    longitude, latitude = _corners_near(product, product.corners[0][0]).mean(axis=0).round().astype(int).tolist()
    longitude = (longitude + 180) % 360 - 180
    place = f"{'NS'[latitude < 0]}{abs(latitude):02}{'EW'[longitude < 0]}{abs(longitude):03}"
    return Area(code or f"R{product.relative_orbit:03}-{place}", utm_at(longitude, latitude))


def _touches(product: Product, box: Box) -> bool:
    west, south = np.subtract(box[:2], FOOTPRINT_SLACK_DEGREES)
    east, north = np.add(box[2:], FOOTPRINT_SLACK_DEGREES)
    corners = np.array([(west, south), (east, south), (east, north), (west, north)], np.float32)
    return cv2.intersectConvexConvex(cv2.convexHull(_corners_near(product, box.west)), corners)[0] > 0


def _corners_near(product: Product, longitude: float) -> NDArray[np.float32]:
    """Return the footprint's corners near this longitude, with no jump at 180 degrees."""
    corners = np.array(product.corners, np.float32)
    first = longitude + (corners[0, 0] - longitude + 180) % 360 - 180
    corners[:, 0] = first + (corners[:, 0] - corners[0, 0] + 180) % 360 - 180
    return corners
