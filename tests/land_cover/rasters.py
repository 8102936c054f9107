"""Small GeoTIFFs at one place in UTM: backscatter, maps and references."""

import numpy as np
import rasterio

from echowatch.detectors.land_cover.geotiff import MapWriter
from echowatch.ingest.sar.grid import Grid
from echowatch.simulate.sar.landscape import speckled
from echowatch.simulate.sar.product import tiff
from tests.land_cover import scenes

CRS, WEST, NORTH = "EPSG:32633", 520_000, 6_480_000


def placed(values, pixel_m=10, east_m=0, **options):
    height, width = values.shape[-2:]
    return tiff(
        values, (WEST + east_m, NORTH - height * pixel_m, WEST + east_m + width * pixel_m, NORTH), CRS, **options
    )


def radar(decibels, **options):
    return placed(np.float32(decibels), names=("VV", "VH"), nodata=np.nan, **options)


def valley_db(seed=0, changed=False):
    """The upper left of the demo's valley, where its reservoir fills."""
    power = 10 ** (scenes.landscape(changed, False).decibels[:, :320, :320] / 10) + 10**-2.8
    return 10 * np.log10(speckled(np.random.default_rng(seed), power))


def day_name(index):
    return f"S1A_{(np.datetime64('2025-05-03') + 12 * index).item():%Y%m%d}T163000.tif"


def write_map(path, codes, acquired=None, first_column=0, **tags):
    """The codes are a map's own values: 0 is unseen and 6 unclassified."""
    codes, left = np.uint8(codes), WEST // 10 + first_column
    grid = Grid(CRS, range(-NORTH // 10, -NORTH // 10 + len(codes)), range(left, left + codes.shape[1]))
    with MapWriter(grid, {"MODEL_SHA256": "0" * 64, **tags} | ({"ACQUIRED": acquired} if acquired else {})) as writer:
        writer.write(0, codes % 6, codes > 0)
        return scenes.write(path.parent, {path.name: writer.finish()})


def read(path):
    with rasterio.open(path) as raster:
        return raster.read().squeeze(), raster.tags()
