"""Land-cover samples: tiles of Sentinel-1 scenes, labelled from a CORINE raster as in the paper."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT

from echowatch.core.host import CPU_COUNT
from echowatch.detectors.land_cover.levels import TILE
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.sar.areas import Area, areas_for
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import open_scene
from echowatch.ingest.sar.settings import MapSettings
from echowatch.ingest.sar.terrain import Terrain
from echowatch.training.datasets.build import DatasetRequest, SampleSource
from echowatch.training.datasets.store import Sample

LICENCE = "Contains modified Copernicus Sentinel data; CORINE Land Cover is the European Environment Agency's"
# Where each first-level class begins among the 44 grid codes, and where the last ends.
GRID_CODE_EDGES = (1, 12, 23, 35, 40, 45)
# The codes are listed so that 255, a common no-data value, is not read as farmland.
THREE_DIGIT_CODES = [
    100 * first + 10 * second + third for first in range(1, 6) for second in range(1, 5) for third in range(1, 6)
]

ClassLabels = NDArray[np.uint8]
MIN_LABELLED_SHARE = 0.25
# Tiles are split by squares of this side, so that every pass over a place falls in the same split.
AREA_DEGREES = 0.1


def read_samples(request: DatasetRequest) -> SampleSource:
    """Return labelled tiles from the requested scenes and CORINE raster."""
    if not (corine := request.options.get("labels")):
        raise ConfigError("land-cover tiles need --labels, a CORINE raster")
    with open_corine(corine):  # report a bad raster once, and not for every scene
        about = {"what": "Tiles of Sentinel-1 GRD scenes", "labels": f"CORINE, from {corine.name}", "licence": LICENCE}
    return SampleSource(_samples(request, corine), about)


def _samples(request: DatasetRequest, corine: Path) -> Iterator[Sample]:
    for scene in request.find_inputs(request.sources):
        with request.leaving_out(scene.path):
            yield from scene_samples(scene.path, corine, request.site.input, "no-speckle-filter" not in request.options)


def five_classes(codes: NDArray[np.generic]) -> ClassLabels:
    """Convert CORINE grid codes or three-digit codes to the five classes. Any other value becomes no data."""
    whole = np.nan_to_num(codes).astype(int)
    is_three_digit = np.isin(whole, THREE_DIGIT_CODES)
    return np.where(is_three_digit, whole // 100, np.digitize(whole, GRID_CODE_EDGES) % len(GRID_CODE_EDGES)).astype(
        np.uint8
    )


@contextmanager
def open_corine(path: Path) -> Iterator[Callable[[Grid], ClassLabels]]:
    """Open a CORINE raster, and yield a function that returns its labels on any grid."""

    def labels_on(grid: Grid) -> ClassLabels:
        height, width = grid.shape
        with WarpedVRT(raster, crs=grid.crs, transform=grid.transform, height=height, width=width) as warped:
            return five_classes(warped.read(1))

    try:
        with rasterio.open(path.absolute(), driver="GTiff") as raster:
            if not raster.crs or raster.count != 1:
                raise BadInput(f"{path} is not a CORINE raster: it needs a coordinate system and one band of codes")
            yield labels_on
    except RasterioError as error:
        raise BadInput(f"{path} is not a readable GeoTIFF: {error}") from error


def scene_samples(scene: Path, corine: Path, settings: MapSettings, speckle_filter: bool = True) -> Iterator[Sample]:
    """Yield the labelled tiles of one scene. An error names the scene."""
    with (
        open_corine(corine) as labels_on,
        corrected_product(scene, settings, speckle_filter) as (product, area, mosaic),
    ):
        for tile in _tiles(mosaic.extent):
            if sample := _sample(product, area, tile, mosaic, labels_on, speckle_filter):
                yield sample


@contextmanager
def corrected_product(
    path: Path, settings: MapSettings, speckle_filter: bool
) -> Iterator[tuple[Product, Area, Mosaic]]:
    """Terrain-correct a product, and yield it with its area and mosaic."""
    try:
        product = Product(path)
        area = areas_for(product, settings.areas, None)[0]
        if reason := product.unsuitable() or (not area.in_view and "the scene does not cover the area"):
            raise BadInput(reason)
        with open_scene(product, settings.terrain.orbits) as scene, ThreadPoolExecutor(CPU_COUNT) as pool:
            terrain, grid = Terrain(settings.terrain), area.grid(scene)
            with corrected(scene, terrain, grid, speckle_filter, pool) as mosaic:
                yield product, area, mosaic
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def _tiles(extent: Grid | None) -> Sequence[Grid]:
    """Cut an extent into tiles on the projection's own grid, so that the tiles of different passes coincide."""
    return list(extent.snapped(TILE).blocks(TILE)) if extent else []


def _sample(
    product: Product,
    area: Area,
    tile: Grid,
    mosaic: Mosaic,
    labels_on: Callable[[Grid], ClassLabels],
    speckle_filter: bool,
) -> Sample | None:
    levels = mosaic.read(tile)
    if not levels.any():
        return None
    labels = labels_on(tile) * (levels[0] > 0) * area.mask(tile)
    if np.mean(labels > 0) < MIN_LABELLED_SHARE:
        return None
    middle = transformer(tile.crs, LON_LAT).transform(*tile.transform @ (TILE / 2, TILE / 2))
    longitude, latitude = (np.floor(degrees / AREA_DEGREES) * AREA_DEGREES for degrees in middle)
    west, north = tile.transform @ (0, 0)
    name = f"{product.name}_{tile.crs.removeprefix('EPSG:')}_{west:.0f}_{north:.0f}"
    arrays = {"input": levels, "labels": labels, "speckle_filter": np.array(speckle_filter)}
    return Sample(name, f"{latitude:.1f},{longitude:.1f}", arrays)
