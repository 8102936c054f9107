"""HFF-Net: from the stream's input to a fixed number of instances, and from those to the detector's maps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS
from echowatch.training.papers.insects.boxes import StackedPyramid, centre_and_size, non_max_suppression, overlaps, pick
from echowatch.training.papers.insects.features import HeatmapEnhancer, Pyramid, resnet
from echowatch.training.papers.insects.heads import BACKGROUND, BoxHead, MaskHeads, ProposalHead, Proposals
from echowatch.training.papers.pretrained import normalised

MAX_OVERLAP = 0.3
# A mask counts in full from the upper probability. Its outline stays at a half.
MASK_RAMP = (0.3, 0.7)


@dataclass(frozen=True)
class HffNetConfig:
    """The options that decide HFF-Net's structure and size."""

    gc: bool = True
    saspp: bool = True
    dcmf: bool = True
    stages: int = 3
    backbone: str = "resnet50.tv_in1k"
    channels: int = 256
    zoom: int = 2
    """The enlargement of the input. One of the stream's cells is 2 x 2 of the paper's pixels."""
    proposals: int = 200
    instances: int = 24


class Instances(NamedTuple):
    """The detected instances of each picture, best first. Padding instances have a score of 0."""

    boxes: Tensor
    kinds: Tensor
    scores: Tensor
    masks: Tensor
    """Probabilities, across each box."""


class HffNet(nn.Module):
    """A Hybrid Task Cascade with the paper's GC, SASPP and DCMF modules. One plain stage is Mask R-CNN."""

    def __init__(self, config: HffNetConfig, pretrained: bool = False) -> None:
        super().__init__()
        self.config, self.painter = config, HeatmapEnhancer()
        self.backbone = resnet(config.backbone, pretrained, config.gc)
        self.pyramid = Pyramid(self.backbone.feature_info.channels(), config.channels, config.saspp)
        self.proposal_head = ProposalHead(config.channels)
        self.box_heads: Any = nn.ModuleList(BoxHead(config.channels, stage) for stage in range(config.stages))
        self.mask_heads = MaskHeads(config.channels, config.dcmf, config.stages)

    def propose(self, planes: Tensor) -> tuple[StackedPyramid, Proposals]:
        """Return the feature pyramid and the region proposals for a batch."""
        picture = normalised(self.painter(planes), self.backbone)
        picture = functional.interpolate(picture, scale_factor=float(self.config.zoom), mode="bilinear")
        levels = self.pyramid(self.backbone(picture))
        return StackedPyramid(levels[:-1]), self.proposal_head(levels)

    def forward(self, planes: Tensor) -> Instances:
        pyramid, regions = self.propose(planes)
        boxes, votes = regions.best(self.config.proposals), []
        for head in self.box_heads:
            logits, corrections = head(pyramid, boxes)
            boxes = head.corrected(boxes, corrections)
            votes.append(logits)
        boxes, kinds, scores = self._chosen(boxes, torch.stack(votes).mean(dim=0).softmax(dim=-1))
        masks = torch.stack(self.mask_heads(pyramid, boxes, kinds, range(self.config.stages))).sigmoid().mean(dim=0)
        return Instances(boxes, kinds, scores, masks)

    def _chosen(self, boxes: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores, order = probabilities[..., :BACKGROUND].flatten(1).topk(self.config.proposals)
        boxes, kinds = pick(boxes, order // len(KINDS)), order % len(KINDS)
        clashes = (overlaps(boxes, boxes) > MAX_OVERLAP) & (kinds[:, :, None] == kinds[:, None])
        scores, order = (scores * non_max_suppression(clashes)).topk(self.config.instances)
        return pick(boxes, order), kinds.gather(1, order), scores


class ServedHffNet(nn.Module):
    """HFF-Net with the outputs that the insect detector reads.

    The paper removed rainy nights manually. Here the compact network finds the rain.
    """

    def __init__(self, hff_net: HffNet, compact: nn.Module) -> None:
        super().__init__()
        self.hff_net, self.compact = hff_net, compact

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        rain = self.compact(planes)["maps"][:, MAPS.index("rain")].float()
        maps = drawn(self.hff_net(planes), *rain.shape[1:]) | {"rain": rain}
        return {"maps": torch.stack([maps[name] for name in MAPS], dim=1)}


def pasted(instances: Instances, rows: int, columns: int) -> Tensor:
    """Paste each instance's mask into a picture of the full size."""
    centre, size = centre_and_size(instances.boxes)
    side = instances.masks.shape[-1]
    across, down = (
        _resampling(centre[..., axis], size[..., axis], side, cells) for axis, cells in enumerate((columns, rows))
    )
    return down @ instances.masks @ across.transpose(2, 3)


def _resampling(centre: Tensor, size: Tensor, side: int, cells: int) -> Tensor:
    """Return linear weights from a mask's cells to the picture's along one axis, zero outside the box."""
    offset = (torch.arange(cells, device=size.device) + 0.5) / cells - centre[..., None]
    inside = ((size[..., None] / 2 - offset.abs()) * cells + 0.5).clamp(0, 1)
    position = ((offset / size[..., None] + 0.5) * side - 0.5).clamp(0, side - 1)
    return (1 - (position[..., None] - torch.arange(side, device=size.device)).abs()).relu() * inside[..., None]


def drawn(instances: Instances, rows: int, columns: int) -> dict[str, Tensor]:
    """Draw instances as the detector's maps. Each layer gets a centre line, which separates layers that touch."""
    low, high = MASK_RAMP
    masks = ((pasted(instances, rows, columns) - low) / (high - low)).clamp(0, 1)
    # The detector asks for about 0.7, which the root makes a score of a half.
    strengths = {
        kind: (instances.scores.clamp(min=1e-8).sqrt() * (instances.kinds == i))[..., None, None]
        for i, kind in enumerate(KINDS)
    }
    row = torch.arange(rows, device=masks.device)[:, None]
    depth = masks.sum(dim=2, keepdim=True)
    middle = (masks * row).sum(dim=2, keepdim=True) / depth.clamp(min=0.01)
    lines = torch.exp(-0.5 * ((row - middle) / (depth / 5).clamp(min=0.8)) ** 2) * masks
    maps = {kind: (masks * strength).amax(dim=1) for kind, strength in strengths.items()}
    return maps | {"centre": (lines * strengths[LAYER]).amax(dim=1)}
