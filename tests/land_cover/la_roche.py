"""The real scene of La Roche, whose wooded valleys have steep slopes that face every way."""

import tempfile
from pathlib import Path

import numpy as np

from echowatch.core.land_classes import FOREST
from echowatch.detectors.land_cover.levels import to_levels
from echowatch.detectors.land_cover.tiling import classify_whole
from echowatch.ingest.sar.grid import PIXEL_M, Grid, outline
from echowatch.ingest.sar.settings import Box, Processing, TerrainSettings
from echowatch.ingest.sar.terrain import Terrain
from tests.land_cover import scenes

GRID = Grid.around("EPSG:32631", *outline(Box(5.487, 50.122, 5.661, 50.241)))
# From the radar, clockwise from the grid's north.
LOOK = np.radians(78)


def product(sentinel1):
    return next(sentinel1.glob("derived_radar_geometry/*_20200729T*"))


def terrain(sentinel1, folder):
    """The simulated geoid is within 0.2 m of the real one here."""
    return TerrainSettings(dem=sentinel1 / "openeo_belgium", geoid=scenes.terrain(Path(folder)).geoid)


def backscatter(sentinel1, grid, flattened):
    with tempfile.TemporaryDirectory() as folder:
        return scenes.backscatter(product(sentinel1), grid, terrain(sentinel1, folder), Processing(True, flattened))


def steep_slopes(sentinel1, engine, flattened):
    """The share of forest, and the median VH, of the slopes over 20 degrees that face toward the radar and away."""
    with tempfile.TemporaryDirectory() as folder:
        south, east = np.gradient(Terrain(terrain(sentinel1, folder)).heights(GRID, *GRID.nodes()), PIXEL_M)
    vv, vh = backscatter(sentinel1, GRID, flattened)
    classes = classify_whole(to_levels(np.nan_to_num(vv), np.nan_to_num(vh), np.isfinite(vv)), engine)
    is_steep = (np.hypot(south, east) > np.tan(np.radians(20))) & np.isfinite(vv)
    rise = east * np.sin(LOOK) - south * np.cos(LOOK)
    kinds = is_steep & (rise > 0), is_steep & (rise < 0)
    return [np.mean(classes[each] == FOREST) for each in kinds], [10 * np.log10(np.median(vh[each])) for each in kinds]
