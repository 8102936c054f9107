"""The compact land-cover network, its batches, its loss and its schedule.

A target is a set of classes, with one bit for each, because some labels say only which classes a patch holds.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import DB_PER_LEVEL, FLOOR_DB, Levels, to_levels
from echowatch.detectors.land_cover.tiling import OUTPUT
from echowatch.errors import BadInput
from echowatch.ingest.sar.radiometry import lee_filter
from echowatch.simulate.sar.landscape import simulate_landscape, speckled
from echowatch.training.datasets.store import Sample
from echowatch.training.layers import UpPath, conv_layer, down_and_up
from echowatch.training.loop import BatchSampler, Schedule
from echowatch.training.recipe import Recipe, simulate_many

STEM, WIDTHS = 16, (24, 32, 48, 48)
SCALE = 4
CROP, BATCH = 128, 24
SIMULATED_SIDE = 176


def features(levels: Tensor) -> Tensor:
    """Return VV, VH and their ratio, scaled to be near zero over usual land, and a plane that shows where data is."""
    vv, vh = ((levels.float() - 1) * DB_PER_LEVEL + FLOOR_DB).split(1, dim=1)
    valid = torch.clamp(levels.float()[:, :1], max=1)
    return torch.cat([(vv + 11) / 4, (vh + 18) / 4, (vv - vh - 7) / 4, valid], dim=1) * valid


class LandCoverNet(nn.Module):
    """A small U-Net that gives class probabilities for each 40 m cell."""

    def __init__(self) -> None:
        super().__init__()
        self.speckle_filter = True
        self.stem = conv_layer(4, STEM, 2, kernel=4)
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_layer(inputs, outputs, 2, kernel=4 if inputs == STEM else 3), conv_layer(outputs, outputs)
            )
            for inputs, outputs in pairwise((STEM, *WIDTHS))
        )
        self.up = UpPath(WIDTHS, dropout=0.1)
        self.head = nn.Conv2d(WIDTHS[0], len(CLASSES), 1)

    def logits(self, levels: Tensor) -> Tensor:
        """Return the class scores before their softmax."""
        return self.head(down_and_up(self.down, self.up, self.stem(features(levels))))

    def forward(self, levels: Tensor) -> dict[str, Tensor]:
        return {OUTPUT: torch.softmax(self.logits(levels), dim=1)}


def as_bits(labels: Levels) -> Levels:
    """Convert class codes to sets of one class each."""
    return ((1 << labels) >> 1).astype(np.uint8)


def simulated_samples(count: int, seed: int, speckle_filter: bool) -> list[Sample]:
    """Simulate several labelled landscapes."""
    return simulate_many(partial(simulated_sample, speckle_filter), count, seed)


def simulated_sample(speckle_filter: bool, seed: tuple[int, int]) -> Sample:
    """Simulate one labelled landscape, with a random noise level and processing chain."""
    rng = np.random.default_rng(seed)
    landscape = simulate_landscape(rng, (SIMULATED_SIDE, SIMULATED_SIDE))
    noise = np.float32(10 ** (rng.uniform(-29, -22) / 10))
    planes = list(speckled(rng, 10 ** (landscape.decibels / 10) + noise))
    # Other chains resample first and filter afterwards, and some leave the noise in.
    steps = [partial(cv2.GaussianBlur, ksize=(0, 0), sigmaX=rng.uniform(0.3, 0.65))] + [lee_filter] * speckle_filter
    for step in steps if rng.random() < 0.5 else steps[::-1]:
        planes = [step(plane) for plane in planes]
    left_in = rng.choice((0, rng.uniform(-0.1, 0.3), 1))
    vv, vh = (plane - noise * np.float32(1 - left_in) for plane in planes)
    return Sample(str(seed), "simulated", {"input": to_levels(vv, vh), "labels": landscape.classes})


def make_batch(rng: Generator, pools: Sequence[Sequence[Sample]], shares: Sequence[float]) -> list[Levels]:
    """Return the inputs and targets of augmented crops. `shares` says how often each pool is drawn from."""

    def draw() -> Levels:
        pool = pools[rng.choice(len(pools), p=np.divide(shares, sum(shares)))]
        return _varied(rng, _crop(rng, pool[int(rng.integers(len(pool)))]))

    crops = np.stack([_cut(rng, draw()) if rng.random() < 0.75 else _joined(rng, draw(), draw()) for _ in range(BATCH)])
    return [crops[:, :2].copy(), crops[:, 2, SCALE // 2 :: SCALE, SCALE // 2 :: SCALE].copy()]


def _crop(rng: Generator, sample: Sample) -> Levels:
    """Cut a random crop with the planes VV, VH and target. A sample that is too small is padded with no data."""
    target = sample.arrays["possible"] if "possible" in sample.arrays else as_bits(sample.arrays["labels"])
    planes = np.concatenate([sample.input, target[None]])
    if (lacking := CROP - min(target.shape)) > 0:
        planes = np.pad(planes, ((0, 0), (lacking, lacking), (lacking, lacking)))
    top, left = (rng.integers(side - CROP + 1) for side in planes.shape[1:])
    crop = np.rot90(planes[:, top : top + CROP, left : left + CROP], int(rng.integers(4)), (1, 2))
    return crop[:, ::-1] if rng.random() < 0.5 else crop


def _varied(rng: Generator, crop: Levels) -> Levels:
    shift = (rng.normal(0, 0.7) + rng.normal(0, 0.3, (2, 1, 1))) / DB_PER_LEVEL
    levels = (crop[:2] + shift.round().astype(np.int16)).clip(1, 255).astype(np.uint8) * (crop[0] > 0)
    return np.concatenate([levels, crop[2:]])


def _half_plane(rng: Generator) -> Levels:
    angle, offsets = rng.uniform(0, 2 * np.pi), np.arange(CROP) - CROP / 2
    return (offsets[:, None] * np.cos(angle) + offsets * np.sin(angle) > rng.uniform(-50, 20)).view(np.uint8)


def _cut(rng: Generator, crop: Levels) -> Levels:
    """Sometimes blank a part of the crop, as at the edge of a scene."""
    return crop * _half_plane(rng) if rng.random() < 0.2 else crop


def _joined(rng: Generator, first: Levels, second: Levels) -> Levels:
    return np.where(_half_plane(rng), first, second)


def loss(network: LandCoverNet, levels: Tensor, possible: Tensor) -> Tensor:
    """Return the cross-entropy with each cell's set of possible classes."""
    bits = 1 << torch.arange(len(CLASSES), device=possible.device)[:, None, None]
    probability = (torch.softmax(network.logits(levels).float(), dim=1) * (possible[:, None] & bits > 0)).sum(dim=1)
    labelled = possible > 0
    return -(torch.log(probability + 1e-3) * labelled).sum() / labelled.sum().clamp(min=1)


def is_filtered(samples: Sequence[Sample]) -> bool:
    """Return whether the samples were made with the speckle filter. The model's later inputs must be made alike."""
    ways = {bool(sample.arrays.get("speckle_filter", False)) for sample in samples}
    if len(ways) > 1:
        raise BadInput("the dataset mixes tiles made with and without the speckle filter")
    return ways.pop()


@dataclass(frozen=True)
class LandCoverCompact(Recipe):
    """The recipe for the shipped land-cover network."""

    simulated: int = 300
    """The number of simulated landscapes. They keep the network from forgetting classes that the region lacks."""

    def network(self) -> LandCoverNet:
        return LandCoverNet()

    def pools(self, samples: Sequence[Sample]) -> tuple[list[Sequence[Sample]], list[float]]:
        """Return the sets of samples that crops are drawn from, and each set's share of a batch."""
        simulated = simulated_samples(self.simulated, 0, is_filtered(samples))
        return [samples, simulated], [0.8, 0.2 * bool(simulated)]

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        network.speckle_filter = is_filtered(samples)
        pools, shares = self.pools(samples)
        return partial(make_batch, pools=pools, shares=shares)

    def loss(self, network: Any, *batch: Any, **ramp: Any) -> Tensor:
        return loss(network, *batch)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps = min(600 + 4 * samples, 20_000)
        return Schedule(steps, 5e-4) if fine_tuning else Schedule(3 * steps, 4e-3)

    def card(self, network: Any) -> Mapping[str, Any]:
        return {"speckle_filter": network.speckle_filter}
