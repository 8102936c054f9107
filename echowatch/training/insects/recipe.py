"""The compact insect network, its target maps, batches, loss and schedule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.detectors.insects.heatmap import (
    COLUMN_S,
    COLUMNS,
    FAR_FROM_THE_SUN_H,
    ROW_EDGES_M,
    ROW_M,
    ROWS,
    Heatmap,
    network_input,
)
from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS, STEP_S
from echowatch.engines.bundle import Array, Bundle
from echowatch.simulate.insects.radar import CLOUD_RADAR_SCAN_S, HPAR, Recording, ScanPlan, cloud_radar, record
from echowatch.training.datasets.store import Sample
from echowatch.training.insects.network import InsectNet, MapNet, network_like
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch
from echowatch.training.recipe import CompactRecipe, simulate_many

BATCH, CROP_ROWS, CROP_COLUMNS = 8, 112, 160
# 1 April 2021, and the seven months after it.
SEASON_S = (1_617_235_200, 1_635_724_800)
UNKNOWN = -1
MAP_WEIGHTS = (1.5, 1.5, 1.5, 3.0, 0.3)


def band_maps(bands: Iterable[tuple[str, Array, Array]]) -> Array:
    """Make target maps from each instance's kind, bottom and top. Its heights are NaN at steps where it is absent."""
    maps = np.zeros((len(MAPS), ROWS, COLUMNS // 2))
    low, high = ROW_EDGES_M[:-1, None], ROW_EDGES_M[1:, None]
    for kind, bottom, top in bands:
        shares = {kind: (np.minimum(top, high) - np.maximum(bottom, low)) / ROW_M}
        if kind == LAYER:
            width = np.maximum((top - bottom) / 5, 0.8 * ROW_M)
            shares["centre"] = np.exp(-0.5 * ((low + high - top - bottom) / 2 / width) ** 2)
        for name, share in shares.items():
            np.fmax(maps[MAPS.index(name)], share.clip(0, 1), out=maps[MAPS.index(name)])
    return maps


def target_maps(sample: Sample) -> Array:
    """Make the target maps of a sample. The rain map stays empty, since samples do not label rain."""
    bands = []
    for kind, mask in zip(sample.arrays["kinds"], sample.arrays["masks"], strict=True):
        steps = mask[:, ::2] | mask[:, 1::2]
        rows = (steps.argmax(axis=0), ROWS - steps[::-1].argmax(axis=0))
        bottom, top = (np.where(steps.any(axis=0), ROW_EDGES_M[row], np.nan) for row in rows)
        bands.append((KINDS[kind], bottom, top))
    return band_maps(bands).astype(np.float32)


def labelled_steps(sample: Sample) -> Array:
    """Return which time steps of the maps are labelled in a sample."""
    return sample.arrays["labelled"][::2] & sample.arrays["labelled"][1::2]


class HeatmapExample(NamedTuple):
    """An input with its target maps."""

    planes: np.ndarray
    maps: np.ndarray
    """The targets, from 0 to 255."""
    known: np.ndarray | None = None
    """Which targets are labelled, by map and step. None means all of them."""


def random_plan(rng: Generator, hours: float) -> ScanPlan:
    """Choose a random site, season and radar. Most recordings include a sunrise or a sunset."""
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


def with_reflectivity(plan: ScanPlan) -> ScanPlan:
    """Make a plan's cloud radar record reflectivity instead of presence."""
    return plan._replace(instrument=replace(plan.instrument, presence=False, reflectivity=True))


def simulated_example(seed: tuple[int, int]) -> HeatmapExample:
    """Simulate one input with its target maps."""
    rng = np.random.default_rng(seed)
    plan = random_plan(rng, COLUMNS * COLUMN_S / 3600)
    plan = plan._replace(empty=rng.random() < 0.15, slow=rng.random() < (0.3 if plan.instrument.presence else 0.1))
    recording = record(rng, with_reflectivity(plan) if plan.instrument.presence and rng.random() < 0.25 else plan)
    # Only a cloud radar says when it rains.
    told_of_rain = recording.rain & recording.instrument.is_cloud_radar
    heatmap = Heatmap(
        recording.instrument, recording.start, recording.start + recording.scan_s, told_of_rain, recording.values
    )
    return HeatmapExample(network_input(heatmap, recording.start[0]).astype(np.float16), _target_maps(recording))


def _target_maps(recording: Recording) -> np.ndarray:
    scan = ((np.arange(COLUMNS // 2) + 0.5) * STEP_S // recording.scan_s).astype(int).clip(0, len(recording.start) - 1)
    maps = band_maps((kind, bottom[scan], top[scan]) for kind, bottom, top in recording.truths)
    maps[MAPS.index("rain")] = recording.rain[scan]
    return (255 * maps).round().astype(np.uint8)


def make_batch(rng: Generator, examples: Sequence[HeatmapExample]) -> TrainingBatch:
    """Return the inputs and targets of random crops from the examples."""
    inputs, targets = zip(*(_crop(rng, examples[i]) for i in rng.integers(len(examples), size=BATCH)), strict=True)
    return np.stack(inputs), np.stack(targets)


def _crop(rng: Generator, example: HeatmapExample) -> tuple[np.ndarray, np.ndarray]:
    reaches_high = example.planes[1, 150].any()
    row = rng.integers(ROWS - CROP_ROWS + 1) if reaches_high and rng.random() < 0.25 else rng.integers(3)
    step = rng.integers((COLUMNS - CROP_COLUMNS) // 2 + 1)
    if len(bursts := np.flatnonzero(example.maps[1 : len(KINDS)].any(axis=(0, 1)))) and rng.random() < 0.35:
        # Take-off and landing are brief, and would otherwise be seen too seldom.
        step = np.clip(rng.choice(bursts) - rng.integers(16, CROP_COLUMNS // 2 - 16), 0, (COLUMNS - CROP_COLUMNS) // 2)
    rows = slice(row, row + CROP_ROWS)
    planes = example.planes[:, rows, 2 * step : 2 * step + CROP_COLUMNS].astype(np.float32)
    if rng.random() < 0.35:
        planes[3:] = FAR_FROM_THE_SUN_H  # as for a site whose position is not known
    steps = slice(step, step + CROP_COLUMNS // 2)
    maps = example.maps[:, rows, steps] / np.float32(255)
    return planes, maps if example.known is None else np.where(example.known[:, None, steps], maps, UNKNOWN)


def loss(network: MapNet, planes: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of all maps, plus Dice loss for the three kinds of event, which cover few cells."""
    logits, measured = network.logits(planes).float(), torch.maximum(planes[:, 1:2, :, ::2], planes[:, 1:2, :, 1::2])
    known = measured * (targets != UNKNOWN)
    weights = known * torch.tensor(MAP_WEIGHTS, device=planes.device)[:, None, None]
    entropy = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum") / (
        measured.sum() + 1
    )
    predicted, wanted = ((maps * known)[:, : len(KINDS)] for maps in (torch.sigmoid(logits), targets))
    shared, total = (maps.sum(dim=(0, 2, 3)) for maps in (predicted * wanted, predicted**2 + wanted**2))
    return entropy + 0.3 * (1 - (2 * shared + 100) / (total + 100)).sum()


@dataclass(frozen=True)
class InsectCompact(CompactRecipe):
    """The recipe for the shipped insect network. Only simulation labels rain."""

    simulated: int = 300

    scratch = (33_000, 5e-3)
    tuning = (400, 3e-4)

    def network(self) -> InsectNet:
        return InsectNet()

    def network_of(self, base: Bundle) -> MapNet:
        return network_like(base)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        schedule = super().schedule(samples, fine_tuning)
        return schedule if fine_tuning else replace(schedule, optimiser="muon", weight_decay=0.05, cpu_bfloat16=True)

    def simulate(self) -> list[HeatmapExample]:
        return simulate_many(simulated_example, self.simulated, self.simulation_seed)

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        def draw(rng: Generator) -> TrainingBatch:
            if not samples:
                return make_batch(rng, self.examples)
            chosen = [_example(samples[index]) for index in rng.integers(len(samples), size=BATCH)]
            if self.simulated:
                chosen += [self.examples[index] for index in rng.integers(self.simulated, size=BATCH)]
            return make_batch(rng, chosen)

        return draw

    def loss(self, network: MapNet, *batch: Tensor, **_: float) -> Tensor:
        return loss(network, *batch)


def _example(sample: Sample) -> HeatmapExample:
    known = np.array([labelled_steps(sample) & (name != "rain") for name in MAPS])
    return HeatmapExample(sample.input, (255 * target_maps(sample)).round().astype(np.uint8), known)
