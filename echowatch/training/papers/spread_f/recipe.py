"""The spread-F paper's transfer learning."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Bundle
from echowatch.errors import BadInput
from echowatch.training.datasets.sample import Sample
from echowatch.training.loop import Batch, Draw, choose_device, on_device
from echowatch.training.papers.borrowed import borrowings, compact_network
from echowatch.training.papers.spread_f.network import Framing, TransferNet
from echowatch.training.progress import with_progress
from echowatch.training.recipe import Recipe
from echowatch.training.schedule import Schedule, constant

STREAM = "spread-f"
# The batch is Keras's default; the paper gives none.
BATCH, EPOCHS = 32, 120
TARGETS = {"spread-f": 1.0, "normal": 0.0}


@dataclass(frozen=True)
class ResNet50Transfer(Recipe):
    backbone: str = "resnet50.tv_in1k"
    framing: Framing = "whole"
    pretrained: bool = True

    def network(self) -> nn.Module:
        return TransferNet(self.backbone, self.pretrained, self.framing, compact_network(STREAM))

    def network_of(self, base: Bundle) -> nn.Module:
        return replace(self, pretrained=False).network()

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> Draw:
        """Nothing is augmented and the backbone is frozen, so each picture goes through it once."""
        if not (judged := [sample for sample in samples if sample.label in TARGETS]):
            raise BadInput("no sounding is labelled spread-f or normal")
        if not (kept := work / "features.npy").exists():
            features = _features(network, judged)
            with atomic_write(kept) as file:
                np.save(file, features)
        features, targets = np.load(kept), np.array([[TARGETS[str(sample.label)]] for sample in judged], np.float32)

        def draw(rng: Generator) -> Batch:
            chosen = rng.integers(len(judged), size=BATCH)
            return features[chosen], targets[chosen]

        return draw

    def loss(self, network: TransferNet, features: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network.head(features).float(), targets)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        return Schedule(EPOCHS * -(-samples // BATCH), 1e-3, 0.0, optimiser="adam", shape=constant)

    def card(self, network: Any) -> Mapping[str, Any]:
        return {
            "summary": f"The spread-F paper's head on a frozen {self.backbone}, on {self.framing} pictures of the echo "
            "grid. The compact network gives the trace and the type of spread.",
            **borrowings(self.backbone if self.pretrained else None, STREAM),
        }


@dataclass(frozen=True)
class Vgg16Transfer(ResNet50Transfer):
    backbone: str = "vgg16.tv_in1k"


@dataclass(frozen=True)
class InceptionTransfer(ResNet50Transfer):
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
