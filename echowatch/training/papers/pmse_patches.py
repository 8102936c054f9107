"""The PMSE paper's patches and their augmentation: flips, contrast, and ObjectAug with its inpainting network."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.pmse.scene import network_input
from echowatch.ingest.eiscat.profiles import CEILING, FLOOR, MAX_GATES
from echowatch.ingest.reading import Floats
from echowatch.simulate.eiscat.mesosphere import Mesosphere
from echowatch.training.loop import Schedule, TrainingBatch, fit
from echowatch.training.papers.unet import UNet

COLUMNS = 64
TRAINING_OVERLAP = 0.3
CONTRAST = (0.8, 1.2)
# The mean and standard deviation of log10 density in the paper's pictures.
MEAN, DEVIATION = 9.2158, 1.572
MAX_CHANGE = 3
LEVEL_STEP = 0.125
LEVELS = round((CEILING - FLOOR) / LEVEL_STEP) + 1
BATCH, DRAWINGS = 16, 5
CELLS_PER_HOLE, MAX_HOLE = 200, (10, 20)


def standardised(density: Tensor) -> Tensor:
    """Standardise densities. Cells that were not measured become zero, like the paper's padding."""
    return (density - MEAN) / DEVIATION * (density > 0)


def cut(pictures: Iterable[Mesosphere], overlap: float = 0.0) -> list[Mesosphere]:
    """Cut pictures into overlapping patches. The last patch of a picture may be narrower."""
    shared = round(COLUMNS * overlap)
    return [
        Mesosphere(altitude_km, density[:, first : first + COLUMNS], mask[:, first : first + COLUMNS])
        for altitude_km, density, mask in pictures
        for first in range(0, max(mask.shape[1] - shared, 1), COLUMNS - shared)
    ]


def flipped(patch: Mesosphere, axis: int) -> Mesosphere:
    """Flip a patch and its mask along an axis."""
    return patch._replace(log_density=np.flip(patch.log_density, axis), pmse=np.flip(patch.pmse, axis))


def with_contrast(rng: Generator, patch: Mesosphere) -> Mesosphere:
    """Change a patch's contrast at random."""
    mean = np.nanmean(patch.log_density)
    # The paper's pictures leave room beyond the fit's limits, so those move too.
    density = (mean + (patch.log_density - mean) * rng.uniform(*CONTRAST)).clip(FLOOR - 2, CEILING + 2)
    return patch._replace(log_density=density)


def stacked(patches: Sequence[Mesosphere]) -> tuple[np.ndarray, np.ndarray]:
    """Return the input planes and masks of patches, padded to one size."""
    planes = np.zeros((len(patches), 3, MAX_GATES, COLUMNS), np.float32)
    masks = np.zeros((len(patches), 1, MAX_GATES, COLUMNS), np.float32)
    for index, (altitude_km, density, mask) in enumerate(patches):
        gates, columns = mask.shape
        planes[index, :, :, :columns] = network_input(density, altitude_km)
        masks[index, 0, :gates, :columns] = mask
    return planes, masks


def with_objects_moved(rng: Generator, patch: Mesosphere, background: Floats) -> Mesosphere:
    """Apply ObjectAug: resize and shift each echo a little, and put it on an inpainted background."""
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
    """Return, for each axis, the index that each cell is copied from. An index beyond either end means outside."""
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


def inpainted(patches: Sequence[Mesosphere], width: int, steps: int, work: Path) -> list[Floats]:
    """Train an inpainter on the patches, and return several versions of each patch without its echoes."""
    network, rng = Inpainter(width), np.random.default_rng(0)
    # Starting from how common each level is spares it most of its training.
    background = np.concatenate([patch.log_density[~patch.pmse & np.isfinite(patch.log_density)] for patch in patches])
    network.unet.head.get_parameter("bias").data = _levels(torch.tensor(background)).bincount(minlength=LEVELS).log1p()
    fit(network, partial(_batch, patches=patches), _loss, Schedule(steps, 1e-2), work / "inpainting.pt")
    return [_backgrounds(network, patch, rng) for patch in patches]


class Inpainter(nn.Module):
    """A U-Net that gives each hidden cell a distribution over density levels.

    The filling is sampled from that. A best guess would be smooth, and the segmenter would learn to find echoes by
    the smooth area around them.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = UNet(3, LEVELS, width)

    def forward(self, planes: Tensor, hidden: Tensor) -> Tensor:
        density, height_km = planes[:, :1], planes[:, 1:2]
        return self.unet(torch.cat([standardised(density) * (1 - hidden), hidden, height_km / 5], dim=1))


def _hidden_cells(masks: np.ndarray) -> np.ndarray:
    """Grow the masks by one cell, since the labels miss an echo's faint edge."""
    return np.stack([cv2.dilate(mask[0], np.ones((3, 3), np.uint8))[None] for mask in masks])


def _batch(rng: Generator, patches: Sequence[Mesosphere]) -> TrainingBatch:
    """Hide random rectangles of background for the inpainter to fill. Echoes are hidden too, but are not targets."""
    planes, masks = stacked([patches[i] for i in rng.integers(len(patches), size=BATCH)])
    echoes, holes = _hidden_cells(masks), np.zeros_like(masks)
    for hole in holes[:, 0]:
        sizes = rng.integers(1, np.add(MAX_HOLE, 1), (hole.size // CELLS_PER_HOLE, 2))
        for (row, column), (height, width) in zip(rng.integers(0, hole.shape - sizes + 1), sizes, strict=True):
            hole[row : row + height, column : column + width] = 1
    holes *= (1 - echoes) * (planes[:, :1] > 0)
    return planes, holes + echoes, holes


def _levels(density: Tensor) -> Tensor:
    return ((density - FLOOR) / LEVEL_STEP).round().clamp(0, LEVELS - 1).long()


def _loss(network: Inpainter, planes: Tensor, hidden: Tensor, holes: Tensor) -> Tensor:
    entropy = functional.cross_entropy(network(planes, hidden).float(), _levels(planes[:, 0]), reduction="none")
    return (entropy * holes[:, 0]).sum() / holes.sum().clamp(min=1)


def _backgrounds(network: Inpainter, patch: Mesosphere, rng: Generator) -> Floats:
    planes, masks = stacked([patch])
    hidden, (gates, columns) = _hidden_cells(masks), patch.pmse.shape
    with torch.inference_mode():
        logits = network.eval()(torch.from_numpy(planes), torch.from_numpy(hidden))[0, :, :gates, :columns]
    up_to_level = logits.softmax(dim=0).cumsum(dim=0).numpy()[:-1]
    levels = (rng.random((DRAWINGS, 1, gates, columns)) > up_to_level).sum(axis=1)
    return np.where(hidden[0, 0, :gates, :columns] > 0, FLOOR + LEVEL_STEP * levels, patch.log_density).astype("f4")
