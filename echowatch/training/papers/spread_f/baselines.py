"""The spread-F paper's seven-layer CNN and autoencoder. It describes neither, so their layers are our choice."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.spread_f.pictures import Framing
from echowatch.engines.bundle import Array
from echowatch.training.layers import conv_layer
from echowatch.training.loop import Schedule, warm_cosine
from echowatch.training.papers.spread_f.pictures import BATCH, PictureNet, PictureRecipe

CNN_WIDTHS, CNN_HIDDEN = (3, 16, 32, 32, 64, 64), 64
# Each stage's channels and stride. Together they leave 8 x 15 x 15 numbers of a picture.
ENCODER = ((3, 16, 5), (16, 32, 2), (32, 8, 2))
# How quickly the autoencoder's threshold follows the batches.
MOMENTUM = 0.1


class CnnNet(PictureNet):
    """Five convolutions, each of which halves the picture, and two dense layers."""

    def __init__(self, framing: Framing) -> None:
        super().__init__(framing)
        self.layers = nn.Sequential(*(conv_layer(*widths, stride=2) for widths in pairwise(CNN_WIDTHS)))
        self.head = nn.Sequential(nn.Linear(CNN_WIDTHS[-1], CNN_HIDDEN), nn.ReLU(), nn.Linear(CNN_HIDDEN, 1))

    def logits(self, pictures: Tensor) -> Tensor:
        # Without this, one white page among black ones would upset a batch's statistics.
        ink = _centred(pictures)
        ink = ink / (ink.square().mean(dim=(1, 2, 3), keepdim=True) + 1e-4).sqrt()
        return self.head(self.layers(ink).mean(dim=(2, 3)))


class AutoencoderNet(PictureNet):
    """Redraws normal ionograms, and takes a picture that it redraws badly for spread-F."""

    threshold: Tensor
    slope: Tensor

    def __init__(self, framing: Framing) -> None:
        super().__init__(framing)
        down = [nn.Conv2d(outer, inner, stride + 2, stride, 1) for outer, inner, stride in ENCODER]
        up = [nn.ConvTranspose2d(inner, outer, stride + 2, stride, 1) for outer, inner, stride in reversed(ENCODER)]
        self.layers = nn.Sequential(*(part for layer in down + up for part in (layer, nn.LeakyReLU(0.1))))[:-1]
        self.register_buffer("threshold", torch.zeros(1))
        self.register_buffer("slope", torch.zeros(1))

    def errors(self, pictures: Tensor) -> Tensor:
        """Return a column with each redrawn picture's mean squared error, as a logarithm so that no page dominates."""
        ink = _centred(pictures)
        return torch.log((self.layers(ink).float() - ink).square().mean(dim=(1, 2, 3))[:, None] + 1e-6)

    def logits(self, pictures: Tensor) -> Tensor:
        return self.slope * (self.errors(pictures) - self.threshold)

    def calibrate(self, normal: Tensor, spread: Tensor) -> None:
        """Move towards the linear discriminant of these errors."""
        self.threshold.lerp_((normal.mean() + spread.mean()) / 2, MOMENTUM)
        self.slope.lerp_((spread.mean() - normal.mean()) / ((normal.var() + spread.var()) / 2 + 1e-3), MOMENTUM)


def _centred(pictures: Tensor) -> Tensor:
    return pictures - pictures.mean(dim=(2, 3), keepdim=True)


@dataclass(frozen=True)
class _FromScratch(PictureRecipe):
    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        """The rate decays, so that the running statistics end up matching the weights."""
        return replace(super().schedule(samples, fine_tuning), shape=warm_cosine, cpu_bfloat16=True)


@dataclass(frozen=True)
class SimpleCnn(_FromScratch):
    """The recipe for the paper's handcrafted CNN."""

    method = "seven-layer CNN"

    def network(self) -> nn.Module:
        return CnnNet(self.framing)

    def loss(self, network: CnnNet, planes: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network.logits(network.pictures(planes)).float(), targets)


@dataclass(frozen=True)
class Autoencoder(_FromScratch):
    """The recipe for the paper's autoencoder. Spread-F pictures only set its threshold."""

    method = "autoencoder"

    def network(self) -> nn.Module:
        return AutoencoderNet(self.framing)

    def choose(self, rng: Generator, targets: Array) -> Array:
        """The first half of a batch is normal, and the second is spread-F."""
        return np.concatenate([rng.choice(np.flatnonzero(targets == target), BATCH // 2) for target in (0, 1)])

    def loss(self, network: AutoencoderNet, planes: Tensor, _targets: Tensor) -> Tensor:
        normal, spread = network.pictures(planes).chunk(2)
        errors = network.errors(normal)
        with torch.no_grad():
            network.calibrate(errors, network.errors(spread))
        return errors.mean()

    def card(self, network: PictureNet) -> Mapping[str, Any]:
        return {**super().card(network), "precision": "float32"}  # the errors are too small for float16
