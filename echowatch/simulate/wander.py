"""Smooth random variation, which every simulator needs."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray


def wander(rng: Generator, along: NDArray[np.floating], period: float) -> NDArray[np.floating]:
    """Of about unit size, changing over about `period`. `along` rises from 0."""
    knots = rng.standard_normal(int(along[-1] / period) + 3)
    return np.interp(along / period + rng.random(), np.arange(len(knots)), knots)
