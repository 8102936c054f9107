"""The land-cover paper's U-Net, PSPNet and HRNet. They start from random weights, which the paper found best."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.land_classes import ANY_LAND, CLASSES
from echowatch.detectors.land_cover.tiling import OUTPUT
from echowatch.errors import ConfigError
from echowatch.training.datasets.land_cover import UNFLATTENED
from echowatch.training.datasets.store import Sample
from echowatch.training.land_cover.recipe import features, is_filtered
from echowatch.training.layers import conv_layer
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch
from echowatch.training.papers.pretrained import backbone
from echowatch.training.papers.unet import UNet
from echowatch.training.recipe import Recipe, check_ranges

STEPS, CHECK_EVERY = 80_000, 1000


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    """Resize maps to the height and width of another tensor."""
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


def pspnet(encoder: str) -> nn.Module:
    """Build PSPNet as its authors did, with the whole ResNet and its last two stages dilated."""
    from segmentation_models_pytorch import PSPNet

    shape = {"encoder_depth": 5, "output_stride": 8, "upsampling": 2}
    try:
        return PSPNet(encoder, encoder_weights=None, psp_dropout=0.1, classes=len(CLASSES), **shape)
    except (KeyError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{encoder} is not an encoder that segmentation-models-pytorch can dilate") from error


class HrNet(nn.Module):
    """HRNetV2, whose head takes all four resolutions, enlarged to the finest."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone = backbone(name, False, features_only=True, feature_location="", out_indices=(1, 2, 3, 4))
        channels = sum(self.backbone.feature_info.channels())
        self.head = nn.Sequential(conv_layer(channels, channels, kernel=1), nn.Conv2d(channels, len(CLASSES), 1))

    def forward(self, x: Tensor) -> Tensor:
        finest, *others = self.backbone(x)
        return self.head(torch.cat([finest, *(enlarged(each, finest) for each in others)], dim=1))


class PaperLandCoverNet(nn.Module):
    """One of the paper's networks, applied to the composite of VV, VH and their ratio."""

    def __init__(self, segmenter: nn.Module) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.speckle_filter = False
        """Whether the tiles that it learns from were filtered."""

    def logits(self, tiles: Tensor) -> Tensor:
        """Return the class scores, at the tile's resolution or at a quarter of it."""
        return self.segmenter(features(tiles)[:, :3])

    def forward(self, tiles: Tensor) -> dict[str, Tensor]:
        return {OUTPUT: self.logits(tiles).softmax(dim=1)}


def polynomial(progress: float) -> float:
    """Return MMSegmentation's decay with power 0.9. The paper's factor of 0.9 a step would stop learning at once."""
    return (1 - progress) ** 0.9


@dataclass(frozen=True)
class LandCoverRecipe(Recipe):
    """The batches, loss and schedule that the paper's three networks share."""

    batch: int = 8

    def __post_init__(self) -> None:
        check_ranges(self, batch=(1, 256))

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        network.speckle_filter = is_filtered(samples)

        def draw(rng: Generator) -> TrainingBatch:
            pairs = [_flipped(rng, samples[index]) for index in rng.integers(len(samples), size=self.batch)]
            return [np.stack(arrays) for arrays in zip(*pairs, strict=True)]

        return draw

    def loss(self, network: PaperLandCoverNet, tiles: Tensor, labels: Tensor) -> Tensor:
        classes = (labels * (labels != ANY_LAND) * (tiles.amin(dim=1) > 0)).long() - 1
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
            "terrain_flattening": False,
            "input_array": UNFLATTENED,
        }


@dataclass(frozen=True)
class LandCoverUNet(LandCoverRecipe):
    """The recipe for the paper's U-Net."""

    width: int = 64

    def network(self) -> nn.Module:
        check_ranges(self, width=(1, 128))
        return PaperLandCoverNet(UNet(3, len(CLASSES), self.width))


@dataclass(frozen=True)
class LandCoverPspNet(LandCoverRecipe):
    """The recipe for the paper's PSPNet."""

    backbone: str = "resnet50"

    def network(self) -> nn.Module:
        return PaperLandCoverNet(pspnet(self.backbone))


@dataclass(frozen=True)
class LandCoverHrNet(LandCoverRecipe):
    """The recipe for the paper's HRNet."""

    backbone: str = "hrnet_w48"

    def network(self) -> nn.Module:
        return PaperLandCoverNet(HrNet(self.backbone))


def _flipped(rng: Generator, sample: Sample) -> tuple[np.ndarray, np.ndarray]:
    axes = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
    return np.flip(sample.arrays.get(UNFLATTENED, sample.input), axes), np.flip(sample.arrays["labels"], axes)
