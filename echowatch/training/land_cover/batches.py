"""Batches of land-cover crops, varied as much as scenes and processing chains vary.

A target is a set of classes, with one bit for each, because many labels say only which classes are possible.
A crop has the planes VV, VH and target.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.core.land_classes import ANY_LAND, LAND, WATER
from echowatch.detectors.land_cover.levels import Levels, to_decibels, to_levels
from echowatch.simulate.sar.landscape import flood_outline
from echowatch.training.datasets.store import Sample

CROP, BATCH = 128, 24
OPEN_WATER_VH_DB = -20
_POWER = 10 ** (to_decibels(np.arange(256, dtype=np.uint8))[None] / 10)


def class_set(classes: Iterable[int]) -> int:
    """Return the target that allows these classes."""
    return sum(1 << (code - 1) for code in classes)


def as_bits(labels: Levels) -> Levels:
    """Convert class codes to sets. Each has one class, except that of ANY_LAND."""
    return np.where(labels == ANY_LAND, class_set(LAND), (1 << labels) >> 1).astype(np.uint8)


def make_batch(rng: Generator, pools: Sequence[Sequence[Sample]], shares: Sequence[float]) -> list[np.ndarray]:
    """Return inputs, targets at 20 m, and which crops show the place of the crop before them on another date.

    `shares` says how often each pool is drawn from.
    """

    def draw() -> list[Levels]:
        pool = pools[rng.choice(len(pools), p=np.divide(shares, sum(shares)))]
        return _crops(rng, pool[int(rng.integers(len(pool)))])

    crops: list[Levels] = []
    is_repeat: list[bool] = []
    while len(crops) < BATCH:
        if len(dates := draw()) == 1:
            dates = [_mixed(rng, dates[0], (draw()[0] for _ in range(4)))]
        seen = _footprint(rng)
        crops += [_varied(rng, crop) * seen for crop in dates]
        is_repeat += [False, True][: len(dates)]
    batch = np.stack(crops[:BATCH])
    return [batch[:, :2].copy(), batch[:, 2, 1::2, 1::2].copy(), np.array(is_repeat[:BATCH])]


def _crops(rng: Generator, sample: Sample) -> list[Levels]:
    """Cut a random crop, or from a series the same crop of two dates. A small sample is mirrored to fill it."""
    arrays = sample.arrays
    dates = arrays["dates"][rng.integers(len(arrays["dates"]), size=2)] if "dates" in arrays else [sample.input]
    target = arrays["possible" if "possible" in arrays else "labels"]
    top, left = (rng.integers(max(side - CROP, 0) + 1) for side in target.shape)
    part, turns, step = np.s_[..., top : top + CROP, left : left + CROP], int(rng.integers(4)), rng.choice((-1, 1))
    possible = target[part] if "possible" in arrays else as_bits(target[part])
    crops = np.array([[*levels[part], possible] for levels in dates])
    if possible.shape != (CROP, CROP):
        crops = np.pad(crops, ((0, 0), (0, 0), *((0, CROP - side) for side in possible.shape)), "symmetric")
    return list(np.rot90(crops, turns, (2, 3))[:, :, ::step])


def _mixed(rng: Generator, crop: Levels, others: Iterable[Levels]) -> Levels:
    """Sometimes join the crop to another, or flood it with another's water."""
    chance = rng.random()
    if chance < 0.15:
        return np.where(_half_plane(rng), crop, next(iter(others)))
    if chance < 0.4:
        return next((_flooded(rng, crop, other) for other in others if _open_water(other).mean() > 0.4), crop)
    return crop


def _footprint(rng: Generator) -> Levels:
    """Return where a crop has data. It is sometimes at the slanting edge of a scene, or at the corner of a file."""
    if (chance := rng.random()) < 0.1:
        return _half_plane(rng)
    seen = np.ones((CROP, CROP), np.uint8)
    if chance < 0.3:
        rows, columns = rng.integers(-CROP // 4, CROP // 3, size=2).clip(min=0)
        seen[:rows] = seen[:, :columns] = 0
    return np.rot90(seen, int(rng.integers(4)))


def _open_water(crop: Levels) -> np.ndarray:
    return (crop[2] == class_set([WATER])) & (to_decibels(cv2.blur(crop[1], (9, 9))) < OPEN_WATER_VH_DB)


def _flooded(rng: Generator, land: Levels, water: Levels) -> Levels:
    wet = flood_outline(rng, (CROP, CROP)) & _open_water(water) & (land[0] > 0)
    share = cv2.GaussianBlur(wet.astype(np.float32), (0, 0), 1.0) * (land[0] > 0) * (water[0] > 0)
    levels = (land[:2] * (1 - share) + water[:2] * share).round().astype(np.uint8)
    return np.concatenate([levels, np.where(wet, water[2:], land[2:])])


def _half_plane(rng: Generator) -> Levels:
    angle, offsets = rng.uniform(0, 2 * np.pi), np.arange(CROP) - CROP / 2
    return (offsets[:, None] * np.cos(angle) + offsets * np.sin(angle) > rng.uniform(-50, 20)).view(np.uint8)


def _varied(rng: Generator, crop: Levels) -> Levels:
    """Change the calibration, the thermal noise that is left in, the highest value and the resolution."""
    gains = 10 ** ((rng.normal(0, 0.9) + rng.normal(0, 0.3, 2)) / 10)
    noise = rng.choice((0, 10 ** rng.uniform(-3.0, -2.35), -(10 ** rng.uniform(-3.2, -2.7))), p=(0.6, 0.25, 0.15))
    ceiling = 1 if rng.random() < 0.15 else np.inf
    tables = to_levels(*(np.minimum(_POWER * gain + noise, ceiling).astype(np.float32) for gain in gains))
    planes = [cv2.LUT(plane, table) for plane, table in zip(crop, tables, strict=False)]
    if (chance := rng.random()) < 0.35 and crop[0].all():
        coarse = (int(CROP / (rng.uniform(1.8, 3.2) if chance < 0.12 else rng.uniform(1.05, 1.4))),) * 2
        planes = [cv2.resize(cv2.resize(each, coarse, interpolation=cv2.INTER_AREA), (CROP, CROP)) for each in planes]
    return np.stack([*planes, crop[2]]) * (crop[0] > 0)
