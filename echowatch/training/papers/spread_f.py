"""The spread-F paper's transfer learning: a small trained head on a frozen ImageNet network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Bundle
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch, choose_device, constant, on_device
from echowatch.training.papers.pretrained import backbone, compact_network, normalised, pretrained_card_fields
from echowatch.training.progress import with_progress
from echowatch.training.recipe import Recipe
from echowatch.training.spread_f.recipe import check_network

Framing = Literal["whole", "cropped"]
SIDE, HIDDEN, DROPOUT = 300, 1024, 0.05
# Left, right, top and bottom: around the plot of a 700 by 600 Digisonde page, once that is scaled to SIDE.
MARGINS = (69, 26, 25, 40)
ECHO_COLOUR = (1.0, 0.0, 0.2)
STREAM = "spread-f"
# The batch is Keras's default; the paper gives none.
BATCH, EPOCHS = 32, 120
TARGETS = {"spread-f": 1.0, "normal": 0.0}


def painted(grids: Tensor, framing: Framing) -> Tensor:
    """Draw echo grids as red on white, with height upwards. A whole page has a frame and margins, but no text."""
    shade = torch.sqrt(grids.float()[:, :1] / FULL_CELL).flip(2)
    left, right, top, bottom = MARGINS if framing == "whole" else (0, 0, 0, 0)
    shade = functional.interpolate(shade, (SIDE - top - bottom, SIDE - left - right), mode="bilinear")
    plot = torch.cat([1 - shade * (1 - level) for level in ECHO_COLOUR], dim=1)
    if framing == "cropped":
        return plot
    return functional.pad(functional.pad(plot, (1, 1, 1, 1)), [margin - 1 for margin in MARGINS], value=1.0)


class TransferNet(nn.Module):
    """The paper's classifier, in which only the head learns.

    The paper removed unusable soundings manually. Here the compact network labels the echoes and finds the trace.
    """

    def __init__(self, name: str, pretrained: bool, framing: Framing, compact: nn.Module) -> None:
        super().__init__()
        self.framing, self.compact = framing, compact
        self.backbone = backbone(name, pretrained, features_only=True, out_indices=(-1,)).requires_grad_(False)
        (channels,) = self.backbone.feature_info.channels()
        self.head = nn.Sequential(nn.Linear(channels, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN, 1))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.head.train(mode)
        return self

    def features(self, grids: Tensor) -> Tensor:
        """Return the backbone's pooled features for each grid."""
        (maps,) = self.backbone(normalised(painted(grids, self.framing), self.backbone))
        return maps.mean(dim=(2, 3))

    def forward(self, grids: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = self.compact(grids)
        return outputs | {"spread": torch.sigmoid(self.head(self.features(grids)))}


@dataclass(frozen=True)
class ResNet50Transfer(Recipe):
    """The recipe for the paper's head on a frozen ResNet-50."""

    backbone: str = "resnet50.tv_in1k"
    framing: Framing = "whole"
    pretrained: bool = True

    def network(self) -> nn.Module:
        return TransferNet(self.backbone, self.pretrained, self.framing, compact_network(STREAM))

    def network_of(self, base: Bundle) -> nn.Module:
        check_network(base)
        return replace(self, pretrained=False).network()

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        """Compute each picture's features once, since nothing is augmented and the backbone is frozen."""
        if not (clear := [sample for sample in samples if sample.label in TARGETS]):
            raise BadInput("no sounding is labelled spread-f or normal")
        if not (kept := work / "features.npy").exists():
            features = _features(network, clear)
            with atomic_write(kept) as file:
                np.save(file, features)
        features, targets = np.load(kept), np.array([[TARGETS[str(sample.label)]] for sample in clear], np.float32)

        def draw(rng: Generator) -> TrainingBatch:
            chosen = rng.integers(len(clear), size=BATCH)
            return features[chosen], targets[chosen]

        return draw

    def loss(self, network: TransferNet, features: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network.head(features).float(), targets)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        return Schedule(EPOCHS * -(-samples // BATCH), 1e-3, 0.0, optimiser="adam", shape=constant)

    def card(self, network: Any) -> Mapping[str, Any]:
        return {
            "summary": f"The spread-F paper's head on a frozen {self.backbone}, on {self.framing} pictures of the echo "
            "grid. The compact network labels the echoes.",
            **pretrained_card_fields(self.backbone if self.pretrained else None, STREAM),
        }


@dataclass(frozen=True)
class Vgg16Transfer(ResNet50Transfer):
    """The recipe for the paper's head on a frozen VGG16."""

    backbone: str = "vgg16.tv_in1k"


@dataclass(frozen=True)
class InceptionTransfer(ResNet50Transfer):
    """The recipe for the paper's head on a frozen InceptionV3."""

    backbone: str = "inception_v3.tv_in1k"


def _features(network: TransferNet, samples: Sequence[Sample]) -> np.ndarray:
    device = choose_device()[0]
    size, parts = BATCH if device.type == "cuda" else 1, []
    network.to(device)
    with torch.no_grad():
        for first in with_progress(range(0, len(samples), size), "features"):
            grids = np.stack([sample.input for sample in samples[first : first + size]])
            parts.append(network.features(*on_device(network, [grids])).cpu().numpy())
    return np.concatenate(parts)
