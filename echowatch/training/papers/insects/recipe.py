"""The training of HFF-Net and of Mask R-CNN, with MMDetection's losses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.engines.bundle import Bundle
from echowatch.training.datasets.store import Sample
from echowatch.training.insects.network import network_like
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch
from echowatch.training.papers.insects.boxes import crop, encode, overlaps, pick
from echowatch.training.papers.insects.heads import BACKGROUND, MASK_SIDE, Proposals
from echowatch.training.papers.insects.network import HffNet, HffNetConfig, ServedHffNet
from echowatch.training.papers.pretrained import compact_network, pretrained_card_fields
from echowatch.training.recipe import Recipe, check_ranges

STREAM = "insects"
EPOCHS, SLOWER_FROM_EPOCHS = 22, (12, 16, 19)
# The paper's 22 epochs of 645 heatmaps. A smaller set is gone through more often.
MIN_STEPS = 1774
WARM_UP_SHARE, WARM_UP_START = 0.15, 0.01
ANCHORS_SAMPLED, ANCHOR_OVERLAPS = 256, (0.3, 0.7)
STAGE_OVERLAPS, STAGE_WEIGHTS = (0.5, 0.6, 0.7), (1.0, 0.5, 0.25)


def stepped(progress: float) -> float:
    """Return the share of the learning rate for a warm-up followed by three tenfold drops."""
    warmth = min(WARM_UP_START + progress / WARM_UP_SHARE, 1)
    return warmth * 0.1 ** sum(progress * EPOCHS >= epoch for epoch in SLOWER_FROM_EPOCHS)


@dataclass(frozen=True)
class HffNetRecipe(HffNetConfig, Recipe):
    """The recipe for HFF-Net."""

    pretrained: bool = True
    batch: int = 8
    optimiser: Literal["sgd", "adamw"] = "sgd"
    generated: bool = True
    """Whether to learn from the dataset's generated samples too."""

    title: ClassVar[str] = "HFF-Net"

    def __post_init__(self) -> None:
        check_ranges(self, batch=(1, 64), channels=(1, 512), zoom=(1, 4), stages=(1, len(STAGE_OVERLAPS)))
        # TensorRT keeps at most 3,840 in a top-k, and each proposal has five candidates.
        check_ranges(self, proposals=(4, 768), instances=(1, self.proposals))

    def network(self) -> nn.Module:
        return ServedHffNet(HffNet(self, self.pretrained), compact_network(STREAM))

    def network_of(self, base: Bundle) -> nn.Module:
        return ServedHffNet(HffNet(self, False), network_like(base).requires_grad_(False))

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        samples = [sample for sample in samples if self.generated or not sample.parents]

        def draw(rng: Generator) -> TrainingBatch:
            return _batch([samples[index] for index in rng.integers(len(samples), size=self.batch)])

        return draw

    def loss(self, network: ServedHffNet, planes: Tensor, boxes: Tensor, kinds: Tensor, masks: Tensor) -> Tensor:
        return cascade_loss(network.hff_net, planes, GroundTruth(boxes, kinds, masks))

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps, rate = max(EPOCHS * samples // self.batch, MIN_STEPS), 0.001 if fine_tuning else 0.01
        return Schedule(steps, rate, 1e-4, optimiser=self.optimiser, shape=stepped, max_gradient=35)

    def card(self, network: Any) -> Mapping[str, Any]:
        modules = ", ".join(name.upper() for name in ("gc", "saspp", "dcmf") if getattr(self, name)) or "no module"
        return {
            "summary": f"{self.title} with {modules}, its instances drawn as maps. The compact network marks the rain.",
            **pretrained_card_fields(self.backbone if self.pretrained else None, STREAM),
            "max_batch": 1,
            # In float16 a near tie picks another box, and the probes would not be reproduced.
            "precision": "float32",
        }


@dataclass(frozen=True)
class MaskRcnnRecipe(HffNetRecipe):
    """The recipe for Mask R-CNN, which is the first stage of the cascade without the paper's modules."""

    gc: bool = False
    saspp: bool = False
    dcmf: bool = False
    stages: int = 1

    title = "Mask R-CNN"


def _batch(samples: Sequence[Sample]) -> TrainingBatch:
    """Stack samples, with their unlabelled columns blanked so that these are not learned as background."""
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


class GroundTruth(NamedTuple):
    """The true instances of each picture. Padding instances have the kind BACKGROUND."""

    boxes: Tensor
    kinds: Tensor
    masks: Tensor

    def overlaps(self, boxes: Tensor) -> Tensor:
        """Return the IoU of each box with each true instance."""
        return overlaps(boxes, self.boxes) * (self.kinds != BACKGROUND)[:, None]


def cascade_loss(network: HffNet, planes: Tensor, truths: GroundTruth) -> Tensor:
    """Return the sum of the proposal loss and of each stage's box and mask losses."""
    pyramid, regions = network.propose(planes)
    config, total = network.config, _proposal_loss(regions, truths)
    boxes = regions.best(2 * config.proposals)
    for stage, head in enumerate(network.box_heads):
        overlap, weight = STAGE_OVERLAPS[stage], STAGE_WEIGHTS[stage]
        boxes, matches, kinds = _sample(boxes, truths, overlap, config.proposals, config.proposals // 4)
        logits, corrections = head(pyramid, boxes)
        errors = functional.smooth_l1_loss(
            corrections, head.corrections(boxes, pick(truths.boxes, matches)), reduction="none"
        )
        box_loss = (
            functional.cross_entropy(logits.transpose(1, 2), kinds) + (errors.sum(-1) * (kinds != BACKGROUND)).mean()
        )
        # A cascade learns each stage's masks on the boxes that it has just corrected, and Mask R-CNN on the proposals.
        boxes = head.corrected(boxes, corrections) if config.stages > 1 else boxes
        chosen, matches, kinds = _sample(boxes, truths, overlap, config.instances, config.instances)
        (masks,) = network.mask_heads(pyramid, chosen, kinds, range(stage, stage + 1))
        total = total + weight * (box_loss + _mask_loss(masks, chosen, matches, kinds, truths))
    return total


def _proposal_loss(regions: Proposals, truths: GroundTruth) -> Tensor:
    low, high = ANCHOR_OVERLAPS
    by_truth = truths.overlaps(regions.anchors)
    best, matches = by_truth.max(dim=2)
    is_nearest = ((by_truth == by_truth.amax(dim=1, keepdim=True)) & (by_truth >= low)).any(dim=2)
    positive = _at_most((best >= high) | is_nearest, ANCHORS_SAMPLED // 2)
    negative = _at_most(best < low, ANCHORS_SAMPLED - positive.sum(dim=1, keepdim=True))
    entropy = functional.binary_cross_entropy_with_logits(regions.logits, positive.float(), reduction="none")
    wanted = encode(regions.anchors, pick(truths.boxes, matches))
    errors = functional.smooth_l1_loss(regions.deltas, wanted, reduction="none", beta=1 / 9).sum(dim=2)
    return (entropy * (positive | negative) + errors * positive).sum() / (positive | negative).sum()


def _at_most(eligible: Tensor, count: int | Tensor) -> Tensor:
    """Choose at most `count` of the eligible items in each picture, at random."""
    ranks = (torch.rand(eligible.shape, device=eligible.device) - 1.0 * eligible).argsort(dim=1).argsort(dim=1)
    return eligible & (ranks < count)


def _sample(
    boxes: Tensor, truths: GroundTruth, overlap: float, count: int, positives: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Sample from the proposed and true boxes, and return each with the index and kind of its true instance."""
    boxes = torch.cat([boxes, truths.boxes], dim=1)
    best, matches = truths.overlaps(boxes).max(dim=2)
    is_real = torch.cat([torch.ones_like(best[:, truths.kinds.shape[1] :]), truths.kinds != BACKGROUND], dim=1)
    priority = 2 * _at_most(best >= overlap, positives) + (best < overlap) + torch.rand_like(best) + 3 * is_real
    order = priority.topk(count).indices
    kinds = torch.where(best >= overlap, truths.kinds.gather(1, matches), BACKGROUND)
    return pick(boxes, order), matches.gather(1, order), kinds.gather(1, order)


def _mask_loss(logits: Tensor, boxes: Tensor, matches: Tensor, kinds: Tensor, truths: GroundTruth) -> Tensor:
    wanted = crop(truths.masks.float(), boxes, 2 * MASK_SIDE).take_along_dim(matches[..., None, None, None], dim=2)
    entropy = functional.binary_cross_entropy_with_logits(logits, (wanted[:, :, 0] >= 0.5).float(), reduction="none")
    is_positive = kinds != BACKGROUND
    return (entropy.mean(dim=(2, 3)) * is_positive).sum() / is_positive.sum().clamp(min=1)
