"""ObjectAug: each echo is lifted out, resized and shifted a little, and put back on an inpainted background."""

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.ingest.eiscat.profiles import Floats
from echowatch.simulate.eiscat.mesosphere import Mesosphere

MAX_CHANGE = 3


def with_objects_moved(rng: Generator, patch: Mesosphere, background: Floats) -> Mesosphere:
    density, mask = background.copy(), np.zeros_like(patch.pmse)
    # Echoes one cell apart are one object.
    count, objects = cv2.connectedComponents(cv2.dilate(patch.pmse.astype(np.uint8), np.ones((2, 2), np.uint8)))
    for label in range(1, count):
        echo = (objects == label) & patch.pmse
        rows, columns = _sources(rng, echo)
        lands = np.pad(echo, 1)[np.ix_(rows + 1, columns + 1)]
        density[lands] = np.pad(patch.log_density, 1)[np.ix_(rows + 1, columns + 1)][lands]
        mask |= lands
    return patch._replace(log_density=np.where(np.isnan(patch.log_density), np.nan, density), pmse=mask)


def _sources(rng: Generator, echo: np.ndarray) -> list[np.ndarray]:
    """For each axis, where each cell takes its value from; one beyond either end stands for outside."""
    growth = rng.integers(-MAX_CHANGE, MAX_CHANGE + 1) * (rng.random() < 0.5)
    shifts = rng.integers(-MAX_CHANGE, MAX_CHANGE + 1, 2) * (rng.random() < 0.5)
    sources = []
    for cells, shift, size in zip(np.nonzero(echo), shifts, echo.shape, strict=True):
        first, length = int(cells.min()), int(np.ptp(cells)) + 1
        new_length = max(length + int(growth), 1)
        new_first = first + shift - (new_length - length) // 2
        source = first + np.floor((np.arange(size) - new_first + 0.5) * length / new_length)
        sources.append(source.astype(int).clip(-1, size))
    return sources
