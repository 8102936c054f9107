"""HFF-Net: from the stream's input to a fixed number of instances, and from those to the detector's maps."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS
from echowatch.training.papers.insects.boxes import Atlas, centre_and_size, overlaps, pick, survivors
from echowatch.training.papers.insects.features import Painter, Pyramid, resnet
from echowatch.training.papers.insects.heads import BACKGROUND, STAGES, BoxHead, MaskHeads, ProposalHead, Regions
from echowatch.training.papers.pretrained import normalised

MAX_OVERLAP = 0.3
# A mask counts in full from the upper probability. Its outline stays at a half.
MASK_RAMP = (0.3, 0.7)


@dataclass(frozen=True)
class Design:
    gc: bool = True
    saspp: bool = True
    dcmf: bool = True
    backbone: str = "resnet50.tv_in1k"
    channels: int = 256
    zoom: int = 2
    """The stream's cells are two of the paper's pixels each way."""
    proposals: int = 200
    instances: int = 24


class Instances(NamedTuple):
    """By picture, best first. Those that only make up the number score 0."""

    boxes: Tensor
    kinds: Tensor
    scores: Tensor
    masks: Tensor
    """Probabilities, across each box."""


class HffNet(nn.Module):
    def __init__(self, design: Design, pretrained: bool = False) -> None:
        super().__init__()
        self.design, self.painter = design, Painter()
        self.backbone = resnet(design.backbone, pretrained, design.gc)
        self.pyramid = Pyramid(self.backbone.feature_info.channels(), design.channels, design.saspp)
        self.proposal_head = ProposalHead(design.channels)
        self.box_heads: Any = nn.ModuleList(BoxHead(design.channels, stage) for stage in range(STAGES))
        self.mask_heads = MaskHeads(design.channels, design.dcmf)

    def look(self, planes: Tensor) -> tuple[Atlas, Regions]:
        picture = normalised(self.painter(planes), self.backbone)
        picture = functional.interpolate(picture, scale_factor=float(self.design.zoom), mode="bilinear")
        levels = self.pyramid(self.backbone(picture))
        return Atlas(levels[:-1]), self.proposal_head(levels)

    def forward(self, planes: Tensor) -> Instances:
        atlas, regions = self.look(planes)
        boxes, votes = regions.best(self.design.proposals), []
        for head in self.box_heads:
            logits, corrections = head(atlas, boxes)
            boxes = head.corrected(boxes, corrections)
            votes.append(logits)
        boxes, kinds, scores = self._chosen(boxes, torch.stack(votes).mean(dim=0).softmax(dim=-1))
        masks = torch.stack(self.mask_heads(atlas, boxes, kinds)).sigmoid().mean(dim=0)
        return Instances(boxes, kinds, scores, masks)

    def _chosen(self, boxes: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores, order = probabilities[..., :BACKGROUND].flatten(1).topk(self.design.proposals)
        boxes, kinds = pick(boxes, order // len(KINDS)), order % len(KINDS)
        clashes = (overlaps(boxes, boxes) > MAX_OVERLAP) & (kinds[:, :, None] == kinds[:, None])
        scores, order = (scores * survivors(clashes)).topk(self.design.instances)
        return pick(boxes, order), kinds.gather(1, order), scores


class ServedHffNet(nn.Module):
    """The paper left rainy nights out by hand. A daemon cannot, so the compact network marks the rain."""

    def __init__(self, hff_net: HffNet, compact: nn.Module) -> None:
        super().__init__()
        self.hff_net, self.compact = hff_net, compact

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        rain = self.compact(planes)["maps"][:, MAPS.index("rain")].float()
        maps = drawn(self.hff_net(planes), *rain.shape[1:]) | {"rain": rain}
        return {"maps": torch.stack([maps[name] for name in MAPS], dim=1)}


def pasted(instances: Instances, rows: int, columns: int) -> Tensor:
    """Each mask across the whole picture."""
    centre, size = centre_and_size(instances.boxes)
    side = instances.masks.shape[-1]
    across, down = (
        _resampling(centre[..., axis], size[..., axis], side, cells) for axis, cells in enumerate((columns, rows))
    )
    return down @ instances.masks @ across.transpose(2, 3)


def _resampling(centre: Tensor, size: Tensor, side: int, cells: int) -> Tensor:
    """Linear weights from a mask's cells to the picture's, along one axis, times the share of each inside the box."""
    offset = (torch.arange(cells, device=size.device) + 0.5) / cells - centre[..., None]
    inside = ((size[..., None] / 2 - offset.abs()) * cells + 0.5).clamp(0, 1)
    position = ((offset / size[..., None] + 0.5) * side - 0.5).clamp(0, side - 1)
    return (1 - (position[..., None] - torch.arange(side, device=size.device)).abs()).relu() * inside[..., None]


def drawn(instances: Instances, rows: int, columns: int) -> dict[str, Tensor]:
    """Each layer gets a centre line, by which the detector tells apart those that touch."""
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
