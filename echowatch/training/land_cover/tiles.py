"""The paper's dataset pipeline: scenes and a CORINE raster to aligned, labelled tiles."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from echowatch.core.host import CPU_COUNT
from echowatch.detectors.land_cover.levels import TILE
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.errors import BadInput
from echowatch.ingest.sar.areas import Area, areas_for
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.safe import Product
from echowatch.ingest.sar.scene import open_scene
from echowatch.ingest.sar.settings import MapSettings
from echowatch.ingest.sar.terrain import Terrain
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.corine import Labels, open_corine

MIN_LABELLED_SHARE = 0.25
# Tiles are split by squares of this side, so that every pass over a place falls in the same split.
AREA_DEGREES = 0.1


def scene_samples(scene: Path, corine: Path, survey: MapSettings, speckle_filter: bool = True) -> Iterator[Sample]:
    """Raises BadInput, naming the scene, if it cannot give any."""
    with open_corine(corine) as labels_on, corrected_product(scene, survey, speckle_filter) as (product, area, mosaic):
        for tile in _tiles(mosaic.extent):
            if sample := _sample(product, area, tile, mosaic, labels_on, speckle_filter):
                yield sample


@contextmanager
def corrected_product(path: Path, survey: MapSettings, speckle_filter: bool) -> Iterator[tuple[Product, Area, Mosaic]]:
    try:
        product = Product(path)
        area = areas_for(product, survey.areas, None)[0]
        if reason := product.unsuitable() or (not area.in_view and "the scene does not cover the area"):
            raise BadInput(reason)
        with open_scene(product, survey.terrain.orbits) as scene, ThreadPoolExecutor(CPU_COUNT) as pool:
            terrain, grid = Terrain(survey.terrain), area.grid(scene)
            with corrected(scene, terrain, grid, speckle_filter, pool) as mosaic:
                yield product, area, mosaic
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def _tiles(extent: Grid | None) -> Sequence[Grid]:
    """On the projection's own lattice, so that the tiles of different passes coincide."""
    return list(extent.snapped(TILE).blocks(TILE)) if extent else []


def _sample(
    product: Product, area: Area, tile: Grid, mosaic: Mosaic, labels_on: Callable[[Grid], Labels], speckle_filter: bool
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
