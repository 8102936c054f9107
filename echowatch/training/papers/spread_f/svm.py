"""The spread-F paper's support vector machine, trained in its primal form so that it can use the one training loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.spread_f.pictures import SIDE, Framing
from echowatch.engines.bundle import Array
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import BatchSampler, Schedule
from echowatch.training.papers.spread_f.pictures import FrozenFeaturesRecipe, PictureNet, clear_samples, each_picture
from echowatch.training.recipe import check_ranges

Kernel = Literal["linear", "quadratic", "cubic", "gaussian"]
DEGREES = {"linear": 1, "quadratic": 2, "cubic": 3}
# It sees the mean colour of each square of this many pixels.
BLOCK = 5
STEPS, RATE, BATCH = 2000, 0.05, 512
# Directions of the kernel's space that are weaker than this hold only rounding errors.
MIN_EIGENVALUE = 1e-3
# A picture on the margin then scores 0.88, or 0.12.
LOGIT_PER_MARGIN = 2.0


class SvmNet(PictureNet):
    """A linear classifier in the kernel's space, as far as some training pictures span it (Nystroem's method).

    It is an exact kernel machine if those are all the training pictures.
    """

    centre: Tensor
    scale: Tensor
    lengths: Tensor

    def __init__(self, framing: Framing, kernel: Kernel, vectors: int) -> None:
        super().__init__(framing)
        self.kernel = kernel
        self.products = nn.Conv2d(3, vectors, SIDE // BLOCK, bias=False).requires_grad_(False)
        self.basis = nn.Linear(vectors, vectors, bias=False).requires_grad_(False)
        self.head = nn.Linear(vectors, 1)
        self.register_buffer("centre", torch.zeros(self.products.weight.shape[1:]))
        self.register_buffer("scale", torch.ones(1))
        self.register_buffer("lengths", torch.zeros(vectors))

    def span(self, reduced: Tensor) -> None:
        """Take these reduced pictures as the vectors. The kernel's unit is a typical distance between two of them."""
        self.centre.copy_(reduced.mean(dim=0))
        distances = torch.pdist(reduced.flatten(1).unique(dim=0))
        # A few pages of another colour would make all the others look alike, but powers must not overflow.
        typical = distances.median() if self.kernel == "gaussian" else distances.square().mean().sqrt()
        self.scale.copy_(1 / typical.nan_to_num(1))
        self.products.weight.copy_((reduced - self.centre) * self.scale)
        self.lengths.copy_(_squared_lengths(self.products.weight)[:, 0])
        values, directions = torch.linalg.eigh(self._kernel(reduced).double())
        self.basis.weight.copy_((directions * torch.where(values > MIN_EIGENVALUE, values**-0.5, 0)).T)

    def features(self, pictures: Tensor) -> Tensor:
        """Return each picture's place in the kernel's space."""
        return self.basis(self._kernel(_reduced(pictures)))

    def logits(self, pictures: Tensor) -> Tensor:
        return LOGIT_PER_MARGIN * self.head(self.features(pictures))

    def _kernel(self, reduced: Tensor) -> Tensor:
        scaled = (reduced - self.centre) * self.scale
        products = self.products(scaled).flatten(1)
        if self.kernel == "gaussian":
            return torch.exp(2 * products - _squared_lengths(scaled) - self.lengths)
        return (1 + products) ** DEGREES[self.kernel]


def _reduced(pictures: Tensor) -> Tensor:
    return functional.avg_pool2d(pictures, BLOCK)


def _squared_lengths(reduced: Tensor) -> Tensor:
    return reduced.square().sum(dim=(1, 2, 3))[:, None]


@dataclass(frozen=True)
class Svm(FrozenFeaturesRecipe):
    """The recipe for the paper's SVM. `penalty` is its C, the cost of a picture inside the margin."""

    kernel: Kernel = "gaussian"
    penalty: float = 1.0
    vectors: int = 512

    method = "support vector machine"

    def network(self) -> nn.Module:
        check_ranges(self, vectors=(2, 8192))
        return SvmNet(self.framing, self.kernel, self.vectors)

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        clear = self.prepare(network, samples)
        chosen = [clear[index] for index in np.linspace(0, len(clear) - 1, self.vectors).round().astype(int)]
        network.span(torch.tensor(each_picture(network, chosen, _reduced, "vectors")).to(network.centre.device))
        return self.tuning_batches(network, samples, work)

    def tuning_batches(self, network: SvmNet, samples: Sequence[Sample], work: Path) -> BatchSampler:
        """The vectors stay as they are. A batch also says how many pictures share the cost of the weights."""
        draw, count = super().batches(network, samples, work), np.array([len(clear_samples(samples))])
        return lambda rng: (*draw(rng), count)

    def choose(self, rng: np.random.Generator, targets: Array) -> Array:
        return rng.permutation(len(targets))[:BATCH]

    def loss(self, network: SvmNet, features: Tensor, targets: Tensor, count: Tensor) -> Tensor:
        hinge = functional.relu(1 - (2 * targets - 1) * network.head(features).float()).mean()
        return self.penalty * hinge + network.head.weight.square().sum() / (2 * count[0])

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        return Schedule(STEPS, RATE, 0.0, optimiser="adam")

    def card(self, network: PictureNet) -> Mapping[str, Any]:
        return {**super().card(network), "precision": "float32"}  # the basis magnifies rounding errors
