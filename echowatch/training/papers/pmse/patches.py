"""Pictures cut into the paper's patches, its image-level augmentations, and patches as the network's input."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.random import Generator

from echowatch.detectors.pmse.scene import network_input
from echowatch.ingest.eiscat.profiles import CEILING, FLOOR, MAX_GATES
from echowatch.simulate.eiscat.mesosphere import Mesosphere

COLUMNS = 64
TRAINING_OVERLAP = 0.3
CONTRAST = (0.8, 1.2)


def cut(pictures: Iterable[Mesosphere], overlap: float = 0.0) -> list[Mesosphere]:
    """The last patch of a picture may be narrower."""
    shared = round(COLUMNS * overlap)
    return [
        Mesosphere(altitude_km, density[:, first : first + COLUMNS], mask[:, first : first + COLUMNS])
        for altitude_km, density, mask in pictures
        for first in range(0, max(mask.shape[1] - shared, 1), COLUMNS - shared)
    ]


def flipped(patch: Mesosphere, axis: int) -> Mesosphere:
    return patch._replace(log_density=np.flip(patch.log_density, axis), pmse=np.flip(patch.pmse, axis))


def with_contrast(rng: Generator, patch: Mesosphere) -> Mesosphere:
    mean = np.nanmean(patch.log_density)
    # The paper's pictures leave room beyond the fit's limits, so those move too.
    density = (mean + (patch.log_density - mean) * rng.uniform(*CONTRAST)).clip(FLOOR - 2, CEILING + 2)
    return patch._replace(log_density=density)


def stacked(patches: Sequence[Mesosphere]) -> tuple[np.ndarray, np.ndarray]:
    """Input planes and masks, padded to one size."""
    planes = np.zeros((len(patches), 3, MAX_GATES, COLUMNS), np.float32)
    masks = np.zeros((len(patches), 1, MAX_GATES, COLUMNS), np.float32)
    for index, (altitude_km, density, mask) in enumerate(patches):
        gates, columns = mask.shape
        planes[index, :, :, :columns] = network_input(density, altitude_km)
        masks[index, 0, :gates, :columns] = mask
    return planes, masks
