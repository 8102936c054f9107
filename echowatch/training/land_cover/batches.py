"""Crops of real and simulated tiles, varied as passes, seasons and processors vary them.

A target is a set of classes, one bit each, since some labels say only which classes a patch holds.
"""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import DB_PER_LEVEL, Levels, to_levels
from echowatch.ingest.sar.speckle import lee_filter
from echowatch.simulate.sar.landscape import simulate_landscape, speckled
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.network import SCALE, LandCoverNet
from echowatch.training.parallel import simulate_many

CROP, BATCH = 128, 24
SIMULATED_SIDE = 176


def as_bits(labels: Levels) -> Levels:
    return ((1 << labels) >> 1).astype(np.uint8)


def simulated_samples(count: int, seed: int, speckle_filter: bool) -> list[Sample]:
    return simulate_many(partial(simulated_sample, speckle_filter), count, seed)


def simulated_sample(speckle_filter: bool, seed: tuple[int, int]) -> Sample:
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
    def draw() -> Levels:
        pool = pools[rng.choice(len(pools), p=np.divide(shares, sum(shares)))]
        return _varied(rng, _crop(rng, pool[int(rng.integers(len(pool)))]))

    crops = np.stack([_cut(rng, draw()) if rng.random() < 0.75 else _joined(rng, draw(), draw()) for _ in range(BATCH)])
    return [crops[:, :2].copy(), crops[:, 2, SCALE // 2 :: SCALE, SCALE // 2 :: SCALE].copy()]


def _crop(rng: Generator, sample: Sample) -> Levels:
    """Axes (VV, VH or target; row; column). A sample smaller than a crop lies in a margin of no data."""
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
    """Scenes have edges."""
    return crop * _half_plane(rng) if rng.random() < 0.2 else crop


def _joined(rng: Generator, first: Levels, second: Levels) -> Levels:
    return np.where(_half_plane(rng), first, second)


def loss(network: LandCoverNet, levels: Tensor, possible: Tensor) -> Tensor:
    """Cross-entropy with the set of possible classes."""
    bits = 1 << torch.arange(len(CLASSES), device=possible.device)[:, None, None]
    probability = (torch.softmax(network.logits(levels).float(), dim=1) * (possible[:, None] & bits > 0)).sum(dim=1)
    labelled = possible > 0
    return -(torch.log(probability + 1e-3) * labelled).sum() / labelled.sum().clamp(min=1)
