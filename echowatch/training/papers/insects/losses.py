"""The losses of a Hybrid Task Cascade, with MMDetection's thresholds and weights, as the paper has them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from echowatch.training.papers.insects.boxes import encode, overlaps, pick
from echowatch.training.papers.insects.heads import BACKGROUND, MASK_SIDE
from echowatch.training.papers.insects.network import HffNet
from echowatch.training.papers.insects.proposals import Regions
from echowatch.training.papers.insects.sampling import crop

ANCHORS_SAMPLED, ANCHOR_OVERLAPS = 256, (0.3, 0.7)
STAGE_OVERLAPS, STAGE_WEIGHTS = (0.5, 0.6, 0.7), (1.0, 0.5, 0.25)


class Truths(NamedTuple):
    """By picture and instance. Those that only make up the number are of the kind BACKGROUND."""

    boxes: Tensor
    kinds: Tensor
    masks: Tensor

    def overlaps(self, boxes: Tensor) -> Tensor:
        return overlaps(boxes, self.boxes) * (self.kinds != BACKGROUND)[:, None]


def cascade_loss(network: HffNet, planes: Tensor, truths: Truths) -> Tensor:
    atlas, regions = network.look(planes)
    design, total = network.design, _proposal_loss(regions, truths)
    boxes = regions.best(2 * design.proposals)
    for stage, (head, overlap, weight) in enumerate(zip(network.box_heads, STAGE_OVERLAPS, STAGE_WEIGHTS, strict=True)):
        boxes, matches, kinds = _sample(boxes, truths, overlap, design.proposals, design.proposals // 4)
        logits, corrections = head(atlas, boxes)
        errors = functional.smooth_l1_loss(
            corrections, head.corrections(boxes, pick(truths.boxes, matches)), reduction="none"
        )
        box_loss = (
            functional.cross_entropy(logits.transpose(1, 2), kinds) + (errors.sum(-1) * (kinds != BACKGROUND)).mean()
        )
        # The stage's masks are learned on the boxes that it has just corrected.
        boxes = head.corrected(boxes, corrections)
        chosen, matches, kinds = _sample(boxes, truths, overlap, design.instances, design.instances)
        (masks,) = network.mask_heads(atlas, chosen, kinds, range(stage, stage + 1))
        total = total + weight * (box_loss + _mask_loss(masks, chosen, matches, kinds, truths))
    return total


def _proposal_loss(regions: Regions, truths: Truths) -> Tensor:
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
    """A random choice, by picture."""
    ranks = (torch.rand(eligible.shape, device=eligible.device) - 1.0 * eligible).argsort(dim=1).argsort(dim=1)
    return eligible & (ranks < count)


def _sample(boxes: Tensor, truths: Truths, overlap: float, count: int, positives: int) -> tuple[Tensor, Tensor, Tensor]:
    """Some of the boxes and the truths' own, with the truth that each matches and its kind."""
    boxes = torch.cat([boxes, truths.boxes], dim=1)
    best, matches = truths.overlaps(boxes).max(dim=2)
    is_real = torch.cat([torch.ones_like(best[:, truths.kinds.shape[1] :]), truths.kinds != BACKGROUND], dim=1)
    priority = 2 * _at_most(best >= overlap, positives) + (best < overlap) + torch.rand_like(best) + 3 * is_real
    order = priority.topk(count).indices
    kinds = torch.where(best >= overlap, truths.kinds.gather(1, matches), BACKGROUND)
    return pick(boxes, order), matches.gather(1, order), kinds.gather(1, order)


def _mask_loss(logits: Tensor, boxes: Tensor, matches: Tensor, kinds: Tensor, truths: Truths) -> Tensor:
    wanted = crop(truths.masks.float(), boxes, 2 * MASK_SIDE).take_along_dim(matches[..., None, None, None], dim=2)
    entropy = functional.binary_cross_entropy_with_logits(logits, (wanted[:, :, 0] >= 0.5).float(), reduction="none")
    is_positive = kinds != BACKGROUND
    return (entropy.mean(dim=(2, 3)) * is_positive).sum() / is_positive.sum().clamp(min=1)
