"""What the starter model's card reports. Everything goes through the tiling that the stream uses."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from echowatch.core.land_classes import CLASSES, UNCLASSIFIED
from echowatch.detectors.land_cover.levels import Levels
from echowatch.detectors.land_cover.tiling import classify_whole
from echowatch.engines.engine import Engine
from echowatch.training.land_cover import real
from echowatch.training.land_cover.batches import simulated_samples
from echowatch.training.land_cover.metrics import confusion, metrics


def held_out_blocks(engine: Engine, levels: Levels, labels: Levels, held_out: NDArray[np.bool_]) -> dict[str, Any]:
    baseline = _per_pixel_baseline(levels, labels * ~held_out)
    return {
        **_rounded(metrics(confusion(labels * held_out, classify_whole(levels, engine)))),
        "labelled_pixels": int(np.count_nonzero(labels * held_out)),
        "per_pixel_baseline": _rounded(metrics(confusion(labels * held_out, baseline))),
    }


def class_shares(engine: Engine, levels: Levels) -> dict[str, float]:
    counts = np.bincount(classify_whole(levels, engine)[levels[0] > 0], minlength=len(CLASSES) + 1)
    return _rounded(dict(zip((UNCLASSIFIED, *CLASSES), counts / counts.sum(), strict=True)))


def single_class_patches(engine: Engine, data: Path) -> dict[str, Any]:
    shares: dict[str, list[float]] = {}
    for path, (code, *others) in real.bigearthnet(data):
        if not others:
            right = classify_whole(real.patch_levels(path), engine) == code
            shares.setdefault(CLASSES[code - 1], []).append(round(float(right.mean()), 3))
    return {name: {"pixel_accuracy": round(float(np.mean(each)), 3), "by_patch": each} for name, each in shares.items()}


def simulated(engine: Engine, count: int, seed: int) -> dict[str, float]:
    samples = simulated_samples(count, seed, speckle_filter=True)
    counts = [confusion(each.arrays["labels"], classify_whole(each.input, engine)) for each in samples]
    return _rounded(metrics(np.sum(counts, axis=0)))


def _per_pixel_baseline(levels: Levels, labels: Levels) -> Levels:
    """The commonest class at each pair of filtered VV and VH: about the best that a rule on one pixel can do."""
    votes = np.zeros((len(CLASSES) + 1, 256, 256))
    np.add.at(votes, (labels, *levels), 1)
    return (gaussian_filter(votes[1:], (0, 2, 2)).argmax(axis=0) + 1).astype(np.uint8)[*levels]


def _rounded(scores: dict[str, float]) -> dict[str, float]:
    return {name: round(float(value), 3) for name, value in scores.items()}
