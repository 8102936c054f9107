"""Simulating examples on every core."""

import logging
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import TypeVar

from echowatch.core.host import CPU_COUNT

log = logging.getLogger(__name__)

T = TypeVar("T")
CHUNK = 25


def simulate_many(make: Callable[[tuple[int, int]], T], count: int, seed: int) -> list[T]:
    """Each example has a seed of its own, so the result does not depend on the number of cores."""
    seeds = [(seed, index) for index in range(count)]
    if count <= 2 * CHUNK:  # fewer than would repay starting the processes
        return list(map(make, seeds))
    log.info("simulating %d examples", count)
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn")) as pool:
        return list(pool.map(make, seeds, chunksize=CHUNK))
