"""HFF-Net: from the stream's planes to a fixed number of scored instances."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.insects.instances import KINDS
from echowatch.training.papers.imagenet import normalised
from echowatch.training.papers.insects.boxes import overlaps, pick, survivors
from echowatch.training.papers.insects.heads import BACKGROUND, STAGES, BoxHead, MaskHeads
from echowatch.training.papers.insects.picture import Painter
from echowatch.training.papers.insects.proposals import ProposalHead, Regions
from echowatch.training.papers.insects.pyramid import Pyramid, resnet
from echowatch.training.papers.insects.sampling import Atlas

MAX_OVERLAP = 0.3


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
