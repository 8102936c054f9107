"""What a sounder hears besides its own echoes, and the frequencies at which it hears nothing."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from echowatch.simulate.ionograms.canvas import smooth_noise
from echowatch.simulate.ionograms.sounder import Sounder


def interference(rng: Generator, sounder: Sounder, harsh: bool) -> NDArray[np.float32]:
    """Return the decibels of receiver noise, broadcast stations on single frequencies, and whole crowded bands."""
    f, rows = sounder.frequencies, sounder.heights.size
    crowding = rng.random() ** (1 if harsh else 4)
    level = np.full_like(f, rng.uniform(-4, 1) + 3.5 * crowding + 2.5 * (harsh and rng.random() < 0.1))
    level += (rng.random(f.size) < 0.005 + 0.06 * crowding) * rng.uniform(2, 9, f.size)
    for _ in range(rng.poisson(0.15 + crowding)):
        level += (np.abs(f - rng.choice(f)) < rng.uniform(0.1, 1.3)) * rng.uniform(2, 7) * rng.random(f.size)
    noise = 2.4 * rng.standard_normal((rows, f.size), np.float32) + level.astype(np.float32)
    for _ in range(rng.poisson(rng.choice([1, 6, 30]) if harsh else 1)):
        row, column = rng.integers(rows), int(f.size * rng.random() ** 1.5)
        noise[row : row + 2 + int(rng.exponential(rows / 25)), column : column + rng.choice([1, 1, 1, 2, 3])] += 13
    for _ in range(rng.poisson(0.25 if harsh else 0.05)):
        # Some receivers hear their own switching at one fixed range.
        row = rng.integers(rows)
        noise[row : row + rng.integers(1, 4), smooth_noise(rng, f.size, 1, 8) > rng.uniform(-1.5, 1)] += 16
    if harsh and rng.random() < 0.5:
        ground_wave = smooth_noise(rng, f.size, 1, 8) > rng.uniform(-3, 1)
        noise[: rng.integers(1, 2 + rows // 50), ground_wave] += 20
    return noise


def missing_bands(rng: Generator, sounder: Sounder) -> NDArray[np.bool_]:
    """Return the frequencies that the licence forbids, or that interference drowned."""
    f = sounder.frequencies
    missing = rng.random(f.size) < rng.choice([0, 0, 0, 0.05, 0.2])
    for _ in range(rng.poisson(rng.choice([0.3, 4]))):
        centre = rng.uniform(2, 12)
        missing |= np.abs(f - centre) < centre * rng.uniform(0.008, 0.04)
    return missing
