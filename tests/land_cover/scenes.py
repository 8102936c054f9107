"""Small simulated products, and terrain for them."""

from datetime import UTC, datetime
from functools import cache

import numpy as np

from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import Box, MapSettings, TerrainSettings
from echowatch.simulate.sar.feed import BOX, REPEAT_S, SWATH, valley
from echowatch.simulate.sar.product import GEOID_M, GROUND_M, Acquisition, digital_numbers, tiff

FIRST = datetime(2025, 5, 3, 16, 30, tzinfo=UTC).timestamp()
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
