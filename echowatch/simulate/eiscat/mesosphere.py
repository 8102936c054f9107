"""Fitted electron density between 75 and 95 km, with exact PMSE labels.

The radar measures density plus noise. GUISDAP cannot fit a negative result and gives its lower limit, which
is why the weak lower half of a real picture is speckled with that value.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from echowatch.ingest.eiscat.profiles import CEILING, FLOOR, NO_POWER
from echowatch.ingest.reading import Floats
from echowatch.simulate.noise import smooth_noise


class Mesosphere(NamedTuple):
    """Simulated densities and their PMSE labels. Arrays with two axes are altitude by record, lowest first."""

    altitude_km: Floats
    log_density: Floats
    pmse: NDArray[np.bool_]


class Layer(NamedTuple):
    """The time, altitude and strength of one PMSE layer."""

    first_minute: float
    last_minute: float
    altitude_km: float = 85.0
    thickness_km: float = 1.8
    log_peak: float = 11.6
    heated: bool = False


def random_layers(rng: Generator, minutes: float) -> list[Layer]:
    """Draw one to three layers for a run of this length."""
    layers = []
    for _ in range(rng.integers(1, 4)):
        first = rng.uniform(-0.4, 0.9) * minutes
        shape = (rng.uniform(81, 88.5), rng.uniform(0.8, 3.5), rng.uniform(10.6, 12.8), rng.random() < 0.2)
        layers.append(Layer(first, first + rng.uniform(0.2, 1.5) * minutes, *shape))
    return layers


def simulate(
    rng: Generator, records: int, layers: list[Layer], disturbed: bool, gates: int = 56, record_s: float = 60
) -> Mesosphere:
    """Simulate a run that has these layers, with meteors, bad records and a calibration error.

    `disturbed` adds particle precipitation and sporadic E.
    """
    altitude = np.linspace(75, 95, gates)[:, None]
    minutes = np.arange(records) * record_s / 60
    background = _background(rng, altitude, minutes)
    if disturbed:
        background = background + _precipitation(rng, altitude, minutes) + _sporadic_e(rng, altitude, minutes)
    noise = 10 ** rng.uniform(8.0, 9.5) * np.sqrt(60 / record_s) * 10 ** (0.1 * smooth_noise(rng, minutes, 40))
    echo, pmse = np.zeros_like(background), np.zeros(background.shape, bool)
    for layer in layers:
        strength, extent = _echo(rng, layer, altitude, minutes)
        echo += strength
        pmse |= extent & (strength > 1.5 * background + 3 * noise)
    signal = background + echo + _meteors(rng, background.shape, record_s)
    scatter = 10 ** (rng.uniform(0, 0.3) * rng.random() * rng.standard_normal(signal.shape))
    log_density = _fit(rng, signal * scatter, noise, disturbed)
    return Mesosphere(altitude[:, 0], log_density, pmse)


def simulate_power(
    rng: Generator, records: int, layers: list[Layer], is_subtracted: bool, gates: int = 67, record_s: float = 60
) -> Mesosphere:
    """Simulate log10 of the power at an MST radar, which sees echoes, meteors and noise, but no D region.

    The noise is near 1e10, so a layer's `log_peak` of 11 is 10 dB above it. If it `is_subtracted`, as it is from a
    signal-to-noise ratio, its fluctuations have that size.
    """
    altitude = np.linspace(75, 95, gates)[:, None]
    minutes = np.arange(records) * record_s / 60
    noise = 10 ** (10 + rng.uniform(0, 0.08) * smooth_noise(rng, minutes, 60))
    has_interference = rng.random(records) < rng.uniform(0, 0.03)
    noise = noise * np.where(has_interference, 10 ** rng.uniform(0.3, 2.5, records), 1)
    scatter = rng.standard_normal((gates, records))
    echo = sum((_echo(rng, layer, altitude, minutes)[0] for layer in layers), np.zeros(scatter.shape))
    signal = echo * 10 ** (rng.uniform(0, 0.25) * rng.standard_normal(echo.shape)) + _meteors(rng, echo.shape, record_s)
    power = signal + noise * (1.5 * scatter if is_subtracted else np.exp(rng.uniform(0.02, 0.4) * scatter))
    return Mesosphere(altitude[:, 0], np.log10(np.maximum(power, 10**NO_POWER)).astype(np.float32), echo > 4e10)


def _background(rng: Generator, altitude: Floats, minutes: Floats) -> Floats:
    """The D region, and above a ledge the sunlit base of the E region."""
    top = rng.uniform(9.6, 11.1) + 0.12 * smooth_noise(rng, minutes, 120)
    ledge = rng.uniform(84, 91) + 0.6 * smooth_noise(rng, minutes, 45)
    e_region = 10 ** (top - rng.uniform(0.02, 0.08) * (95 - altitude)) / (
        1 + np.exp((ledge - altitude) / rng.uniform(0.6, 2.5))
    )
    return e_region + 10 ** (rng.uniform(7.8, 9.3) + rng.uniform(0.03, 0.1) * (altitude - 80))


def _precipitation(rng: Generator, altitude: Floats, minutes: Floats) -> Floats:
    """Curtains from above. Harder electrons reach lower, and the density falls off quickly below their peak."""
    flux = rng.uniform(10.2, 11.5) + rng.uniform(0.2, 0.6) * smooth_noise(rng, minutes, rng.uniform(3, 30))
    flux += rng.uniform(0, 0.2) * smooth_noise(rng, minutes, 1)
    peak = rng.uniform(90, 105) + 2 * smooth_noise(rng, minutes, rng.uniform(4, 30))
    depth = (peak - altitude) / rng.uniform(5, 10)
    return (
        10 ** np.minimum(flux, 12.1)
        * np.exp(0.5 * (1 + depth - np.exp(depth)))
        * (smooth_noise(rng, minutes, 35) > rng.uniform(-2, 0.3))
    )


def _sporadic_e(rng: Generator, altitude: Floats, minutes: Floats) -> Floats:
    height = rng.uniform(93, 96) + 0.4 * smooth_noise(rng, minutes, 40)
    strength = 10 ** (rng.uniform(10.5, 11.6) + 0.25 * smooth_noise(rng, minutes, 15)) * (rng.random() < 0.25)
    return strength * np.exp(-(((altitude - height) / rng.uniform(0.4, 1.0)) ** 2))


def _echo(rng: Generator, layer: Layer, altitude: Floats, minutes: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """A layer that rides gravity waves and sinks, and where it is within its own thickness."""
    liveliness = rng.uniform(0, 1)
    age = minutes - layer.first_minute
    waves = 0.5 * smooth_noise(rng, minutes, 25) + 0.25 * np.sin(2 * np.pi * minutes / rng.uniform(5, 20))
    centre = np.clip(layer.altitude_km + liveliness * (waves - np.clip(age, 0, 120) / 80), 80.5, 89.5)
    half = layer.thickness_km / 2 * np.exp(0.25 * liveliness * smooth_noise(rng, minutes, 12))
    level = layer.log_peak + liveliness * (0.3 * smooth_noise(rng, minutes, 15) + 0.12 * smooth_noise(rng, minutes, 1))
    if layer.heated:
        level -= rng.uniform(0.6, 2.5) * (minutes * 60 % 216 < 48)
    offset = np.abs(altitude - centre) / half
    is_on = (age >= 0) & (minutes < layer.last_minute)
    return 10 ** (level - 1.3 * offset ** rng.uniform(2, 8)) * is_on, offset < 1.15


def _meteors(rng: Generator, shape: tuple[int, ...], record_s: float) -> Floats:
    """Meteors and satellites: one record, and from one gate to many."""
    spikes = np.zeros(shape)
    for _ in range(rng.poisson(shape[1] * record_s / 3600 * rng.uniform(0, 6))):
        gate = rng.integers(shape[0] // 4, shape[0])
        spikes[gate : gate + rng.geometric(0.35), rng.integers(shape[1])] = 10 ** rng.uniform(10.5, 13)
    return spikes


def _fit(rng: Generator, density: Floats, noise: Floats, disturbed: bool) -> Floats:
    """Noise, bad records, fits that fail outright, and an error in the calibration."""
    is_bad = rng.random(density.shape[1]) < rng.uniform(0, 0.03 if disturbed else 0.01)
    noise = noise * np.where(is_bad, 10 ** rng.uniform(1, 3.5, density.shape[1]), 1)
    measured = density + noise * rng.standard_normal(density.shape)
    if rng.random() < 0.5:
        measured = np.where(is_bad, np.abs(measured), measured)
    measured[rng.random(density.shape) < rng.choice([0, 0, 0.02, 0.1])] = 0
    return np.log10(np.clip(measured * 10 ** rng.uniform(-0.3, 0.3), 10**FLOOR, 10**CEILING)).astype(np.float32)
