"""UNet and UNet++ on electron density, after Domben et al. (2023). Each row of its tables is a set of options."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt
from torch import Tensor, nn
from torch.nn import functional

from echowatch.engines.bundle import Bundle
from echowatch.errors import ConfigError
from echowatch.ingest.eiscat.profiles import MAX_GATES
from echowatch.simulate.eiscat.mesosphere import Mesosphere
from echowatch.training.datasets.pmse import pictures
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch, on_device
from echowatch.training.papers.pmse_encoders import ENCODERS
from echowatch.training.papers.pmse_patches import (
    TRAINING_OVERLAP,
    cut,
    flipped,
    inpainted,
    stacked,
    standardised,
    with_contrast,
    with_objects_moved,
)
from echowatch.training.papers.unet import Encoder, UNet, UNetPlusPlus
from echowatch.training.recipe import Recipe, check_ranges

Architecture = Literal["unet", "unet++"]
HALF = MAX_GATES // 2
Objective = Literal["bce", "dice", "focal", "dice+bce", "dice+boundary-increase", "dice+boundary-rebalance"]
FOCAL_ALPHA, FOCAL_GAMMA = 0.8, 2.0
STEPS_PER_RISE = 5
# The boundary term alone is least for an empty mask, so some Dice always stays.
MAX_REBALANCE = 0.99
BATCH, STEPS, CHECK_EVERY = 8, 1500, 10
MAX_VALIDATION_PATCHES = 64
# The paper trains on 900 changed samples beside the 180 that they were made from.
OBJECT_AUG_SHARE = 900 / 1080
# Table 1: learning rate and weight decay, from random weights and with a pretrained encoder.
RATES = {
    ("unet", 32): ((0.008, 0.005), (0.003, 0.007)),
    ("unet", 64): ((0.006, 0.005), (0.003, 0.007)),
    ("unet++", 32): ((0.005, 0.005), (0.003, 0.006)),
    ("unet++", 64): ((0.002, 0.006), (0.001, 0.008)),
}


class PaperPmseNet(nn.Module):
    """The paper's UNet or UNet++, applied to the electron density alone."""

    def __init__(self, architecture: Architecture, width: int, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.unet = (UNet if architecture == "unet" else UNetPlusPlus)(1, 1, width, encoder)

    def logits(self, planes: Tensor) -> Tensor:
        """Return the logits of PMSE. As in the paper, a picture with few gates is first doubled in height."""
        picture = standardised(planes[:, :1])
        is_coarse = planes[:, 2:, HALF : HALF + 1, :1] == 0
        doubled = functional.interpolate(picture[:, :, :HALF], scale_factor=(2.0, 1.0))
        logits = self.unet(torch.where(is_coarse, doubled, picture))
        halved = functional.pad(functional.avg_pool2d(logits, (2, 1)), (0, 0, 0, HALF))
        return torch.where(is_coarse, halved, logits)

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        return {"pmse": torch.sigmoid(self.logits(planes))}


def increase(step: int) -> float:
    """Return the boundary term's weight at a step, under the paper's "increase" strategy."""
    return min(0.01 * (1 + step // STEPS_PER_RISE), 1)


def rebalance(step: int) -> float:
    """Return the boundary term's weight at a step, under the paper's "rebalance" strategy."""
    rises = np.arange(STEPS_PER_RISE, step + 1, STEPS_PER_RISE)
    return min(0.005 + float(np.select([rises < 100, rises < 300], [0.005, 0.01], 0.02).sum()), MAX_REBALANCE)


BOUNDARY_WEIGHTS = {"dice+boundary-increase": increase, "dice+boundary-rebalance": rebalance}


def losses(logits: Tensor, truth: Tensor, measured: Tensor, distances: Tensor, alpha: float) -> dict[Objective, Tensor]:
    """Return the six losses of the paper's Table 3, over the measured cells.

    `alpha` is the boundary term's weight. Dice is pooled over the batch, as in the author's code.
    """
    logits, cells = logits.float(), measured.sum().clamp(min=1)
    predicted, truth = torch.sigmoid(logits) * measured, truth * measured
    entropy = functional.binary_cross_entropy_with_logits(logits, truth, measured, reduction="none") / cells
    focus = torch.where(truth > 0, FOCAL_ALPHA, 1 - FOCAL_ALPHA) * (predicted - truth).abs() ** FOCAL_GAMMA
    dice = 1 - (2 * (predicted * truth).sum() + 1) / (predicted.sum() + truth.sum() + 1)
    boundary = (predicted * distances).sum() / cells
    return {
        "bce": entropy.sum(),
        "dice": dice,
        "focal": (focus * entropy).sum(),
        "dice+bce": dice + entropy.sum() / 2,
        "dice+boundary-increase": dice + alpha * boundary,
        "dice+boundary-rebalance": (1 - alpha) * dice + alpha * boundary,
    }


def signed_distances(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return each cell's distance to the mask's outline, negative inside. Without an outline it is zero."""
    if mask.all() or not mask.any():
        return np.zeros(mask.shape, np.float32)
    return np.where(mask, 1 - distance_transform_edt(mask), distance_transform_edt(~mask)).astype(np.float32)


def halving(times: int, progress: float) -> float:
    """Return the share of a learning rate that is halved so many times in a run."""
    return 0.5 ** int(progress * times)


@dataclass(frozen=True)
class PmseUNet(Recipe):
    """The recipe for the paper's experiments. The defaults are the first row of Table 2."""

    architecture: Architecture = "unet"
    width: int = 32
    objective: Objective = "dice"
    horizontal_flip: bool = False
    vertical_flip: bool = False
    contrast: bool = False
    object_aug: bool = False
    inpainting_steps: int = 1000
    halvings: int = 0
    """How often the learning rate halves in the run. 0 follows the author, which is too often for a shortened run."""
    pretrained: bool = False

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, 128), inpainting_steps=(1, 1_000_000))
        if self.pretrained and self.width not in ENCODERS:
            raise ConfigError(f"a pretrained encoder needs a width of 32 or 64, not {self.width}")

    def network(self, download: bool = True) -> nn.Module:
        encoder = ENCODERS[self.width].build(download) if self.pretrained else None
        return PaperPmseNet(self.architecture, self.width, encoder)

    def network_of(self, base: Bundle) -> nn.Module:
        return self.network(download=False)

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        patches = cut(pictures(samples), TRAINING_OVERLAP)
        backgrounds = inpainted(patches, min(self.width, 16), self.inpainting_steps, work) if self.object_aug else []

        def augmented(rng: Generator, index: int) -> Mesosphere:
            patch = patches[index]
            if self.object_aug and rng.random() < OBJECT_AUG_SHARE:
                patch = with_objects_moved(rng, patch, rng.choice(backgrounds[index]))
            for axis, wanted in enumerate((self.vertical_flip, self.horizontal_flip)):
                patch = flipped(patch, axis) if wanted and rng.random() < 0.5 else patch
            return with_contrast(rng, patch) if self.contrast and rng.random() < 0.5 else patch

        return lambda rng: _batch([augmented(rng, index) for index in rng.integers(len(patches), size=BATCH)])

    def loss(
        self, network: PaperPmseNet, planes: Tensor, truth: Tensor, distances: Tensor, *, ramp: float = 0
    ) -> Tensor:
        return losses(network.logits(planes), truth, (planes[:, :1] > 0).float(), distances, ramp)[self.objective]

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        rate, decay = RATES[self.architecture, 64 if self.width >= 64 else 32][self.pretrained]
        is_augmented = self.horizontal_flip or self.vertical_flip or self.contrast or self.object_aug
        return Schedule(
            STEPS,
            rate / 10 if fine_tuning else rate,
            decay,
            optimiser="adam",
            # The paper gives no decay. These are from the author's two configurations.
            shape=partial(halving, self.halvings or STEPS // (150 if self.object_aug else 50)),
            ramp=BOUNDARY_WEIGHTS.get(self.objective),
            check_every=CHECK_EVERY,
            patience=20 if is_augmented else 10,
            cpu_bfloat16=True,
        )

    def validator(self, network: Any, samples: Sequence[Sample]) -> Callable[[], float]:
        """Validate by the loss, or by IoU if the loss's weights change during training."""
        patches = cut(pictures(samples))
        batch = _batch(patches[:: -(-len(patches) // MAX_VALIDATION_PATCHES)])
        if self.objective in BOUNDARY_WEIGHTS:
            return partial(_iou, network, batch)
        return lambda: -self.loss(network, *on_device(network, batch)).item()

    def card(self, network: Any) -> Mapping[str, Any]:
        return {
            "summary": f"The PMSE paper's {self.architecture} of width {self.width}, on electron density alone.",
            "training_data": [ENCODERS[self.width].credit] if self.pretrained else [],
        }


@dataclass(frozen=True)
class PmseBest(PmseUNet):
    """The paper's best recipe on its test split, which is the last row of Table 5."""

    architecture: Architecture = "unet++"
    width: int = 64
    objective: Objective = "dice+bce"
    horizontal_flip: bool = True
    contrast: bool = True
    object_aug: bool = True


def _batch(patches: Sequence[Mesosphere]) -> TrainingBatch:
    planes, masks = stacked(patches)
    return planes, masks, np.stack([signed_distances(mask[0] > 0)[None] for mask in masks])


def _iou(network: PaperPmseNet, batch: TrainingBatch) -> float:
    planes, truth, _ = on_device(network, batch)
    found, wanted = (network.logits(planes) > 0) & (planes[:, :1] > 0), truth > 0
    return float((found & wanted).sum() / (found | wanted).sum().clamp(min=1))
