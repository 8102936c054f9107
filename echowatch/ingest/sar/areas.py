"""The areas that an input is mapped for."""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.features import geometry_mask

from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, near_longitude, outline, transformer, utm_at
from echowatch.ingest.sar.inputs import SarInput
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

    def grid(self, source: SarInput) -> Grid:
        """Return the map grid that covers the area."""
        if self.box:
            return Grid.around(self.crs, *outline(self.box))
        grid = source.whole_grid(self.crs)
        if max(grid.shape) > MAX_MAP_SIDE:
            raise BadInput(f"it spans more than {MAX_MAP_SIDE * PIXEL_M // 1000} km: give an area to map")
        return grid

    def mask(self, grid: Grid) -> NDArray[np.bool_]:
        """Return which pixels of the grid lie in the area."""
        if not self.box:
            return np.ones(grid.shape, bool)
        ring = np.transpose(transformer(LON_LAT, self.crs).transform(*outline(self.box))).tolist()
        polygon = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
        return geometry_mask([polygon], grid.shape, grid.transform, invert=True)


def areas_for(source: SarInput, boxes: Mapping[str, Box], code: str | None) -> list[Area]:
    """Return the areas that an input touches, or the whole scene if no boxes are configured.

    If it touches no box, return the first one, so that the reason can be recorded for a site.
    """
    if not boxes:
        return [_whole_scene(source, code)]
    areas = [
        Area(name, utm_at((box.west + box.east) / 2, (box.south + box.north) / 2), box, _touches(source, box))
        for name, box in boxes.items()
    ]
    return [area for area in areas if area.in_view] or areas[:1]


def _whole_scene(source: SarInput, code: str | None) -> Area:
    """Name a whole scene by its orbit and a whole degree, since slices fall alike on every pass."""
    (longitude, latitude), orbit = source.whole_degree, source.metadata.relative_orbit
    longitude = (longitude + 180) % 360 - 180
    place = f"{'NS'[latitude < 0]}{abs(latitude):02}{'EW'[longitude < 0]}{abs(longitude):03}"
    return Area(code or (f"R{orbit:03}-{place}" if orbit else place), utm_at(longitude, latitude))


def _touches(source: SarInput, box: Box) -> bool:
    west, south = np.subtract(box[:2], FOOTPRINT_SLACK_DEGREES)
    east, north = np.add(box[2:], FOOTPRINT_SLACK_DEGREES)
    corners = np.array([(west, south), (east, south), (east, north), (west, north)], np.float32)
    footprint = cv2.convexHull(near_longitude(source.footprint, box.west).astype(np.float32))
    return cv2.intersectConvexConvex(footprint, corners)[0] > 0
