"""A stretch of migration as a radar records it, with noise, rain and faults."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import ndtr

from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.ingest.insects.scans import Instrument
from echowatch.ingest.reading import Floats
from echowatch.simulate.insects.events import random_bursts, random_layers, unbroken_parts, visible_layers
from echowatch.simulate.insects.migration import Migration, Truth

HPAR = Instrument(tuple(104.0 + 8 * row for row in range(175)), area_km2=2.276, latitude=37.3, longitude=118.65)
HPAR_SCAN_S, CLOUD_RADAR_SCAN_S = 66.0, 30.0


@dataclass(frozen=True)
class Recording:
    """What a simulated radar recorded, with the true outlines of the events."""

    instrument: Instrument
    start: Floats
    scan_s: float
    values: Floats
    """Scan by row. NaN is missing."""
    rain: NDArray[np.bool_]
    truths: list[Truth]


class ScanPlan(NamedTuple):
    """When, for how long and with which instrument to record."""

    start: float
    hours: float
    instrument: Instrument = HPAR
    scan_s: float = HPAR_SCAN_S
    empty: bool = False
    """No events, though all else may happen."""
    faults: bool = True
    wide: bool = False
    slow: bool = False
    """Whether take-off is a slow ascent."""


def cloud_radar(rng: Generator) -> Instrument:
    """Draw the height grid of a cloud radar, which records only the presence of insects."""
    heights = np.arange(rng.uniform(20, 160), 3000, rng.uniform(22, 36)).round(1)
    return replace(HPAR, heights_m=tuple(heights.tolist()), presence=True, area_km2=None)


def record(rng: Generator, plan: ScanPlan) -> Recording:
    """Simulate a migration and record it as the plan says."""
    instrument = plan.instrument
    start = plan.start + plan.scan_s * np.arange(round(plan.hours * 3600 / plan.scan_s))
    dawn, dusk = (
        minutes_from(event, start, instrument.latitude or 0, instrument.longitude or 0) for event in SUN_EVENTS
    )
    migration = Migration(
        rng, (start - start[0]) / 60, instrument.heights[:, None], dawn, dusk, instrument, plan.wide, plan.slow
    )
    background = migration.background()
    sensitivity = _sensitivity(rng, instrument) if plan.faults else np.ones((len(instrument.heights), 1))
    bursts = [] if plan.empty else random_bursts(migration, background)
    background = background + sum(burst.expected for burst in bursts)
    layers = [] if plan.empty else random_layers(migration, background, bursts)
    layers, expected = visible_layers(migration, layers, background, sensitivity)
    truths = [feature.truth for feature in bursts + layers]
    values = (
        _presence(rng, expected, sensitivity) if instrument.is_cloud_radar else _counts(rng, expected * sensitivity)
    )
    if instrument.reflectivity:
        values *= _reflectivity(migration, expected)
    rain = np.zeros(len(start), bool)
    if plan.faults:
        _add_faults(migration, values, rain)
    seen = ~rain & np.isfinite(values).any(axis=0)
    parts = [part for truth in truths for part in unbroken_parts(truth, seen, migration.minutes, instrument)]
    return Recording(instrument, start, plan.scan_s, values.T, rain, parts)


def _sensitivity(rng: Generator, instrument: Instrument) -> Floats:
    """A step at a fixed height, where a radar changes its pulse, and a loss near the ground."""
    z = instrument.heights[:, None]
    step_m = rng.uniform(250, 450) if rng.random() < 0.7 else rng.uniform(450, 1400)
    has_step = rng.random() < (0.6 if instrument.is_cloud_radar else 0.15)
    below = np.exp(rng.uniform(-1.8, 0.4)) if has_step else 1.0
    near_ground = 1 - rng.uniform(0, 0.6) * (rng.random() < 0.3) * np.exp(-(z - z[0]) / 80)
    return np.where(z < step_m, below, 1) * near_ground


def _counts(rng: Generator, expected: Floats) -> Floats:
    """Negative binomial, with a gain that each scan shares."""
    clumping = np.exp(rng.uniform(np.log(4), np.log(300)))
    gain = np.exp(rng.normal(0, rng.uniform(0, 0.15), expected.shape[1]))
    return rng.poisson(expected * gain * rng.gamma(clumping, 1 / clumping, expected.shape)).astype(np.float32)


def _presence(rng: Generator, expected: Floats, sensitivity: Floats) -> Floats:
    """One insect lights a few neighbouring cells, and even a dense swarm leaves the odd one dark."""
    blur = rng.uniform(0.3, 0.75, 2)
    field = cv2.GaussianBlur(rng.standard_normal(expected.shape, np.float32), (3, 3), blur[0], sigmaY=blur[1])
    most = rng.uniform(0.96, 1.04) * np.minimum(sensitivity, 1) ** rng.uniform(0, 0.2)
    return (ndtr(field / field.std()) < most * -np.expm1(-expected * sensitivity)).astype(np.float32)


def _reflectivity(migration: Migration, expected: Floats) -> Floats:
    """The summed echoes of a cell's insects, in mm⁶ m⁻³. Their sizes are log-normal, and so is nearly their sum."""
    rng, insects = migration.rng, np.maximum(migration.rng.poisson(expected), 1)
    # The beam widens with height, so one insect fills less of it.
    one_dbz = rng.uniform(-42, -20) - rng.uniform(5, 20) * np.log10(np.maximum(migration.heights, 100) / 1000)
    one_dbz = (
        one_dbz + migration.drift(rng.uniform(0, 2), 120) + rng.normal(0, rng.uniform(0, 1), len(migration.minutes))
    )
    variance = np.log1p(np.expm1((rng.uniform(3, 7) * np.log(10) / 10) ** 2) / insects)
    noise = cv2.GaussianBlur(rng.standard_normal(expected.shape), (3, 3), rng.uniform(0.3, 0.7))
    return insects * 10 ** (one_dbz / 10) * np.exp(np.sqrt(variance) * noise / noise.std() - variance / 2)


def _add_faults(migration: Migration, values: Floats, rain: NDArray[np.bool_]) -> None:
    rng, minutes, z = migration.rng, migration.minutes, migration.heights
    is_cloud_radar = migration.instrument.is_cloud_radar

    def spell(shortest: float, longest: float) -> NDArray[np.bool_]:
        start = rng.uniform(-20, minutes[-1])
        return (minutes > start) & (minutes < start + migration.log_uniform(shortest, longest))

    for _ in range(rng.poisson(minutes[-1] / 1400)):
        rain |= (shower := spell(10, 150))
        values[:, shower] = np.nan if is_cloud_radar else _rain_counts(migration, values)[:, shower]
    if is_cloud_radar:
        # Cloud, and insects that the classifier took for drizzle.
        patches = cv2.resize(
            rng.standard_normal((10, len(minutes) // 25 + 2)), values.shape[::-1], interpolation=cv2.INTER_CUBIC
        )
        values[(patches > rng.uniform(1.2, 5)) | (rng.random(values.shape) < rng.choice([0, 0.02]))] = np.nan
    for _ in range(0 if is_cloud_radar else rng.poisson(0.6)):
        clutter = (np.abs(z - rng.choice(z[:, 0])) < rng.choice([1, 1, 9])) & (spell(60, 900) | (rng.random() < 0.7))
        values += clutter * rng.poisson(np.nanmean(values) * migration.log_uniform(2, 40) + 1, values.shape)
    for _ in range(rng.poisson(0.6)):
        values[:, spell(2, 100)] = np.nan
    values[:, rng.random(len(minutes)) < rng.choice([0, 0, 0, 0.05])] = np.nan


def _rain_counts(migration: Migration, values: Floats) -> Floats:
    """Simulate counts in rain. A real detector's response is not known, so it may count drops or go blind."""
    rng, z = migration.rng, migration.heights
    if rng.random() < 0.3 and np.nanmean(values) > 0.5:
        return np.zeros_like(values)
    level = (np.nanmean(values) + 0.7) * migration.log_uniform(3, 40) * np.exp(migration.drift(rng.uniform(0, 0.6), 5))
    reaches = z > (rng.uniform(100, 600) if rng.random() < 0.25 else 0)
    return values + _counts(rng, level * reaches * np.exp(-z / migration.log_uniform(1500, 20_000)))
