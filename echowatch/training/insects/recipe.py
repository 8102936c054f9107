"""The compact insect network, its target maps, batches, loss and schedule."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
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
from echowatch.engines.bundle import Array
from echowatch.simulate.insects.radar import CLOUD_RADAR_SCAN_S, HPAR, Recording, ScanPlan, cloud_radar, record
from echowatch.training.datasets.store import Sample
from echowatch.training.layers import UpPath, conv_layer, down_and_up
from echowatch.training.loop import BatchSampler, TrainingBatch
from echowatch.training.recipe import CompactRecipe, simulate_many

WIDTHS = (16, 24, 40, 56, 64)
FEATURES = 8
BATCH, CROP_ROWS, CROP_COLUMNS = 8, 112, 128
# 1 April 2021, and the seven months after it.
SEASON_S = (1_617_235_200, 1_635_724_800)
UNKNOWN = -1
MAP_WEIGHTS = (1.5, 1.5, 1.5, 3.0, 0.3)


def features(planes: Tensor) -> Tensor:
    """Scale the input planes and add local contrast, since counts span decades and presence saturates."""
    value, measured, presence, from_sunrise, from_sunset = planes.split(1, dim=1)
    unsaturated = -torch.log(1.03 - torch.clamp(value, max=1)) + 0.03
    root = torch.sqrt(torch.clamp(presence * unsaturated + (1 - presence) * value, 0, 10_000)) * measured
    total, share = (functional.avg_pool2d(plane, 8) for plane in (root, measured))
    total, share = (functional.avg_pool2d(plane, 3, 1, 1) for plane in (total, share))
    around = functional.interpolate(total / (share + 0.01), scale_factor=8.0, mode="bilinear")
    contrast = torch.clamp((root - around) / (0.3 + 0.3 * around), -4, 4)
    near = [torch.exp(-hours * hours / 4) for hours in (from_sunrise, from_sunset)]
    twilight = [near[0], near[1], near[0] * from_sunrise + near[1] * from_sunset]
    return (
        torch.cat([torch.log(root + 0.3), contrast, torch.clamp(root, max=1), measured, presence, *twilight], 1)
        * measured
    )


class InsectNet(nn.Module):
    """A U-Net that maps each kind of event, the centre lines of layers, and rain.

    Its maps have every row, since layers are thin, but half the columns, since layers are long.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_layer(inputs, outputs, (1, 2) if inputs == FEATURES else 2), conv_layer(outputs, outputs)
            )
            for inputs, outputs in pairwise((FEATURES, *WIDTHS))
        )
        self.up = UpPath(WIDTHS)
        self.head = nn.Conv2d(WIDTHS[0], len(MAPS), 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)

    def logits(self, planes: Tensor) -> Tensor:
        """Return the maps before their sigmoid."""
        x = features(planes).contiguous(memory_format=torch.channels_last)
        return self.head(down_and_up(self.down, self.up, x))

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        return {"maps": torch.sigmoid(self.logits(planes))}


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


def simulated_example(seed: tuple[int, int]) -> HeatmapExample:
    """Simulate one input with its target maps."""
    rng = np.random.default_rng(seed)
    recording = record(rng, random_plan(rng, COLUMNS * COLUMN_S / 3600)._replace(empty=rng.random() < 0.15))
    # Only a cloud radar says when it rains.
    told_of_rain = recording.rain & recording.instrument.presence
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
        step = np.clip(rng.choice(bursts) - rng.integers(16, 48), 0, (COLUMNS - CROP_COLUMNS) // 2)
    rows = slice(row, row + CROP_ROWS)
    planes = example.planes[:, rows, 2 * step : 2 * step + CROP_COLUMNS].astype(np.float32)
    if rng.random() < 0.35:
        planes[3:] = FAR_FROM_THE_SUN_H  # as for a site whose position is not known
    steps = slice(step, step + CROP_COLUMNS // 2)
    maps = example.maps[:, rows, steps] / np.float32(255)
    return planes, maps if example.known is None else np.where(example.known[:, None, steps], maps, UNKNOWN)


def loss(network: InsectNet, planes: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of all maps, plus Dice loss for the three kinds of event, which cover few cells."""
    logits, measured = network.logits(planes), functional.max_pool2d(planes[:, 1:2], (1, 2))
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

    scratch = (15_000, 5e-3)
    tuning = (400, 3e-4)

    def network(self) -> InsectNet:
        return InsectNet()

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

    def loss(self, network: InsectNet, *batch: Tensor, **_: float) -> Tensor:
        return loss(network, *batch)


def _example(sample: Sample) -> HeatmapExample:
    known = np.array([labelled_steps(sample) & (name != "rain") for name in MAPS])
    return HeatmapExample(sample.input, (255 * target_maps(sample)).round().astype(np.uint8), known)
