"""Splitting the network's maps into instances, each a band of heights at every step in time.

The network shows where layers are, and also their centre lines. Layers that touch share one patch of the first
map but keep a line each in the second, so each line is followed through time and given its part of the patch.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.detectors.insects.heatmap import COLUMN_S, LOWEST_EDGE_M, ROW_M
from echowatch.ingest.reading import Floats

LAYER, TAKE_OFF, LANDING = KINDS = ("insect-layer", "insect-take-off", "insect-landing")
MAPS = (LAYER, TAKE_OFF, LANDING, "centre", "rain")
STEP_S = 2 * COLUMN_S
MAX_GAP_S = 5 * STEP_S
MIN_STEPS = {LAYER: 5, TAKE_OFF: 3, LANDING: 3}
# Take-off and landing are tall, and reach down near the ground.
MIN_BURST_ROWS, MAX_BURST_BASE_M = 16, 400
INSIDE, MIN_CENTRE = 0.4, 0.15
MIN_SCORE = {LAYER: 0.72, TAKE_OFF: 0.7, LANDING: 0.78}
# Loose swarms resemble brief layers, so those must be clearer.
BRIEF_STEPS, MIN_BRIEF_LAYER_SCORE = 11, 0.85
# Two peaks of the centre map are two layers only if it dips this far between them.
MAX_VALLEY = 0.8


class Band(NamedTuple):
    """The heights that an instance covers at one step in time."""

    step: int
    bottom_m: float
    top_m: float
    score: float


class Instance(NamedTuple):
    """One layer, take-off or landing, followed through time."""

    kind: str
    bands: list[Band]

    @property
    def score(self) -> float:
        """The mean score of its better half, since every instance fades at its ends."""
        scores = sorted(band.score for band in self.bands)
        return float(np.mean(scores[len(scores) // 2 :]))


def find_instances(maps: Floats) -> list[Instance]:
    """Find the layers, take-offs and landings in the network's maps, which are by MAPS, row and step."""
    by_name = dict(zip(MAPS, maps, strict=True))
    found = [Instance(LAYER, bands) for bands in _follow(_layer_bands(by_name[LAYER], by_name["centre"]))]
    found += [Instance(kind, bands) for kind in (TAKE_OFF, LANDING) for bands in _bursts(by_name[kind])]
    return [each for each in found if _is_credible(each)]


def _is_credible(instance: Instance) -> bool:
    kind, steps = instance.kind, len(instance.bands)
    least = MIN_BRIEF_LAYER_SCORE if kind == LAYER and steps < BRIEF_STEPS else MIN_SCORE[kind]
    return steps >= MIN_STEPS[kind] and instance.score >= least


def link_cost(last: tuple[float, float], following: tuple[float, float], gap_s: float) -> float:
    """Return the cost of linking two bands, each a bottom and a top. Below 1, they may be the same layer."""
    shift = abs(sum(last) - sum(following)) / 2
    mean_depth = (last[1] - last[0] + following[1] - following[0]) / 2
    return shift / (max(40.0, 0.5 * mean_depth) + gap_s / 40) + 0.3 * gap_s / MAX_GAP_S


def _layer_bands(inside: Floats, centre: Floats) -> Iterator[list[Band]]:
    """Yield the layers that cross each step."""
    centre = cv2.GaussianBlur(centre * inside, (5, 1), 0) * (inside > INSIDE)
    padded = np.pad(centre, ((1, 1), (0, 0)))
    is_peak = (centre > MIN_CENTRE) & (centre >= padded[:-2]) & (centre > padded[2:])
    for step in np.flatnonzero(is_peak.any(axis=0)).tolist():
        line, column = centre[:, step].tolist(), inside[:, step].tolist()
        peaks = _distinct(np.flatnonzero(is_peak[:, step]).tolist(), line)
        valleys = [_valley(line, a, b) for a, b in pairwise(peaks)]
        yield [
            Band(
                step,
                _metres(max(_edge(column, peak, -1), floor)),
                _metres(min(_edge(column, peak, 1), roof)),
                column[peak],
            )
            for peak, floor, roof in zip(peaks, [0, *valleys], [*valleys, len(line)], strict=True)
        ]


def _distinct(peaks: list[int], line: list[float]) -> list[int]:
    kept = peaks[:1]
    for peak in peaks[1:]:
        if min(line[kept[-1] : peak]) < MAX_VALLEY * min(line[kept[-1]], line[peak]):
            kept.append(peak)
        elif line[peak] > line[kept[-1]]:
            kept[-1] = peak
    return kept


def _valley(line: list[float], low: int, high: int) -> float:
    """The lowest point between two peaks, and of several the one nearest halfway."""
    return min(range(low, high + 1), key=lambda row: (line[row], abs(2 * row - low - high))) + 0.5


def _edge(column: list[float], row: int, direction: int) -> float:
    """Where the map falls to half of its value at `row`, in rows from the lowest edge."""
    level = column[row] / 2
    while 0 <= row + direction < len(column) and column[row + direction] >= level:
        row += direction
    beyond = column[row + direction] if 0 <= row + direction < len(column) else 0.0
    return row + 0.5 + direction * (column[row] - level) / (column[row] - beyond)


def _metres(rows: float) -> float:
    return LOWEST_EDGE_M + ROW_M * rows


def _follow(steps: Iterator[list[Band]]) -> list[list[Band]]:
    """Give each band to the nearest track. When two tracks meet, one goes on and the other ends."""
    tracks: list[list[Band]] = []
    for bands in steps:
        costs = sorted(
            (cost, t, b)
            for t, track in enumerate(tracks)
            if (gap_s := (bands[0].step - track[-1].step - 1) * STEP_S) <= MAX_GAP_S
            for b, band in enumerate(bands)
            if (cost := link_cost(track[-1][1:3], band[1:3], gap_s)) < 1
        )
        unclaimed = dict(enumerate(bands))
        for _, t, b in costs:
            if b in unclaimed and tracks[t][-1].step < bands[b].step:
                tracks[t].append(unclaimed.pop(b))
        tracks += [[band] for band in unclaimed.values()]
    return tracks


def _bursts(inside: Floats) -> Iterator[list[Band]]:
    count, patch, stats, _ = cv2.connectedComponentsWithStats((inside > INSIDE).view(np.uint8))
    for label in range(1, count):
        left, base, width, height, _ = stats[label].tolist()
        if height >= MIN_BURST_ROWS and _metres(base) <= MAX_BURST_BASE_M:
            rows = [np.flatnonzero(patch[:, step] == label) for step in range(left, left + width)]
            yield [
                Band(step, _metres(int(r[0])), _metres(int(r[-1]) + 1), float(inside[r, step].mean()))
                for step, r in enumerate(rows, left)
            ]
