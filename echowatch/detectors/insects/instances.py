"""Splitting the network's maps into instances, each a band of heights at every step in time.

The network shows where layers are, and also their centre lines. Layers that touch share one patch of the first
map but keep a line each in the second, so each line is followed through time and given its part of the patch.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.detectors.insects.heatmap import COLUMN_S, LOWEST_EDGE_M, ROW_EDGES_M, ROW_M
from echowatch.ingest.reading import Floats

LAYER, TAKE_OFF, LANDING = KINDS = ("insect-layer", "insect-take-off", "insect-landing")
MAPS = (LAYER, TAKE_OFF, LANDING, "centre", "rain")
STEP_S = 2 * COLUMN_S
MAX_GAP_S = 5 * STEP_S
MIN_STEPS = {LAYER: 5, TAKE_OFF: 3, LANDING: 3}
# Take-off and landing are tall, and reach down near the ground.
MIN_BURST_ROWS, MAX_BURST_BASE_M = 16, 400
INSIDE, MIN_CENTRE = 0.4, 0.15
MIN_SCORE = {LAYER: 0.72, TAKE_OFF: 0.7, LANDING: 0.72}
# Loose swarms resemble brief layers, so those must be clearer.
BRIEF_STEPS, MIN_BRIEF_LAYER_SCORE = 11, 0.85
# Two peaks of the centre map are two layers only if it dips this far between them.
MAX_VALLEY = 0.8
# No two bands that are further apart than this cost less than 1 to link.
MAX_JUMP_M = 60

Indices = NDArray[np.intp]


class Instance(NamedTuple):
    """One layer, take-off or landing: the steps at which it was seen, with its heights and score at each."""

    kind: str
    steps: Indices
    bottoms_m: Floats
    tops_m: Floats
    scores: Floats

    @property
    def score(self) -> float:
        """The mean score of its better half, since every instance fades at its ends."""
        better = sorted(self.scores.tolist())[len(self.scores) // 2 :]
        return sum(better) / len(better)


def find_instances(maps: Floats) -> list[Instance]:
    """Find the layers, take-offs and landings in the network's maps, which are by MAPS, row and step."""
    by_name = dict(zip(MAPS, maps, strict=True))
    bands = _layer_bands(by_name[LAYER], by_name["centre"])
    tracks = (np.array(track) for track in _follow(*bands[:3]) if len(track) >= MIN_STEPS[LAYER])
    found = [Instance(LAYER, *(values[track] for values in bands)) for track in tracks]
    found += [burst for kind in (TAKE_OFF, LANDING) for burst in _bursts(kind, by_name[kind])]
    return [each for each in found if _is_credible(each)]


def _is_credible(instance: Instance) -> bool:
    kind, steps = instance.kind, len(instance.steps)
    least = MIN_BRIEF_LAYER_SCORE if kind == LAYER and steps < BRIEF_STEPS else MIN_SCORE[kind]
    return steps >= MIN_STEPS[kind] and instance.score >= least


def link_cost(last: tuple[float, float], following: tuple[float, float], gap_s: float) -> float:
    """Return the cost of linking two bands, each a bottom and a top. Below 1, they may be the same layer."""
    (bottom, top), (next_bottom, next_top) = last, following
    shift, mean_depth = abs(bottom + top - next_bottom - next_top) / 2, (top - bottom + next_top - next_bottom) / 2
    return shift / (max(40.0, 0.5 * mean_depth) + gap_s / 40) + 0.3 * gap_s / MAX_GAP_S


def _layer_bands(inside: Floats, centre: Floats) -> tuple[Indices, Floats, Floats, Floats]:
    """Return the step, bottom, top and score of each layer at each step, in order of step and height."""
    line = cv2.GaussianBlur(centre * inside, (5, 1), 0) * (inside > INSIDE)
    # By step and row, with an empty row at each end.
    line, inside = (cv2.copyMakeBorder(cells, 1, 1, 0, 0, cv2.BORDER_CONSTANT).T.copy() for cells in (line, inside))
    peaks = _distinct_peaks(line)
    steps, rows = np.divmod(peaks, line.shape[1])
    bottoms, tops = (rows - 0.5 + way * _half_widths(inside.ravel(), peaks, way) for way in (-1, 1))
    for lower in np.flatnonzero((steps[:-1] == steps[1:]) & (tops[:-1] > bottoms[1:] - 1)).tolist():
        valley = _valley(line[steps[lower]].tolist(), int(rows[lower]), int(rows[lower + 1])) - 0.5
        tops[lower], bottoms[lower + 1] = min(tops[lower], valley), max(bottoms[lower + 1], valley)
    return steps, LOWEST_EDGE_M + ROW_M * bottoms, LOWEST_EDGE_M + ROW_M * tops, inside.ravel()[peaks]


def _distinct_peaks(line: Floats) -> Indices:
    """Return the flat indices of the peaks. Of two with no clear valley between them, only the higher counts."""
    flat = line.ravel()
    peaks = np.flatnonzero((flat[1:-1] > MIN_CENTRE) & (flat[1:-1] >= flat[:-2]) & (flat[1:-1] > flat[2:])) + 1
    while len(peaks) > 1:
        lower, upper = flat[peaks[:-1]], flat[peaks[1:]]
        joined = np.flatnonzero(np.minimum.reduceat(flat, peaks)[:-1] >= MAX_VALLEY * np.minimum(lower, upper))
        if not len(joined):
            break
        peaks = np.delete(peaks, joined + (upper <= lower)[joined])
    return peaks


def _half_widths(flat: Floats, peaks: Indices, way: int) -> Floats:
    """Return how many rows from each peak the map falls to half of its value there."""
    level, last = flat[peaks] / 2, peaks.copy()
    while (goes_on := flat[last + way] >= level).any():
        last += way * goes_on
    return np.abs(last - peaks) + (flat[last] - level) / (flat[last] - flat[last + way])


def _valley(line: list[float], low: int, high: int) -> int:
    """The lowest point between two peaks, and of several the one nearest halfway."""
    return min(range(low, high + 1), key=lambda row: (line[row], abs(2 * row - low - high)))


def _follow(steps: Indices, bottoms: Floats, tops: Floats) -> list[list[int]]:
    """Give each band to the nearest track, as its index. When two tracks meet, one goes on and the other ends."""
    step_of, bands = steps.tolist(), list(zip(bottoms.tolist(), tops.tolist(), strict=True))
    tracks: list[list[int]] = []
    live: list[list[int]] = []
    for step, group in groupby(range(len(bands)), step_of.__getitem__):
        unclaimed = list(group)
        live = [track for track in live if (step - step_of[track[-1]] - 1) * STEP_S <= MAX_GAP_S]
        costs = [
            (cost, place, band)
            for place, last in enumerate([track[-1] for track in live])
            for band in unclaimed
            if bands[band][0] - bands[last][1] < MAX_JUMP_M > bands[last][0] - bands[band][1]
            if (cost := link_cost(bands[last], bands[band], (step - step_of[last] - 1) * STEP_S)) < 1
        ]
        for _, place, band in sorted(costs):
            if band in unclaimed and step_of[live[place][-1]] < step:
                live[place].append(band)
                unclaimed.remove(band)
        started = [[band] for band in unclaimed]
        tracks += started
        live += started
    return tracks


def _bursts(kind: str, inside: Floats) -> Iterator[Instance]:
    if not len(reached := np.flatnonzero((is_inside := inside > INSIDE).any(axis=0))):
        return
    first, last = int(reached[0]), int(reached[-1]) + 1
    count, patch, stats, _ = cv2.connectedComponentsWithStats(is_inside[:, first:last].astype(np.uint8))
    for label, (left, base, width, height, _) in enumerate(stats[1:count].tolist(), 1):
        if height >= MIN_BURST_ROWS and ROW_EDGES_M[base] <= MAX_BURST_BASE_M:
            steps, own = np.arange(first + left, first + left + width), patch[:, left : left + width] == label
            bottoms, tops = ROW_EDGES_M[own.argmax(axis=0)], ROW_EDGES_M[len(own) - own[::-1].argmax(axis=0)]
            yield Instance(kind, steps, bottoms, tops, (inside[:, steps] * own).sum(axis=0) / own.sum(axis=0))
