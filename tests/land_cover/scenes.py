"""Small simulated products, and terrain for them."""

from datetime import UTC, datetime
from functools import cache

import numpy as np

from echowatch.ingest.reading import Site
from echowatch.ingest.sar.inputs import open_input
from echowatch.ingest.sar.settings import Box, MapSettings, Processing, TerrainSettings
from echowatch.simulate.sar.feed import BOX, REPEAT_S, SWATH, valley
from echowatch.simulate.sar.product import GEOID_M, GROUND_M, Acquisition, digital_numbers, tiff

FIRST = datetime(2025, 5, 3, 16, 30, tzinfo=UTC).timestamp()
UNFILTERED = Processing(speckle_filter=False)
landscape = cache(valley)


def acquisition(index=0, **options):
    return Acquisition(**{"swath": SWATH, "start": FIRST + index * REPEAT_S} | options)


def numbers(index=0, changed=False, shift_db=0):
    return digital_numbers(np.random.default_rng(index), landscape(changed, changed).decibels + shift_db)


def zipped(index=0, changed=False, shift_db=0, **options):
    """By name."""
    scene = acquisition(index, **options)
    return {f"{scene.name}.zip": scene.zipped(numbers(index, changed, shift_db))}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / name


def terrain(folder):
    dem = write(folder, {"dem/flat.tif": tiff(np.full((30, 30), GROUND_M, np.float32), (15, 58, 16, 59))})
    geoid = write(folder, {"geoid.tif": tiff(np.full((18, 36), GEOID_M, np.float32), (-180, -90, 180, 90))})
    return TerrainSettings(dem=dem.parent, geoid=geoid)


def valley_site(folder):
    return Site(input=MapSettings({"VALLEY": Box(*BOX)}, terrain(folder)))


def backscatter(path, grid, terrain=None, processing=UNFILTERED):
    """VV and VH on a grid, with NaN where they are not valid."""
    planes = np.full((2, *grid.shape), np.nan, np.float32)
    with open_input(path, terrain or TerrainSettings(), processing) as source:
        for block in source.blocks(grid):
            if found := source.backscatter(block, grid):
                planes[:, *block.within(grid)] = np.where(
                    True if found.valid is None else found.valid, found[:2], np.nan
                )
    return planes
