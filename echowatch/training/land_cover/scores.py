"""The scores in the shipped land-cover model's card."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from echowatch.core.land_classes import CLASSES, UNCLASSIFIED, WATER
from echowatch.core.records import Detection, Observation
from echowatch.core.times import DAY_S
from echowatch.detectors.land_cover.changes import changes_at
from echowatch.detectors.land_cover.levels import Levels
from echowatch.detectors.land_cover.passes import Pass, passes_in
from echowatch.detectors.land_cover.payload import SURE_BIT, MapReducer, Summary, pack
from echowatch.detectors.land_cover.tiling import classify_whole, strips_of
from echowatch.detectors.land_cover.tracker import REACH_S
from echowatch.engines.engine import Engine
from echowatch.ingest.sar.grid import Grid
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.land_cover import confusion, metrics
from echowatch.training.land_cover.batches import class_set
from echowatch.training.land_cover.patches import bigearthnet, patch_levels, read_bands
from echowatch.training.land_cover.recipe import simulated_samples

THRESHOLDS_DB, SMOOTHING_PIXELS = np.arange(-26, -9, 0.5), (5, 9, 15)
# Two satellites repeat a track every six days.
TRACK_REPEAT_HOURS = 6 * DAY_S // 3600

Judged = Sequence[tuple[Sample, Engine]]
"""Samples, each with a model that did not learn from it."""


def held_out_blocks(engine: Engine, levels: Levels, labels: Levels, held_out: NDArray[np.bool_]) -> dict[str, Any]:
    """Score a model and a per-pixel baseline on the held-out blocks of a scene."""
    baseline = _per_pixel_baseline(levels, labels * ~held_out)
    return {
        **_rounded(metrics(confusion(labels * held_out, classify_whole(levels, engine)))),
        "labelled_pixels": int(np.count_nonzero(labels * held_out)),
        "per_pixel_baseline": _rounded(metrics(confusion(labels * held_out, baseline))),
    }


def _per_pixel_baseline(levels: Levels, labels: Levels) -> Levels:
    """Classify each pixel as the commonest class at its VV and VH. No rule on one pixel can do much better."""
    votes = np.zeros((len(CLASSES) + 1, 256, 256))
    np.add.at(votes, (labels, *levels), 1)
    return (gaussian_filter(votes[1:], (0, 2, 2)).argmax(axis=0) + 1).astype(np.uint8)[*levels]


def class_shares(engine: Engine, levels: Levels) -> dict[str, float]:
    """Return the share of a scene that a model puts in each class."""
    counts = np.bincount(classify_whole(levels, engine)[levels[0] > 0], minlength=len(CLASSES) + 1)
    return _rounded(dict(zip((UNCLASSIFIED, *CLASSES), counts / counts.sum(), strict=True)))


def single_class_patches(engine: Engine, data: Path) -> dict[str, Any]:
    """Return a model's pixel accuracy on BigEarthNet's single-class patches."""
    shares: dict[str, list[float]] = {}
    for path, (code, *others) in bigearthnet(data):
        if not others:
            right = classify_whole(patch_levels(read_bands(path)), engine) == code
            shares.setdefault(CLASSES[code - 1], []).append(round(float(right.mean()), 3))
    return {name: {"pixel_accuracy": round(float(np.mean(each)), 3), "by_patch": each} for name, each in shares.items()}


def simulated_scores(engine: Engine, count: int, seed: int) -> dict[str, float]:
    """Score a model on simulated landscapes."""
    samples = simulated_samples(count, seed, speckle_filter=True)
    counts = [confusion(each.arrays["labels"], classify_whole(each.input, engine)) for each in samples]
    return _rounded(metrics(np.sum(counts, axis=0)))


def flood_scores(chips: Judged) -> dict[str, Any]:
    """Return the water IoU over all the chips' pixels, beside that of the threshold that is best in hindsight."""
    found = np.array([_overlap(chip, classify_whole(chip.input, engine) == WATER) for chip, engine in chips])
    rule, baseline = max(_thresholds([chip for chip, _ in chips]), key=lambda each: _iou(each[1].sum(axis=0)))
    return {
        "water_iou": _iou(found.sum(axis=0)),
        "best_threshold": {"rule": rule, "water_iou": _iou(baseline.sum(axis=0))},
        "by_chip": {
            chip.name: {
                "country": chip.group,
                "model": _iou(own),
                "threshold": _iou(other),
                "either_pixels": int(own[1]),
            }
            for (chip, _), own, other in zip(chips, found, baseline, strict=True)
        },
    }


def _thresholds(chips: Sequence[Sample]) -> Iterator[tuple[str, NDArray[np.int64]]]:
    for (band, name), side in product(enumerate(("VV", "VH")), SMOOTHING_PIXELS):
        planes = [cv2.blur(np.nan_to_num(chip.arrays["decibels"][band]), (side, side)) for chip in chips]
        for limit in THRESHOLDS_DB.tolist():
            counts = [_overlap(chip, plane < limit) for chip, plane in zip(chips, planes, strict=True)]
            yield f"{name} below {limit:g} dB, smoothed over {side} by {side} pixels", np.array(counts)


def _overlap(chip: Sample, found: NDArray[np.bool_]) -> list[int]:
    """Count the labelled pixels that are water in both the labels and the map, and in either."""
    is_water = (possible := chip.arrays["possible"]) == class_set([WATER])
    return [int(np.count_nonzero(found & is_water)), int(np.count_nonzero(found & (possible > 0) | is_water))]


def _iou(counts: NDArray[np.int64]) -> float:
    return round(float(counts[0] / max(counts[1], 1)), 3)


def series_scores(series: Judged) -> dict[str, Any]:
    """Put series through the change rule, and count how often a cell's class flips. Each series has equal weight."""
    by_series = {
        each.name: _steadiness(passes_of(each, engine)) for each, engine in series if len(each.arrays["dates"]) > 1
    }
    means = {
        name: np.mean([own[name] for own in by_series.values()]) for name in ("flips", "water_flips", UNCLASSIFIED)
    }
    return {**_rounded(means), "events": sum(len(own["events"]) for own in by_series.values()), "by_series": by_series}


def passes_of(series: Sample, engine: Engine) -> list[Pass]:
    """Map each date of a series as the daemon does, at an arbitrary place."""
    height, width = series.input[0].shape
    grid, observations = Grid("EPSG:32631", range(height), range(width)), []
    for number, (levels, time) in enumerate(zip(series.arrays["dates"], series.arrays["times"].tolist(), strict=True)):
        reducer = MapReducer(grid)
        for strip in strips_of(levels, engine):
            reducer.add(strip)
        summary = Summary(series.name, "S1", number, round(time / 3600) % TRACK_REPEAT_HOURS, time, time, crs=grid.crs)
        summary = replace(summary, bounds=(0, height, 0, width), brightness_db=reducer.brightness_db())
        observations.append(Observation(series.name, time, time, pack(summary, **reducer.arrays())))
    return passes_in(observations)


def _steadiness(passes: Sequence[Pass]) -> dict[str, Any]:
    """A flip is a cell with two different classes in successive passes of one track."""
    cells = {each: each.cells_on(each.grid) % SURE_BIT for each in passes}
    by_track = sorted(passes, key=lambda each: (each.summary.relative_orbit or 0, each.start))
    pairs = [(a, b) for a, b in pairwise(by_track) if a.is_comparable(b) and b.start - a.start <= REACH_S]
    before, after = (np.stack([cells[each] for each in side]) for side in zip(*pairs, strict=True))
    known = (before > 0) & (after > 0)
    shares = {
        "flips": (known & (before != after)).sum() / max(known.sum(), 1),
        "water_flips": (known & ((before == WATER) != (after == WATER))).sum() / max(known.sum(), 1),
        UNCLASSIFIED: np.mean(after == 0),
    }
    return {**_rounded(shares), "events": [_in_words(found) for each in passes for found in changes_at(each, passes)]}


def _in_words(change: Detection) -> str:
    return (
        f"{change.details['change']}, {change.details['hectares']:g} ha, after {change.details['previous_pass'][:10]}"
    )


def _rounded(scores: dict[str, Any]) -> dict[str, float]:
    return {name: round(float(value), 3) for name, value in scores.items()}
