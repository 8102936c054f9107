"""Land-cover samples: tiles of Sentinel-1 scenes, labelled from a raster such as CORINE's, as in the paper."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.host import CPU_COUNT
from echowatch.detectors.land_cover.geotiff import CREDIT
from echowatch.detectors.land_cover.levels import TILE
from echowatch.detectors.land_cover.mosaic import Mosaic, corrected
from echowatch.errors import BadInput, ConfigError
from echowatch.ingest.sar.areas import Area, areas_for
from echowatch.ingest.sar.grid import LON_LAT, Grid, transformer
from echowatch.ingest.sar.inputs import SarInput, open_input
from echowatch.ingest.sar.settings import MapSettings, Processing
from echowatch.training.datasets.build import DatasetRequest, SampleSource
from echowatch.training.datasets.store import Sample
from echowatch.training.land_cover.reference import Reference, open_reference

CORINE_LICENCE = "CORINE Land Cover is the European Environment Agency's"
# A tile of a SAFE product also has this array: its input by the paper's chain.
UNFLATTENED = "unflattened"
MIN_LABELLED_SHARE = 0.25
# Tiles are split by squares of this side, so that every pass over a place falls in the same split.
AREA_DEGREES = 0.1


class Corrected(NamedTuple):
    """A scene on the map grid."""

    source: SarInput
    area: Area
    mosaic: Mosaic


def read_samples(request: DatasetRequest) -> SampleSource:
    """Return labelled tiles from the requested scenes and raster of labels."""
    if not (labels := request.options.get("labels")):
        raise ConfigError("land-cover tiles need --labels, a raster of classes such as CORINE's")
    # This reports a bad raster once, and not for every scene.
    with open_reference(labels, request.options.get("legend")) as reference:
        legend = reference.legend_name
    about = {
        "what": "Tiles of Sentinel-1 scenes",
        "labels": f"{labels.name}, by the legend {legend}",
        "licence": CREDIT,
    }
    if legend.lower() == "corine":
        about |= {"labels": f"CORINE, from {labels.name}", "licence": f"{CREDIT}; {CORINE_LICENCE}"}
    return SampleSource(_samples(request, labels, legend), about)


def _samples(request: DatasetRequest, labels: Path, legend: str) -> Iterator[Sample]:
    processing = Processing(speckle_filter="no-speckle-filter" not in request.options)
    for scene in request.find_inputs(request.sources):
        with request.leaving_out(scene.path), open_reference(labels, legend) as reference:
            yield from scene_samples(scene.path, reference, request.site.input, processing)


def scene_samples(path: Path, reference: Reference, settings: MapSettings, processing: Processing) -> Iterator[Sample]:
    """Yield the labelled tiles of one scene. An error names the scene."""
    with ExitStack() as stack:
        scene = stack.enter_context(corrected_product(path, settings, processing))
        mosaics = {"input": scene.mosaic}
        if scene.source.metadata.chain == "flattened":
            papers = processing._replace(terrain_flattening=False)
            mosaics[UNFLATTENED] = stack.enter_context(corrected_product(path, settings, papers)).mosaic
        for tile in _tiles(scene.mosaic.extent):
            inputs = {name: mosaic.read(tile) for name, mosaic in mosaics.items()}
            if not (seen := inputs["input"][0] > 0).any():
                continue
            labels = reference.labels_on(tile) * seen * scene.area.mask(tile)
            if np.mean(labels > 0) >= MIN_LABELLED_SHARE:
                arrays = {**inputs, "labels": labels, "speckle_filter": np.array(processing.speckle_filter)}
                yield Sample(*_name_and_group(scene.source.metadata.name, tile), arrays)


@contextmanager
def corrected_product(path: Path, settings: MapSettings, processing: Processing) -> Iterator[Corrected]:
    """Put a SAFE product or an analysis-ready GeoTIFF on the map grid."""
    try:
        with open_input(path, settings.terrain, processing) as source, ThreadPoolExecutor(CPU_COUNT) as pool:
            area = areas_for(source, settings.areas, None)[0]
            if reason := source.unsuitable or (not area.in_view and "the scene does not cover the area"):
                raise BadInput(reason)
            with corrected(source, area.grid(source), pool) as mosaic:
                yield Corrected(source, area, mosaic)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def _tiles(extent: Grid | None) -> Sequence[Grid]:
    """Cut an extent into tiles on the projection's own grid, so that the tiles of different passes coincide."""
    return list(extent.snapped(TILE).blocks(TILE)) if extent else []


def _name_and_group(product: str, tile: Grid) -> tuple[str, str]:
    middle = transformer(tile.crs, LON_LAT).transform(*tile.transform @ (TILE / 2, TILE / 2))
    longitude, latitude = (np.floor(degrees / AREA_DEGREES) * AREA_DEGREES for degrees in middle)
    west, north = tile.transform @ (0, 0)
    return f"{product}_{tile.crs.removeprefix('EPSG:')}_{west:.0f}_{north:.0f}", f"{latitude:.1f},{longitude:.1f}"
