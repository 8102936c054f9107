"""Making the shipped land-cover model again from the real samples, and scoring it.

A base network learns without flood chips, series and clearings, and is then tuned with them. For scoring, it is tuned
three more times, each time without a third of the countries and of the series' places.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import nn

from echowatch.core.land_classes import AGRICULTURE, ANY_LAND, FOREST, URBAN, WATER, WETLAND
from echowatch.detectors.land_cover.levels import TILE, Levels, to_decibels
from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import BadInput
from echowatch.ingest.sar.grid import Grid
from echowatch.ingest.sar.settings import MapSettings, Processing, TerrainSettings
from echowatch.training.datasets.land_cover import corrected_product
from echowatch.training.datasets.store import Sample
from echowatch.training.export import export_bundle, predict, with_scores
from echowatch.training.land_cover import patches, scores
from echowatch.training.land_cover.batches import as_bits, class_set
from echowatch.training.land_cover.recipe import LandCoverCompact, simulated_clearings, simulated_samples
from echowatch.training.land_cover.reference import open_reference
from echowatch.training.land_cover.series import all_series
from echowatch.training.run import TrainingPlan, scaled, train_on_samples

ZEEBRUGGE, LA_ROCHE = "20200606", "20200729"
BLOCK, FOLDS = 256, 3
HELD_OUT_FOLD = 0
CARD_TEXT = Path(__file__).with_name("card_text.json")
SIMULATED = 1000
TRAINING_SEED, TEST_SEED, CLEARINGS_SEED = 1, 2, 3
SCHEDULE = {"weight_decay": 0.05, "optimiser": "muon", "cpu_bfloat16": True}
BASE_SCHEDULE, TUNING_SCHEDULE = SCHEDULE | {"steps": 3400}, SCHEDULE | {"steps": 700, "learning_rate": 1e-3}
# How often each source is drawn from, relative to the others.
BASE_SHARES = {"zeebrugge": 30, "coast": 6, "la-roche": 5, "optical": 16, "mixed": 8, "other": 5, "simulated": 34}
TUNING_SHARES = BASE_SHARES | {"zeebrugge": 42, "floods": 34, "series": 16, "clearings": 28}
COAST_SIDE, COAST_STEP, MIN_COAST_SHARE = 160, 32, 0.15
POND_DB, BRIGHTEST_WATER_VH_DB = (-16, -25), -16.5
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
    with corrected_product(path, MapSettings({}, TerrainSettings(dem=data / "openeo_belgium")), Processing()) as scene:
        assert scene.mosaic.extent
        return SceneCrop(scene.mosaic.read(scene.mosaic.extent), scene.mosaic.extent)


def corine_labels(data: Path, crop: SceneCrop) -> Levels:
    """Return the CORINE labels of a crop, where it has data."""
    with open_reference(data / "corine_flanders/CLC2018_V2020_20u1_flanders.tif", "corine") as corine:
        return corine.labels_on(crop.grid) * (crop.levels[0] > 0)


def _with_ponds(name: str, levels: Levels, labels: Levels) -> Sample:
    """The labels leave out ponds, canals and rivers, so dark pixels in towns and fields may also be water."""
    vv, vh = (to_decibels(cv2.blur(plane, (3, 3))) < limit for plane, limit in zip(levels, POND_DB, strict=True))
    ponds = (vv & vh & np.isin(labels, (URBAN, AGRICULTURE, ANY_LAND))) * np.uint8(class_set([WATER]))
    return patches.filtered_sample(name, name, input=levels, possible=as_bits(labels) | ponds)


def _visible_water(chip: Sample) -> Sample:
    """Drop the labels of water that is as bright as land. Learning from them would flood every wet field."""
    possible, vh = chip.arrays["possible"], to_decibels(cv2.blur(chip.input[1], (9, 9)))
    is_hidden = (possible == class_set([WATER])) & (vh > BRIGHTEST_WATER_VH_DB)
    return replace(chip, arrays={**chip.arrays, "possible": possible * ~is_hidden})


def _coast(scene: Sample) -> Iterator[Sample]:
    """Cut out the dunes and tidal flats, which are too small to be learned from random crops."""
    possible = scene.arrays["possible"]
    is_rare = np.isin(possible, (class_set([FOREST]), class_set([WETLAND])))
    for top in range(0, possible.shape[0] - COAST_SIDE, COAST_STEP):
        for left in range(0, possible.shape[1] - COAST_SIDE, COAST_STEP):
            part = np.s_[..., top : top + COAST_SIDE, left : left + COAST_SIDE]
            if is_rare[part][COAST_STEP:-COAST_STEP, COAST_STEP:-COAST_STEP].mean() > MIN_COAST_SHARE:
                yield patches.filtered_sample(scene.name, scene.group, input=scene.input[part], possible=possible[part])


@dataclass(frozen=True)
class ShippedLandCover(LandCoverCompact):
    """The compact recipe with a fixed share for each source of samples. A sample's `label` names its source."""

    shares: Mapping[str, float] = field(default_factory=dict)

    def pools(self, samples: Sequence[Sample]) -> tuple[list[Sequence[Sample]], list[float]]:
        return [[each for each in samples if each.label == name] for name in self.shares], list(self.shares.values())


def _fold(samples: Sequence[Sample], number: int) -> list[Sample]:
    groups = sorted({each.group for each in samples})[number::FOLDS]
    return [each for each in samples if each.group in groups]


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. A third of the Zeebrugge scene is held out throughout."""
    zeebrugge = belgian_crop(data, ZEEBRUGGE)
    labels, held_out = corine_labels(data, zeebrugge), zeebrugge.folds() == HELD_OUT_FOLD
    chips, series, count = list(patches.flood_chips(data)), all_series(data), scaled(SIMULATED, effort, 2)
    if not (chips and series):
        raise BadInput(f"{data} has no flood chips or series in analysis_ready/")
    west, east = np.array_split(belgian_crop(data, LA_ROCHE).levels, 2, axis=2)
    sources = {
        "zeebrugge": [seen := _with_ponds("Zeebrugge", zeebrugge.levels * ~held_out, labels * ~held_out)],
        "coast": _coast(seen),
        "la-roche": [_with_ponds("La Roche", west, (west[0] > 0) * np.uint8(ANY_LAND))],
        "optical": patches.optical_patches(data),
        "mixed": patches.mixed_patches(data),
        "other": patches.other_patches(data),
        "floods": map(_visible_water, chips),
        "series": series,
        "clearings": [simulated_clearings((CLEARINGS_SEED, number)) for number in range(count // 4 + 1)],
        "simulated": (simulated := simulated_samples(count, TRAINING_SEED, speckle_filter=True)),
    }
    samples = [replace(each, label=name) for name, own in sources.items() for each in own]
    plan = TrainingPlan("base", ShippedLandCover(shares=BASE_SHARES), TRAINING_SEED, effort, BASE_SCHEDULE)
    base = train_on_samples(plan, samples, work)

    def tuned(name: str, without: Sequence[Sample]) -> nn.Module:
        plan = TrainingPlan(name, ShippedLandCover(shares=TUNING_SHARES), TRAINING_SEED + 1, effort, TUNING_SCHEDULE)
        groups = {each.group for each in without}
        return train_on_samples(plan, [each for each in samples if each.group not in groups], work, base)

    probes = np.stack([_probe(sample.input) for sample in simulated[:2]])
    card = json.loads(CARD_TEXT.read_bytes())
    engine = load_cpu_engine(export_bundle(tuned("starter", ()), probes, card, work / "starter"))
    networks = (tuned(f"fold-{number}", _fold(chips, number) + _fold(series, number)) for number in range(FOLDS))
    engines = [replace(engine, run_batch=partial(predict, network)) for network in networks]
    judged_chips, judged_series = (
        [(each, engines[number]) for number in range(FOLDS) for each in _fold(own, number)] for own in (chips, series)
    )
    measured = {
        "real_floods_countries_held_out": scores.flood_scores(judged_chips),
        "real_series_places_held_out": scores.series_scores(judged_series),
        "real_zeebrugge_blocks_held_out": scores.held_out_blocks(engine, zeebrugge.levels, labels, held_out),
        "real_la_roche_east_unlabelled_shares": scores.class_shares(engine, east),
        "real_bigearthnet_single_class": scores.single_class_patches(engine, data),
        "simulated": scores.simulated_scores(engine, max(count // 10, 2), TEST_SEED),
    }
    return with_scores(engine.bundle, measured, out)


def _probe(levels: Levels) -> Levels:
    """Make a probe input that is mostly empty, which keeps the bundle small."""
    return np.pad(levels[:, :PROBE_SIDE, :PROBE_SIDE], ((0, 0), (0, TILE - PROBE_SIDE), (0, TILE - PROBE_SIDE)))
