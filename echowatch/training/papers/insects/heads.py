"""HFF-Net's region proposal network, its box and mask heads, and the DCMF module between mask heads."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from echowatch.detectors.insects.instances import KINDS
from echowatch.training.papers.insects.boxes import (
    DeformableConv,
    StackedPyramid,
    decode,
    encode,
    non_max_suppression,
    overlaps,
    pick,
)

# Height over width: a layer, a patch, a take-off. The usual 0.5, 1 and 2 fit no layer well enough to learn from.
ANCHOR_SHAPES = (0.08, 0.4, 3.0)
ANCHOR_CELLS = 8
CANDIDATES_PER_PROPOSAL, MAX_OVERLAP = 5, 0.7
BOX_SIDE, MASK_SIDE = 7, 14
BACKGROUND = len(KINDS)


class Proposals(NamedTuple):
    """The region proposal network's score and box deltas for each anchor."""

    anchors: Tensor
    """(1, anchors, 4)."""
    logits: Tensor
    deltas: Tensor

    def best(self, count: int) -> Tensor:
        """Return the best boxes of each picture after non-maximum suppression."""
        scores, order = self.logits.detach().topk(CANDIDATES_PER_PROPOSAL * count)
        boxes = decode(self.anchors[0][order], pick(self.deltas.detach(), order))
        # If too few boxes are kept, suppressed ones are used as padding.
        ranks = scores - 100 * (1 - non_max_suppression(overlaps(boxes, boxes) > MAX_OVERLAP))
        return pick(boxes, ranks.topk(count).indices)


class ProposalHead(nn.Module):
    """The region proposal network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(channels, channels, 3, padding=1)
        self.predict = nn.Conv2d(channels, 5 * len(ANCHOR_SHAPES), 1)
        nn.init.normal_(self.predict.weight, std=0.01)

    def forward(self, levels: list[Tensor]) -> Proposals:
        by_level = [self.predict(self.mix(level).relu()).permute(0, 2, 3, 1).flatten(1) for level in levels]
        predicted = torch.cat(by_level, dim=1).unflatten(1, (-1, 5)).float()
        anchors = torch.cat([_anchors(level) for level in levels])
        return Proposals(anchors[None], predicted[..., 0], predicted[..., 1:])


def _anchors(level: Tensor) -> Tensor:
    rows, columns = level.shape[2:]
    x, y = ((torch.arange(cells, device=level.device) + 0.5) / cells for cells in (columns, rows))
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)[:, :, None]
    sides = [(ANCHOR_CELLS / shape**0.5 / columns, ANCHOR_CELLS * shape**0.5 / rows) for shape in ANCHOR_SHAPES]
    reach = torch.tensor(sides, device=level.device) / 2
    return torch.cat([centres - reach, centres + reach], dim=-1).flatten(0, 2)


class BoxHead(nn.Module):
    """One stage of the cascade, which classifies boxes and corrects them."""

    def __init__(self, channels: int, stage: int) -> None:
        super().__init__()
        hidden = 4 * channels
        self.mix = nn.Sequential(
            nn.Flatten(), nn.Linear(channels * BOX_SIDE**2, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.classify, self.regress = nn.Linear(hidden, len(KINDS) + 1), nn.Linear(hidden, 4)
        nn.init.normal_(self.regress.weight, std=0.001)
        nn.init.zeros_(self.regress.bias)
        # Later stages make finer corrections.
        self._units = [unit / (stage + 1) for unit in (0.1, 0.1, 0.2, 0.2)]

    def forward(self, pyramid: StackedPyramid, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits and corrections, by picture and box."""
        x, by_picture = self.mix(pyramid.pool(boxes, BOX_SIDE)), (-1, boxes.shape[1])
        return self.classify(x).float().unflatten(0, by_picture), self.regress(x).float().unflatten(0, by_picture)

    def corrected(self, boxes: Tensor, corrections: Tensor) -> Tensor:
        """Apply corrections to boxes."""
        return decode(boxes, corrections.detach() * boxes.new_tensor(self._units))

    def corrections(self, boxes: Tensor, wanted: Tensor) -> Tensor:
        """Return the corrections that would turn boxes into the wanted boxes."""
        return encode(boxes, wanted) / boxes.new_tensor(self._units)


class PlainFusion(nn.Module):
    """The Hybrid Task Cascade's way to pass one stage's mask features to the next."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.adapt = nn.Sequential(nn.Conv2d(channels, channels, 1), nn.ReLU())

    def forward(self, pooled: Tensor, previous: Tensor) -> Tensor:
        return pooled + self.adapt(previous)


class Dcmf(PlainFusion):
    """Deformable convolution mask fusion, which aligns the earlier features and blends them with the region's own."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels)
        self.offsets = nn.Conv2d(2 * channels, 18, 3, padding=1)
        self.calibrate = DeformableConv(channels)
        self.attention = nn.Conv2d(channels, channels, 1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)

    def forward(self, pooled: Tensor, previous: Tensor) -> Tensor:
        previous = self.adapt(previous)
        calibrated = self.calibrate(previous, self.offsets(torch.cat([previous, pooled], dim=1))).relu()
        share = torch.sigmoid(self.attention(pooled))
        return share * pooled + (1 - share) * calibrated


class MaskHeads(nn.Module):
    """The mask heads of all stages, each of which also takes the features of the stage before."""

    def __init__(self, channels: int, dcmf: bool, stages: int) -> None:
        super().__init__()
        self.fusions = nn.ModuleList((Dcmf if dcmf else PlainFusion)(channels) for _ in range(stages - 1))
        self.convolutions = nn.ModuleList(
            nn.Sequential(*(_rectified(nn.Conv2d(channels, channels, 3, padding=1)) for _ in range(4)))
            for _ in range(stages)
        )
        self.outputs = nn.ModuleList(
            nn.Sequential(_rectified(nn.ConvTranspose2d(channels, channels, 2, 2)), nn.Conv2d(channels, len(KINDS), 1))
            for _ in range(stages)
        )

    def forward(self, pyramid: StackedPyramid, boxes: Tensor, kinds: Tensor, stages: range) -> list[Tensor]:
        """Return, for each of `stages`, the logits of each box's mask, by picture and box."""
        pooled = pyramid.pool(boxes, MASK_SIDE)
        features = [self.convolutions[0](pooled)]
        for stage in range(1, stages.stop):
            features.append(self.convolutions[stage](self.fusions[stage - 1](pooled, features[-1])))
        is_kind = (kinds[..., None] == torch.arange(len(KINDS), device=kinds.device))[..., None, None]
        by_kind = (self.outputs[stage](features[stage]).unflatten(0, (-1, boxes.shape[1])) for stage in stages)
        return [(logits.float() * is_kind).sum(dim=2) for logits in by_kind]


def _rectified(convolution: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return nn.Sequential(convolution, nn.ReLU())
