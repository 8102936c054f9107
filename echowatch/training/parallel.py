"""Simulating examples on every core."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

T = TypeVar("T")


def simulate_many(make: Callable[[tuple[int, int]], T], count: int, seed: int) -> list[T]:
    """Each example has a seed of its own, so the result does not depend on the number of cores."""
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        return list(pool.map(make, [(seed, index) for index in range(count)], chunksize=25))
