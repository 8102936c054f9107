"""The few real labelled samples that the starter model learns from and is scored on."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray

from echowatch.core.land_classes import AGRICULTURE, FOREST, URBAN, WATER, WETLAND
from echowatch.detectors.land_cover.levels import Levels, to_levels
from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.settings import MapSettings, TerrainSettings
from echowatch.ingest.sar.speckle import lee_filter
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.batches import as_bits
from echowatch.training.land_cover.corine import five_classes, open_corine
from echowatch.training.land_cover.tiles import corrected_product

ZEEBRUGGE, LA_ROCHE = "20200606", "20200729"
BLOCK, FOLDS = 256, 3
# Grass and scrub are pasture or semi-natural, by a use that no label here tells.
TERRAMESH = {1: [WATER], 2: [FOREST], 3: [WETLAND], 4: [AGRICULTURE], 5: [URBAN, AGRICULTURE], 9: [AGRICULTURE, FOREST]}
DFC2020 = {1: [FOREST], 2: [FOREST], 9: [FOREST], 10: [WATER]}
SEN12MS = {4: [FOREST], 5: [FOREST], 8: [FOREST]}


class Crop(NamedTuple):
    levels: Levels
    grid: Grid

    def folds(self) -> NDArray[np.int64]:
        """Blocks of 2.56 km on the UTM lattice, dealt out along diagonals."""
        return np.add.outer(np.array(self.grid.rows) // BLOCK, np.array(self.grid.columns) // BLOCK) % FOLDS


def belgian_crop(data: Path, day: str) -> Crop:
    if not (path := next(data.glob(f"derived_radar_geometry/*_{day}T*.SAFE"), None)):
        raise BadInput(f"{data} has no product of {day} in derived_radar_geometry/")
    with corrected_product(path, MapSettings({}, TerrainSettings(dem=data / "openeo_belgium")), True) as (_, _, mosaic):
        assert mosaic.extent
        return Crop(mosaic.read(mosaic.extent), mosaic.extent)


def corine_labels(data: Path, crop: Crop) -> Levels:
    with open_corine(data / "corine_flanders/CLC2018_V2020_20u1_flanders.tif") as labels_on:
        return labels_on(crop.grid) * (crop.levels[0] > 0)


def bigearthnet(data: Path) -> Iterator[tuple[Path, list[int]]]:
    """Each patch, with the classes that it holds."""
    for listing in sorted(data.glob("bigearthnet_v*/labels.json")):
        for name, labels in sorted(json.loads(listing.read_bytes()).items()):
            yield listing.with_name(f"{name}.tif"), labels["corine_level1"]


def patch_levels(path: Path) -> Levels:
    vv, vh = (lee_filter(10 ** (plane.astype(np.float32) / 10)) for plane in _bands(path))
    return to_levels(vv, vh)


def mixed_patches(data: Path) -> list[Sample]:
    """BigEarthNet's patches of more than one class. Those of a single class are kept for scoring."""
    samples = []
    for path, classes in bigearthnet(data):
        if len(classes) > 1:
            pixel_map = next(path.parent.glob(f"*{path.stem[-11:]}_reference_map.tif"), None)
            everywhere = np.full(_bands(path).shape[1:], _bits(classes), np.uint8)
            samples.append(_sample(path, as_bits(five_classes(_bands(pixel_map)[0])) if pixel_map else everywhere))
    return samples


def other_patches(data: Path) -> list[Sample]:
    sets = (("terramesh/S1RTC/*", "S1RTC", "LULC", TERRAMESH), ("dfc2020/*_s1_*", "_s1_", "_dfc_", DFC2020))
    samples = [
        _sample(path, _translated(_bands(data / str(path.relative_to(data)).replace(radar, labels))[0], legend))
        for pattern, radar, labels, legend in (*sets, ("sen12ms/*_s1_*", "_s1_", "_lc_", SEN12MS))
        for path in sorted(data.glob(pattern))
    ]
    return [sample for sample in samples if sample.arrays["possible"].any()]


def _bands(path: Path) -> NDArray[np.float64]:
    with rasterio.open(path) as raster:
        return raster.read()


def _bits(classes: Sequence[int]) -> int:
    return sum(1 << (code - 1) for code in classes)


def _translated(codes: NDArray[np.float64], legend: Mapping[int, Sequence[int]]) -> Levels:
    return np.select([codes == code for code in legend], [_bits(each) for each in legend.values()]).astype(np.uint8)


def _sample(path: Path, possible: Levels) -> Sample:
    return Sample(path.stem, path.stem, {"input": patch_levels(path), "possible": possible})
