"""Smooth random variation."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def smooth_noise(rng: Generator, along: NDArray[np.floating], period: float) -> NDArray[np.floating]:
    """Return noise of about unit size that changes over about `period`. `along` rises from 0."""
    knots = rng.standard_normal(int(along[-1] / period) + 3)
    return np.interp(along / period + rng.random(), np.arange(len(knots)), knots)
