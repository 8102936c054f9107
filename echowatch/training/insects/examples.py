"""Simulated recordings as the network's input and target maps, in augmented batches, and the loss on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.detectors.insects.heatmap import (
    COLUMN_S,
    COLUMNS,
    FAR_FROM_THE_SUN_H,
    ROWS,
    Heatmap,
    network_input,
)
from echowatch.detectors.insects.instances import KINDS, MAPS, STEP_S
from echowatch.simulate.insects.radar import CLOUD_RADAR_SCAN_S, HPAR, Recording, ScanPlan, cloud_radar, record
from echowatch.training.insects.network import InsectNet
from echowatch.training.insects.targets import band_maps
from echowatch.training.loop import Batch

BATCH, CROP_ROWS, CROP_COLUMNS = 8, 112, 128
# 1 April 2021, and the seven months after it.
SEASON_S = (1_617_235_200, 1_635_724_800)
UNKNOWN = -1
MAP_WEIGHTS = (1.5, 1.5, 1.5, 3.0, 0.3)


class Example(NamedTuple):
    planes: np.ndarray
    maps: np.ndarray
    """From 0 to 255."""
    known: np.ndarray | None = None
    """By map and step, where not all are."""


def random_plan(rng: Generator, hours: float) -> ScanPlan:
    """Any site, season and radar. Most recordings include a sunrise or a sunset."""
    plan = ScanPlan(rng.uniform(*SEASON_S), hours)
    if (choice := rng.random()) < 0.45:
        plan = plan._replace(instrument=cloud_radar(rng), scan_s=CLOUD_RADAR_SCAN_S)
    elif choice < 0.55:
        heights = np.arange(rng.uniform(30, 200), rng.uniform(1000, 2500), rng.uniform(8, 50)).round(1)
        plan = plan._replace(instrument=replace(HPAR, heights_m=tuple(heights.tolist())), scan_s=rng.uniform(30, 300))
    latitude, longitude = rng.uniform(20, 55), rng.uniform(-180, 180)
    start = plan.start
    if rng.random() < 0.7:
        start -= 60 * minutes_from(rng.choice(SUN_EVENTS), start, latitude, longitude)[0] + rng.uniform(0, 3600 * hours)
    return plan._replace(start=start, instrument=replace(plan.instrument, latitude=latitude, longitude=longitude))


def simulated_example(seed: tuple[int, int]) -> Example:
    rng = np.random.default_rng(seed)
    recording = record(rng, random_plan(rng, COLUMNS * COLUMN_S / 3600)._replace(empty=rng.random() < 0.15))
    # Only a cloud radar says when it rains.
    told_of_rain = recording.rain & recording.instrument.presence
    heatmap = Heatmap(
        recording.instrument, recording.start, recording.start + recording.scan_s, told_of_rain, recording.values
    )
    return Example(network_input(heatmap, recording.start[0]).astype(np.float16), _target_maps(recording))


def _target_maps(recording: Recording) -> np.ndarray:
    scan = ((np.arange(COLUMNS // 2) + 0.5) * STEP_S // recording.scan_s).astype(int).clip(0, len(recording.start) - 1)
    maps = band_maps((kind, bottom[scan], top[scan]) for kind, bottom, top in recording.truths)
    maps[MAPS.index("rain")] = recording.rain[scan]
    return (255 * maps).round().astype(np.uint8)


def make_batch(rng: Generator, examples: Sequence[Example]) -> Batch:
    inputs, targets = zip(*(_crop(rng, examples[i]) for i in rng.integers(len(examples), size=BATCH)), strict=True)
    return np.stack(inputs), np.stack(targets)


def _crop(rng: Generator, example: Example) -> tuple[np.ndarray, np.ndarray]:
    reaches_high = example.planes[1, 150].any()
    row = rng.integers(ROWS - CROP_ROWS + 1) if reaches_high and rng.random() < 0.25 else rng.integers(3)
    step = rng.integers((COLUMNS - CROP_COLUMNS) // 2 + 1)
    if len(bursts := np.flatnonzero(example.maps[1 : len(KINDS)].any(axis=(0, 1)))) and rng.random() < 0.35:
        # Take-off and landing are brief, and would otherwise be seen too seldom.
        step = np.clip(rng.choice(bursts) - rng.integers(16, 48), 0, (COLUMNS - CROP_COLUMNS) // 2)
    rows = slice(row, row + CROP_ROWS)
    planes = example.planes[:, rows, 2 * step : 2 * step + CROP_COLUMNS].astype(np.float32)
    if rng.random() < 0.35:
        planes[3:] = FAR_FROM_THE_SUN_H  # as for a site whose position is not known
    steps = slice(step, step + CROP_COLUMNS // 2)
    maps = example.maps[:, rows, steps] / np.float32(255)
    return planes, maps if example.known is None else np.where(example.known[:, None, steps], maps, UNKNOWN)


def loss(network: InsectNet, planes: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy on every map, and Dice on the three kinds, which cover little of a picture."""
    logits, measured = network.logits(planes), functional.max_pool2d(planes[:, 1:2], (1, 2))
    known = measured * (targets != UNKNOWN)
    weights = known * torch.tensor(MAP_WEIGHTS, device=planes.device)[:, None, None]
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / (
        measured.sum() + 1
    )
    predicted, wanted = ((maps * known)[:, : len(KINDS)] for maps in (torch.sigmoid(logits), targets))
    shared, total = (maps.sum(dim=(0, 2, 3)) for maps in (predicted * wanted, predicted**2 + wanted**2))
    return entropy + 0.3 * (1 - (2 * shared + 100) / (total + 100)).sum()
