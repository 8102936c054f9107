"""The network that fills in the background behind echoes, for ObjectAug.

It gives each cell a distribution over levels, and the filling is drawn from that. A best guess would be smooth,
and the segmenter would learn to find echoes by the smooth patch around them.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.ingest.eiscat.profiles import CEILING, FLOOR, Floats
from echowatch.simulate.eiscat.mesosphere import Mesosphere
from echowatch.training.loop import Batch, fit
from echowatch.training.papers.pmse.network import standardised
from echowatch.training.papers.pmse.patches import stacked
from echowatch.training.papers.unet import UNet
from echowatch.training.schedule import Schedule

LEVEL_STEP = 0.125
LEVELS = round((CEILING - FLOOR) / LEVEL_STEP) + 1
BATCH, DRAWINGS = 16, 5
CELLS_PER_HOLE, MAX_HOLE = 200, (10, 20)


def inpainted(patches: Sequence[Mesosphere], width: int, steps: int, work: Path) -> list[Floats]:
    """For each patch, several drawings of it without its echoes, by a network that learns from these patches."""
    network, rng = Inpainter(width), np.random.default_rng(0)
    # Starting from how common each level is spares it most of its training.
    background = np.concatenate([patch.log_density[~patch.pmse & np.isfinite(patch.log_density)] for patch in patches])
    network.unet.head.get_parameter("bias").data = _levels(torch.tensor(background)).bincount(minlength=LEVELS).log1p()
    fit(network, partial(_batch, patches=patches), _loss, Schedule(steps, 1e-2), work / "inpainting.pt")
    return [_backgrounds(network, patch, rng) for patch in patches]


class Inpainter(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.unet = UNet(3, LEVELS, width)

    def forward(self, planes: Tensor, hidden: Tensor) -> Tensor:
        density, height_km = planes[:, :1], planes[:, 1:2]
        return self.unet(torch.cat([standardised(density) * (1 - hidden), hidden, height_km / 5], dim=1))


def _hidden_cells(masks: np.ndarray) -> np.ndarray:
    """A cell more than the label all round, since labels miss an echo's faint rim."""
    return np.stack([cv2.dilate(mask[0], np.ones((3, 3), np.uint8))[None] for mask in masks])


def _batch(rng: Generator, patches: Sequence[Mesosphere]) -> Batch:
    """The holes to learn from are rectangles of background; echoes are hidden too, and never asked for."""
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
