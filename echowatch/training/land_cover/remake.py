"""Making the shipped land-cover model again from the few real labelled samples, and scoring it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from echowatch.core.land_classes import AGRICULTURE, CLASSES, FOREST, UNCLASSIFIED, URBAN, WATER, WETLAND
from echowatch.detectors.land_cover.levels import TILE, Levels, to_levels
from echowatch.detectors.land_cover.tiling import classify_whole
from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.engine import Engine
from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.radiometry import lee_filter
from echowatch.ingest.sar.settings import MapSettings, TerrainSettings
from echowatch.training.datasets.land_cover import corrected_product, five_classes, open_corine
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.land_cover import confusion, metrics
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.land_cover.recipe import LandCoverCompact, simulated_samples
from echowatch.training.run import TrainingPlan, scaled, train_on_samples

ZEEBRUGGE, LA_ROCHE = "20200606", "20200729"
BLOCK, FOLDS = 256, 3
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
CARD_TEXT = Path(__file__).with_name("card_text.json")
SIMULATED = 1500
SCHEDULE_CHANGES = {"steps": 4000, "weight_decay": 0.05}
TRAINING_SEED, TEST_SEED = 1, 2
HELD_OUT_FOLD = 0
ZEEBRUGGE_GROUP, MIXED_GROUP, OTHER_GROUP = "Zeebrugge", "BigEarthNet's mixed patches", "other patches"
# The shares of each batch.
REAL_SHARES, SIMULATED_SHARE = {ZEEBRUGGE_GROUP: 0.4, MIXED_GROUP: 0.12, OTHER_GROUP: 0.1}, 0.38
PROBE_SIDE = 72


class SceneCrop(NamedTuple):
    """A terrain-corrected part of a scene."""

    levels: Levels
    grid: Grid

    def folds(self) -> NDArray[np.int64]:
        """Return each pixel's fold. Blocks of 2.56 km on the UTM grid are assigned to folds along diagonals."""
        return np.add.outer(np.array(self.grid.rows) // BLOCK, np.array(self.grid.columns) // BLOCK) % FOLDS


def belgian_crop(data: Path, day: str) -> SceneCrop:
    """Read and terrain-correct the Belgian scene of one day."""
    if not (path := next(data.glob(f"derived_radar_geometry/*_{day}T*.SAFE"), None)):
        raise BadInput(f"{data} has no product of {day} in derived_radar_geometry/")
    with corrected_product(path, MapSettings({}, TerrainSettings(dem=data / "openeo_belgium")), True) as (_, _, mosaic):
        assert mosaic.extent
        return SceneCrop(mosaic.read(mosaic.extent), mosaic.extent)


def corine_labels(data: Path, crop: SceneCrop) -> Levels:
    """Return the CORINE labels of a crop, where it has data."""
    with open_corine(data / "corine_flanders/CLC2018_V2020_20u1_flanders.tif") as labels_on:
        return labels_on(crop.grid) * (crop.levels[0] > 0)


class ShippedLandCover(LandCoverCompact):
    """The compact recipe with the shipped model's share of each source of samples."""

    def pools(self, samples: Sequence[Sample]) -> tuple[list[Sequence[Sample]], list[float]]:
        real = ([sample for sample in samples if sample.group == group] for group in REAL_SHARES)
        simulated = simulated_samples(self.simulated, TRAINING_SEED, speckle_filter=True)
        return [*real, simulated], [*REAL_SHARES.values(), SIMULATED_SHARE]


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. A third of the Zeebrugge scene is held out for scoring."""
    zeebrugge = belgian_crop(data, ZEEBRUGGE)
    labels, held_out = corine_labels(data, zeebrugge), zeebrugge.folds() == HELD_OUT_FOLD
    seen = _sample("Zeebrugge", ZEEBRUGGE_GROUP, input=zeebrugge.levels * ~held_out, labels=labels * ~held_out)
    recipe = ShippedLandCover(scaled(SIMULATED, effort, 2))
    plan = TrainingPlan("starter", recipe, TRAINING_SEED, effort, SCHEDULE_CHANGES)
    network = train_on_samples(plan, [seen, *mixed_patches(data), *other_patches(data)], work)
    probes = np.stack([_probe(sample.input) for sample in simulated_samples(2, TRAINING_SEED, speckle_filter=True)])
    engine = load_cpu_engine(export_bundle(network, probes, json.loads(CARD_TEXT.read_bytes()), work / "starter"))
    measured = {
        "real_zeebrugge_blocks_held_out": held_out_blocks(engine, zeebrugge.levels, labels, held_out),
        "real_la_roche_unlabelled_shares": class_shares(engine, belgian_crop(data, LA_ROCHE).levels),
        "real_bigearthnet_single_class": single_class_patches(engine, data),
        "simulated": simulated_scores(engine, max(recipe.simulated // 10, 2), TEST_SEED),
    }
    return with_scores(engine.bundle, measured, out)


def _probe(levels: Levels) -> Levels:
    """Make a probe input that is mostly empty, which keeps the bundle small."""
    return np.pad(levels[:, :PROBE_SIDE, :PROBE_SIDE], ((0, 0), (0, TILE - PROBE_SIDE), (0, TILE - PROBE_SIDE)))


def held_out_blocks(engine: Engine, levels: Levels, labels: Levels, held_out: NDArray[np.bool_]) -> dict[str, Any]:
    """Score a model and a per-pixel baseline on the held-out blocks of a scene."""
    baseline = _per_pixel_baseline(levels, labels * ~held_out)
    return {
        **_rounded(metrics(confusion(labels * held_out, classify_whole(levels, engine)))),
        "labelled_pixels": int(np.count_nonzero(labels * held_out)),
        "per_pixel_baseline": _rounded(metrics(confusion(labels * held_out, baseline))),
    }


def class_shares(engine: Engine, levels: Levels) -> dict[str, float]:
    """Return the share of a scene that a model puts in each class."""
    counts = np.bincount(classify_whole(levels, engine)[levels[0] > 0], minlength=len(CLASSES) + 1)
    return _rounded(dict(zip((UNCLASSIFIED, *CLASSES), counts / counts.sum(), strict=True)))


def single_class_patches(engine: Engine, data: Path) -> dict[str, Any]:
    """Return a model's pixel accuracy on BigEarthNet's single-class patches."""
    shares: dict[str, list[float]] = {}
    for path, (code, *others) in bigearthnet(data):
        if not others:
            right = classify_whole(patch_levels(path), engine) == code
            shares.setdefault(CLASSES[code - 1], []).append(round(float(right.mean()), 3))
    return {name: {"pixel_accuracy": round(float(np.mean(each)), 3), "by_patch": each} for name, each in shares.items()}


def simulated_scores(engine: Engine, count: int, seed: int) -> dict[str, float]:
    """Score a model on simulated landscapes."""
    samples = simulated_samples(count, seed, speckle_filter=True)
    counts = [confusion(each.arrays["labels"], classify_whole(each.input, engine)) for each in samples]
    return _rounded(metrics(np.sum(counts, axis=0)))


def _per_pixel_baseline(levels: Levels, labels: Levels) -> Levels:
    """Classify each pixel as the commonest class at its VV and VH. No rule on one pixel can do much better."""
    votes = np.zeros((len(CLASSES) + 1, 256, 256))
    np.add.at(votes, (labels, *levels), 1)
    return (gaussian_filter(votes[1:], (0, 2, 2)).argmax(axis=0) + 1).astype(np.uint8)[*levels]


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(float(value), 3) for name, value in scores.items()}
