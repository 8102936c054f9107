"""A full-size product: La Roche's real annotation, with every pixel simulated, under simulated hills."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import rasterio
from affine import Affine

from echowatch.ingest.sar.dem_tiles import tile_name
from echowatch.simulate.sar.landscape import simulate_landscape
from echowatch.simulate.sar.product import digital_numbers

REPEAT = 2048
WEST, SOUTH, EAST, NORTH = 3, 48, 9, 52
# GLO-30's tiles at this latitude.
ROWS, COLUMNS = 3600, 2400


def make_scene(samples: Path, folder: Path) -> Path:
    """The images are uncompressed and in strips of one line, as ESA's are."""
    original = next(samples.glob("sentinel1/derived_radar_geometry/*_20200729T*"))
    product = shutil.copytree(original, folder / original.name, copy_function=shutil.copyfile)
    rng = np.random.default_rng(0)
    decibels = simulate_landscape(rng, (REPEAT, REPEAT)).decibels
    for path, pattern in zip(
        sorted(product.glob("measurement/*"), reverse=True), digital_numbers(rng, decibels), strict=True
    ):
        with rasterio.open(path) as sparse:
            (height, width), tags, (points, crs) = sparse.shape, sparse.tags(), sparse.gcps
        band = np.tile(pattern, (1, width // REPEAT + 1))[:, :width]
        layout = {"height": height, "width": width, "count": 1, "dtype": "uint16", "blockysize": 1}
        with rasterio.open(path, "w", "GTiff", gcps=points, crs=crs, **layout) as full:
            full.update_tags(**tags)
            for top in range(0, height, REPEAT):
                full.write(band[: height - top], 1, window=((top, min(top + REPEAT, height)), (0, width)))
    return product


def make_dem(folder: Path) -> Path:
    folder.mkdir()
    hills = np.random.default_rng(1).uniform(100, 500, (60, 40)).astype(np.float32)
    heights = cv2.resize(np.tile(hills, (3, 3)), (3 * COLUMNS, 3 * ROWS), interpolation=cv2.INTER_CUBIC)
    layout = {"height": ROWS, "width": COLUMNS, "count": 1, "dtype": "float32", "crs": "EPSG:4326"}
    packing = {
        "tiled": True,
        "blockxsize": 1024,
        "blockysize": 1024,
        "compress": "deflate",
        "predictor": 3,
        "zlevel": 1,
    }
    first = folder / "first.tif"
    with rasterio.open(first, "w", "GTiff", **layout, **packing) as tile:
        tile.write(heights[ROWS:-ROWS, COLUMNS:-COLUMNS], 1)
    for longitude in range(WEST, EAST):
        for latitude in range(SOUTH, NORTH):
            with rasterio.open(shutil.copy(first, folder / f"{tile_name(longitude, latitude)}.tif"), "r+") as tile:
                tile.transform = Affine(1 / COLUMNS, 0, longitude, 0, -1 / ROWS, latitude + 1)
    first.unlink()
    return folder
