"""The real patches that the shipped model learns from, each with the classes that its pixels may have."""

import csv
import json
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
from numpy.typing import NDArray
from rasterio.errors import NotGeoreferencedWarning

from echowatch.core.land_classes import AGRICULTURE, CLASSES, FOREST, URBAN, WATER, WETLAND
from echowatch.detectors.land_cover.levels import Levels, to_decibels, to_levels
from echowatch.ingest.sar.radiometry import lee_filter
from echowatch.training.datasets.store import Sample
from echowatch.training.land_cover.batches import as_bits, class_set
from echowatch.training.land_cover.reference import CORINE, LEGENDS, classes_of

# Each data set's codes, with their possible classes. Grass and scrub may be pasture or semi-natural land.
TERRAMESH = {1: [WATER], 2: [FOREST], 3: [WETLAND], 4: [AGRICULTURE], 5: [URBAN, AGRICULTURE], 9: [AGRICULTURE, FOREST]}
DFC2020 = {1: [FOREST], 2: [FOREST], 9: [FOREST], 10: [WATER]}
SEN12MS = {4: [FOREST], 5: [FOREST], 8: [FOREST]}
# For each set: its radar files, a word in their paths, that word in the paths of their labels, and the legend.
OTHER_SETS = (
    ("terramesh/S1RTC/*", "S1RTC", "LULC", TERRAMESH),
    ("dfc2020/*_s1_*", "_s1_", "_dfc_", DFC2020),
    ("sen12ms/*_s1_*", "_s1_", "_lc_", SEN12MS),
)
# The chips of Cloud to Street do not name their countries. These are from their coordinates.
COUNTRIES = {"awc00": "Bolivia", "jja10": "Paraguay", "pxs10": "India", "qxb32": "Sri-Lanka", "Mekong": "Cambodia"}
MODEL_LABELS = Path(__file__).with_name("model_labels.csv")

Plane = NDArray[Any]


def read_bands(*paths: Path) -> NDArray[np.float32]:
    """Read all the bands of some rasters, with NaN for no data."""
    bands = []
    for path in paths:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), rasterio.open(path) as raster:
            bands.append(raster.read(masked=True).astype(np.float32).filled(np.nan))
    return np.concatenate(bands)


def patch_levels(decibels: Plane, enlargement: int = 1) -> Levels:
    """Convert VV and VH to the network's input. Coarse pixels are enlarged to 10 m first, as the reader does."""
    known = np.isfinite(decibels).all(axis=0)
    planes = np.where(known, [*10 ** (decibels / 10), known], 0).astype(np.float32)
    vv, vh, share = (cv2.resize(plane, None, fx=enlargement, fy=enlargement) for plane in planes)
    valid = share > 0.999
    return to_levels(lee_filter(vv * valid, valid), lee_filter(vh * valid, valid), valid)


def filtered_sample(name: str, group: str, **arrays: Plane) -> Sample:
    """Make a sample of speckle-filtered input."""
    return Sample(name, group, {**arrays, "speckle_filter": np.array(True)})


def translated(codes: Plane, legend: Mapping[int, Sequence[int]]) -> Levels:
    """Convert a data set's codes to sets of classes."""
    return np.select([codes == code for code in legend], list(map(class_set, legend.values()))).astype(np.uint8)


def bigearthnet(data: Path) -> Iterator[tuple[Path, list[int]]]:
    """Yield each BigEarthNet patch with the classes that it holds."""
    for listing in sorted(data.glob("bigearthnet_v*/labels.json")):
        for name, labels in sorted(json.loads(listing.read_bytes()).items()):
            yield listing.with_name(f"{name}.tif"), labels["corine_level1"]


def mixed_patches(data: Path) -> Iterator[Sample]:
    """Yield BigEarthNet's patches with more than one class. Those with a single class are kept for scoring."""
    for path, classes in bigearthnet(data):
        if len(classes) > 1:
            levels = patch_levels(read_bands(path))
            pixel_map = next(path.parent.glob(f"*{path.stem[-11:]}_reference_map.tif"), None)
            everywhere = np.full_like(levels[0], class_set(classes))
            possible = as_bits(classes_of(read_bands(pixel_map)[0], CORINE)) if pixel_map else everywhere
            yield filtered_sample(path.stem, "BigEarthNet", input=levels, possible=possible)


def other_patches(data: Path) -> Iterator[Sample]:
    """Yield the labelled patches of TerraMesh, DFC2020 and SEN12MS."""
    for pattern, radar, labels, legend in OTHER_SETS:
        for path in sorted(data.glob(pattern)):
            codes = read_bands(data / str(path.relative_to(data)).replace(radar, labels))[0]
            if (possible := translated(codes, legend)).any():
                yield filtered_sample(path.stem, path.stem, input=patch_levels(read_bands(path)), possible=possible)


def flood_files(data: Path) -> Iterator[tuple[str, Path, list[Path]]]:
    """Yield each flood chip's country, its labels, and its files of VV and VH."""
    for labels in sorted(data.glob("analysis_ready/sen1floods11/*_LabelHand.tif")):
        place = labels.name.split("_")[0]
        yield COUNTRIES.get(place, place), labels, [labels.with_name(labels.name.replace("Label", "S1"))]
    for labels in sorted(data.glob("analysis_ready/c2s_floods/?????.tif")):
        pair = [labels.with_stem(f"{labels.stem}_{band}") for band in ("vv", "vh")]
        yield COUNTRIES.get(labels.stem, labels.stem), labels, pair


def flood_chips(data: Path) -> Iterator[Sample]:
    """Yield the chips that have water labels. A chip's group is its country."""
    for country, labels, radar in flood_files(data):
        levels = patch_levels(decibels := read_bands(*radar))
        possible = as_bits(classes_of(read_bands(labels)[0], LEGENDS["water"])) * (levels[0] > 0)
        name = labels.stem.removesuffix("_LabelHand")
        yield filtered_sample(name, country, input=levels, possible=possible, decibels=decibels)


def optical_patches(data: Path) -> Iterator[Sample]:
    """Yield the patches of SEN12MS-CR, which are model-labelled from their Sentinel-2 pictures."""
    for path in sorted(data.glob("analysis_ready/sen12mscr/*_s1.tif")):
        name, levels = path.stem.removesuffix("_s1"), patch_levels(read_bands(path))
        possible = with_water(drawn_labels(name, levels[0].shape), path.with_stem(f"{name}_s2"), levels[1])
        yield filtered_sample(name, name, input=levels, possible=possible)


def drawn_labels(patch: str, shape: tuple[int, ...]) -> Levels:
    """Return a patch's model-labelled classes. A row with an outline, in pixels of 10 m, overrides earlier rows."""
    possible = np.zeros(shape, np.uint8)
    for row in csv.DictReader(MODEL_LABELS.read_text().splitlines()):
        if row["patch"] == patch:
            classes = class_set(CLASSES.index(name) + 1 for name in row["possible"].split())
            if row["outline"]:
                cv2.fillPoly(possible, [np.array(row["outline"].split(), np.int32).reshape(-1, 2)], (classes,))
            else:
                possible[:] = classes
    return possible


def with_water(possible: Levels, sentinel2: Path, vh: Levels) -> Levels:
    """Label water by the modified water index (MNDWI), or by a dark near infrared.

    Shadows and blue roofs pass that test too, so where the radar is bright such a pixel gets no label.
    """
    _, green, _, infrared, shortwave = read_bands(sentinel2)
    looks_wet = (green > 1.1 * shortwave) | (infrared < 600)
    is_dark = to_decibels(cv2.blur(vh, (3, 3))) < -20
    return np.where(looks_wet, is_dark * np.uint8(class_set([WATER])), possible)
