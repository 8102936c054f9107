"""Where a simulated scene lies, and the orbit that it is seen from."""

from dataclasses import dataclass

import numpy as np

from echowatch.ingest.sar.geometry import earth_fixed
from echowatch.ingest.sar.grid import PIXEL_M, transformer
from echowatch.ingest.sar.xml_values import Doubles

ORBIT_RADIUS_M, EARTH_RADIUS_M, RADIANS_PER_S = 7_071_000, 6_371_000, 1.06e-3
# From the track to the swath, seen from the Earth's centre.
OFF_TRACK = np.radians(4.5)
HEADING = np.radians(-12)
LINE_S = PIXEL_M / (RADIANS_PER_S * EARTH_RADIUS_M)
GROUND_M, GEOID_M = 120.0, 47.0


@dataclass(frozen=True)
class Swath:
    """An image's place on the Earth, under a circular orbit."""

    longitude: float
    latitude: float
    shape: tuple[int, int]

    def satellite(self, seconds: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Return the satellite's unit vectors up, ahead and to the right, with xyz on the last axis."""
        middle = earth_fixed(np.array(self.longitude), np.array(self.latitude), np.array(0.0))
        middle /= np.linalg.norm(middle)
        east = np.cross((0, 0, 1), middle) / np.hypot(*middle[:2])
        ahead = np.cos(HEADING) * np.cross(middle, east) + np.sin(HEADING) * east
        up = np.cos(OFF_TRACK) * middle - np.sin(OFF_TRACK) * np.cross(ahead, middle)
        turn = (RADIANS_PER_S * (seconds - self.shape[0] / 2 * LINE_S))[..., None]
        return np.cos(turn) * up + np.sin(turn) * ahead, np.cos(turn) * ahead - np.sin(turn) * up, np.cross(ahead, up)

    def ground(self, line: Doubles, sample: Doubles) -> tuple[Doubles, Doubles, Doubles]:
        """Return the longitude, latitude and slant range of image positions."""
        up, _, right = self.satellite(line * LINE_S)
        angle = (OFF_TRACK + (sample - self.shape[1] / 2) * PIXEL_M / EARTH_RADIUS_M)[..., None]
        direction = np.cos(angle) * up + np.sin(angle) * right
        point = direction * EARTH_RADIUS_M
        for _ in range(3):
            longitude, latitude, height = transformer("EPSG:4978", "EPSG:4979").transform(*np.moveaxis(point, -1, 0))
            point = point + direction * np.asarray(GROUND_M + GEOID_M - height)[..., None]
        return longitude, latitude, np.linalg.norm(point - ORBIT_RADIUS_M * up, axis=-1)
