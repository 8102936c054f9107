"""The work that Orfeo ToolBox and sarsen are compared on: a window of a product to flattened float32 backscatter.

python -m benchmarks.sigma0_window PRODUCT DEM GEOID OUT.tif [unflattened]
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from echowatch.workers.process import tune_process

tune_process()

import rasterio

from echowatch.core.host import CPU_COUNT
from echowatch.ingest.sar.geocoding import blocks_in_view, geocode
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import open_scene
from echowatch.ingest.sar.settings import TerrainSettings
from echowatch.ingest.sar.terrain import Terrain

SIDE = 4096
WINDOW = Grid("EPSG:32631", range(-553_000, -553_000 + SIDE), range(66_000, 66_000 + SIDE))
PROFILE = {"height": SIDE, "width": SIDE, "crs": WINDOW.crs, "transform": WINDOW.transform, "dtype": "float32"}


def main(product: Path, dem: Path, geoid: Path, out: Path, flattened: bool) -> None:
    terrain = Terrain(TerrainSettings(dem=dem, geoid=geoid))
    with (
        open_scene(Product(product)) as scene,
        ThreadPoolExecutor(CPU_COUNT) as pool,
        rasterio.open(out, "w", "GTiff", count=2, tiled=True, interleave="band", **PROFILE) as raster,
    ):
        blocks = blocks_in_view(scene, WINDOW)
        for block, found in zip(
            blocks, pool.map(lambda b: geocode(scene, terrain, b, WINDOW, True, flattened), blocks), strict=True
        ):
            for band, plane in enumerate(found[:2], 1):
                raster.write(plane, band, window=tuple((axis.start, axis.stop) for axis in block.within(WINDOW)))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:5]), flattened=not sys.argv[5:])
