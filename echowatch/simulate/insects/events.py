"""Which events a stretch of migration holds, and which parts of them a radar could see."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.ingest.insects.scans import Instrument
from echowatch.ingest.reading import Floats
from echowatch.simulate.insects.migration import Migration, SimulatedEvent, Truth

# A layer is labelled where it stands this many standard deviations above both its flanks, over 20 minutes.
MIN_SIGNIFICANCE, MIN_CONTRAST, MIN_MINUTES = 3.3, 1.25, 25
MIN_VISIBLE_SHARE, MIN_BURST_OCCUPANCY = 0.5, 0.2


def random_bursts(migration: Migration, background: Floats) -> list[SimulatedEvent]:
    """Draw take-offs and landings near sunrise and sunset. A landing ends before the take-off that follows it."""
    rng, last = migration.rng, migration.minutes[-1]
    lifts = [
        event + rng.uniform(earliest, latest)
        for from_sun, earliest, latest in ((migration.from_sunrise, -45, 30), (migration.from_sunset, 0, 45))
        for event in np.unique((migration.minutes - from_sun).round(-1))
    ]
    landings = [lift - rng.uniform(110, 170) for lift in lifts]
    bursts = [migration.landing(t, background) for t in landings if -90 < t < last + 200 and rng.random() < 0.6]
    aloft = background + sum(burst.expected for burst in bursts)
    take_off = migration.ascent if migration.slow else migration.take_off
    bursts += [take_off(t, aloft) for t in lifts if -90 < t < last and rng.random() < 0.65]
    total = background + sum(burst.expected for burst in bursts)
    return [burst for burst in bursts if _stands_out(migration, burst, total - burst.expected)]


def _stands_out(migration: Migration, burst: SimulatedEvent, rest: Floats) -> bool:
    """Return whether a burst can be seen among the other insects. Where presence is saturated, it cannot."""
    if not (inside := migration.heights < np.nan_to_num(burst.truth.top_m)).any():
        return True
    own, rest = burst.expected[inside], rest[inside]
    if migration.instrument.presence:
        return bool((np.exp(-rest) * -np.expm1(-own)).mean() > MIN_BURST_OCCUPANCY)
    return bool(own.sum() > rest.sum())


def random_layers(migration: Migration, background: Floats, bursts: list[SimulatedEvent]) -> list[SimulatedEvent]:
    """Draw layers, some of them fed by a take-off or lying beside another layer."""
    rng, minutes = migration.rng, migration.minutes
    fed = [minutes[np.isfinite(b.truth.top_m)][-1:] for b in bursts if b.truth.kind == "insect-take-off"]
    layers: list[SimulatedEvent] = []
    per_hour = rng.choice([0.25, 0.5, 0.9]) * (1 + migration.instrument.presence)
    for _ in range(rng.poisson(per_hour * minutes[-1] / 60 + 0.5)):
        beside = layers[-1].truth if layers and rng.random() < 0.4 else None
        starts = [rng.uniform(-150, minutes[-1])] * 2 + [float(end[0]) - rng.uniform(0, 25) for end in fed if len(end)]
        if beside is not None and np.isfinite(beside.top_m).any():
            starts = [rng.choice(minutes[np.isfinite(beside.top_m)]) - rng.uniform(0, 100)]
        for layer in migration.layers(rng.choice(starts), background, beside):
            layers.append(_absorbed_by(layer, layers, minutes))
    return layers


def _absorbed_by(layer: SimulatedEvent, others: list[SimulatedEvent], minutes: Floats) -> SimulatedEvent:
    """End a layer where it runs into another, since it is no longer a separate instance."""
    kind, bottom, top = layer.truth
    margin = 0.1 * (top - bottom) + 6
    reaches = [_lengthened(other.truth, minutes) for other in others]
    met = np.any([(bottom - margin < high) & (low < top + margin) for low, high in reaches], axis=0)
    if not np.any(met):
        return layer
    after = minutes - minutes[np.argmax(met)]
    truth = Truth(kind, *(np.where(after < 0, edge, np.nan) for edge in (bottom, top)))
    left = np.exp(-after.clip(0) / 8) * np.isfinite(truth.top_m).any()
    return SimulatedEvent(truth, layer.expected * left, layer.depletion * left)


def _lengthened(truth: Truth, minutes: Floats) -> tuple[Floats, Floats]:
    """Extend a layer by 40 minutes each way, since one that starts where another has just ended is the same."""
    known = minutes[is_there := np.isfinite(truth.top_m)]
    if not len(known):
        return truth.bottom_m, truth.top_m
    near = (minutes > known[0] - 40) & (minutes < known[-1] + 40)
    low, high = (np.where(near, np.interp(minutes, known, edge[is_there]), np.nan) for edge in truth[1:])
    return low, high


def visible_layers(
    migration: Migration, layers: list[SimulatedEvent], background: Floats, sensitivity: Floats
) -> tuple[list[SimulatedEvent], Floats]:
    """Return the layers that the radar can see, and the expected counts with only those.

    The others are removed from the sky, so that no layer is left in it without a label.
    """

    def total(layers: list[SimulatedEvent]) -> Floats:
        return background * math.prod(1 - layer.depletion for layer in layers) + sum(layer.expected for layer in layers)

    expected, kept = total(layers), []
    for layer in layers:
        truth = _where_visible(migration, layer.truth, expected, sensitivity)
        seen, alive = (np.isfinite(each.top_m).sum() * migration.minutes[1] for each in (truth, layer.truth))
        if seen > max(MIN_MINUTES, MIN_VISIBLE_SHARE * alive):
            kept.append(layer._replace(truth=truth))
    return kept, total(kept)


def _where_visible(migration: Migration, truth: Truth, expected: Floats, sensitivity: Floats) -> Truth:
    z, depth = migration.heights, np.nan_to_num(truth.top_m - truth.bottom_m, nan=1)
    offset = (z - np.nan_to_num((truth.top_m + truth.bottom_m) / 2, nan=-1e4)) / depth
    peak = np.where(np.abs(offset) < 0.5, expected, 0).max(axis=0)
    flanks = [np.where((side * offset > 0) & (side * offset < 1.6), expected, np.inf).min(axis=0) for side in (-1, 1)]
    # A layer may leave the picture through the top.
    flanks[1][(offset[-1] > 0) & (offset[-1] < 0.9)] = 0
    flank = np.minimum(np.maximum(*flanks), peak)
    gain = np.where(np.abs(offset) < 0.5, sensitivity, 0).max(axis=0)
    cells = 20 / migration.minutes[1] * np.minimum(depth, 150) / (z[1, 0] - z[0, 0])
    steps = [_in_deviations(level * gain, cells, migration.instrument) for level in (peak, flank)]
    clear = (steps[0] - steps[1] > MIN_SIGNIFICANCE) & (peak > MIN_CONTRAST * flank)
    mostly = cv2.blur(clear.astype(np.float32), (1, round(25 / migration.minutes[1]))).ravel() > 0.45
    return Truth(truth.kind, *(np.where(mostly, edge, np.nan) for edge in truth[1:]))


def _in_deviations(expected: Floats, cells: Floats, instrument: Instrument) -> Floats:
    """Put an expected count on a scale where the noise of the mean of so many cells is 1."""
    # Neighbouring cells of a cloud radar are far from independent.
    if instrument.presence:
        return 2 * np.arcsin(np.sqrt(0.98 * -np.expm1(-expected))) * np.sqrt(cells / 5)
    if instrument.reflectivity:
        # Insects differ in size, so even a crowded cell stays noisy.
        return 4 * np.arcsinh(np.sqrt(expected) / 2) * np.sqrt(cells / 9)
    return 2 * np.sqrt(expected * cells / 3)


def unbroken_parts(truth: Truth, seen: NDArray[np.bool_], minutes: Floats, instrument: Instrument) -> list[Truth]:
    """Split an instance wherever it is out of sight for over 20 minutes, and drop the short parts."""
    bottom, top = (edge.clip(*instrument.edges[[0, -1]]) for edge in truth[1:])
    scans = np.flatnonzero(seen & (top > bottom))
    parts = []
    for part in np.split(scans, np.flatnonzero(np.diff(minutes[scans]) > 20) + 1):
        if len(part) * minutes[1] >= (MIN_MINUTES if truth.kind == "insect-layer" else 12):
            within = np.isin(np.arange(len(minutes)), part)
            parts.append(Truth(truth.kind, np.where(within, bottom, np.nan), np.where(within, top, np.nan)))
    return parts
