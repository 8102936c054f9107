"""The land-cover paper's three networks, each from random weights, as it found best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.land_classes import CLASSES
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.compact import is_filtered
from echowatch.training.loop import Batch, Draw
from echowatch.training.papers.land_cover.networks import HrNet, PaperLandCoverNet, enlarged, pspnet
from echowatch.training.papers.options import check_ranges
from echowatch.training.papers.unet import UNet
from echowatch.training.recipe import Recipe
from echowatch.training.schedule import Schedule

STEPS, CHECK_EVERY = 80_000, 1000


def polynomial(progress: float) -> float:
    """MMSegmentation's decay with a power of 0.9. A factor of 0.9 a step, as printed, would end learning at once."""
    return (1 - progress) ** 0.9


@dataclass(frozen=True)
class LandCoverRecipe(Recipe):
    batch: int = 8

    def __post_init__(self) -> None:
        check_ranges(self, batch=(1, 256))

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> Draw:
        network.speckle_filter = is_filtered(samples)

        def draw(rng: Generator) -> Batch:
            pairs = [_flipped(rng, samples[index]) for index in rng.integers(len(samples), size=self.batch)]
            return [np.stack(arrays) for arrays in zip(*pairs, strict=True)]

        return draw

    def loss(self, network: PaperLandCoverNet, tiles: Tensor, labels: Tensor) -> Tensor:
        classes = (labels * (tiles.amin(dim=1) > 0)).long() - 1
        logits = enlarged(network.logits(tiles).float(), tiles)
        return functional.cross_entropy(logits, classes, ignore_index=-1, reduction="sum") / (classes >= 0).sum().clamp(
            min=1
        )

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps, rate = (STEPS // 10, 3e-4) if fine_tuning else (STEPS, 3e-3)
        return Schedule(steps, rate, 0.0, optimiser="adam", shape=polynomial, check_every=CHECK_EVERY)

    def card(self, network: PaperLandCoverNet) -> Mapping[str, Any]:
        return {
            "summary": "One of the land-cover paper's networks, on the composite of VV, VH and their ratio.",
            "speckle_filter": network.speckle_filter,
        }


@dataclass(frozen=True)
class LandCoverUNet(LandCoverRecipe):
    width: int = 64

    def network(self) -> nn.Module:
        check_ranges(self, width=(1, 128))
        return PaperLandCoverNet(UNet(3, len(CLASSES), self.width))


@dataclass(frozen=True)
class LandCoverPspNet(LandCoverRecipe):
    backbone: str = "resnet50"

    def network(self) -> nn.Module:
        return PaperLandCoverNet(pspnet(self.backbone))


@dataclass(frozen=True)
class LandCoverHrNet(LandCoverRecipe):
    backbone: str = "hrnet_w48"

    def network(self) -> nn.Module:
        return PaperLandCoverNet(HrNet(self.backbone))


def _flipped(rng: Generator, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    axes = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
    return np.flip(sample.input, axes), np.flip(sample.arrays["labels"], axes)
