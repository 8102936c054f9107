"""HFF-Net's training. With its three modules off, it is the paper's baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.engines.bundle import Bundle
from echowatch.training.datasets.sample import Sample
from echowatch.training.loop import Batch, Draw
from echowatch.training.papers.borrowed import borrowings, compact_network
from echowatch.training.papers.insects.heads import BACKGROUND
from echowatch.training.papers.insects.losses import Truths, cascade_loss
from echowatch.training.papers.insects.maps import ServedHffNet
from echowatch.training.papers.insects.network import Design, HffNet
from echowatch.training.papers.options import check_ranges
from echowatch.training.recipe import Recipe
from echowatch.training.schedule import Schedule

STREAM = "insects"
EPOCHS, SLOWER_FROM_EPOCHS = 22, (12, 16, 19)
# The paper's 22 epochs of 645 heatmaps. A smaller set is gone through more often.
MIN_STEPS = 1774
WARM_UP_SHARE, WARM_UP_START = 0.15, 0.01


def stepped(progress: float) -> float:
    warmth = min(WARM_UP_START + progress / WARM_UP_SHARE, 1)
    return warmth * 0.1 ** sum(progress * EPOCHS >= epoch for epoch in SLOWER_FROM_EPOCHS)


@dataclass(frozen=True)
class HffNetRecipe(Design, Recipe):
    pretrained: bool = True
    batch: int = 8

    def __post_init__(self) -> None:
        check_ranges(self, batch=(1, 64), channels=(1, 512), zoom=(1, 4))
        # TensorRT keeps at most 3,840 in a top-k, and each proposal has five candidates.
        check_ranges(self, proposals=(4, 768), instances=(1, self.proposals))

    def network(self) -> nn.Module:
        return ServedHffNet(HffNet(self, self.pretrained), compact_network(STREAM))

    def network_of(self, base: Bundle) -> nn.Module:
        return replace(self, pretrained=False).network()

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Draw:
        def draw(rng: Generator) -> Batch:
            return _batch([samples[index] for index in rng.integers(len(samples), size=self.batch)])

        return draw

    def loss(self, network: ServedHffNet, planes: Tensor, boxes: Tensor, kinds: Tensor, masks: Tensor) -> Tensor:
        return cascade_loss(network.hff_net, planes, Truths(boxes, kinds, masks))

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps, rate = max(EPOCHS * samples // self.batch, MIN_STEPS), 0.001 if fine_tuning else 0.01
        return Schedule(steps, rate, 1e-4, optimiser="sgd", shape=stepped, max_gradient=35)

    def card(self, network: Any) -> Mapping[str, Any]:
        modules = ", ".join(name.upper() for name in ("gc", "saspp", "dcmf") if getattr(self, name)) or "no module"
        return {
            "summary": f"HFF-Net with {modules}, its instances drawn as maps. The compact network marks the rain.",
            **borrowings(self.backbone if self.pretrained else None, STREAM),
            "max_batch": 1,
            # In float16 a near tie picks another box, and the probes would not be reproduced.
            "precision": "float32",
        }


def _batch(samples: Sequence[Sample]) -> Batch:
    """Columns that nobody labelled are blanked, so that what they hold is not learned as background."""
    slots = max(max(len(sample.arrays["kinds"]) for sample in samples), 1)
    planes = np.stack([sample.input * sample.arrays["labelled"] for sample in samples])
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(samples), slots, 1))
    kinds = np.full((len(samples), slots), BACKGROUND)
    masks = np.zeros((len(samples), slots, *planes.shape[2:]), bool)
    for index, arrays in enumerate(sample.arrays for sample in samples):
        for slot, (kind, mask) in enumerate(zip(arrays["kinds"], arrays["masks"] & arrays["labelled"], strict=True)):
            if mask.any():
                boxes[index, slot], kinds[index, slot], masks[index, slot] = _box(mask), kind, mask
    return planes, boxes, kinds, masks


def _box(mask: np.ndarray) -> np.ndarray:
    rows, columns = np.nonzero(mask)
    return np.divide([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], mask.shape[::-1] * 2)
