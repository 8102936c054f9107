"""The region proposal network."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from echowatch.training.papers.insects.boxes import decode, overlaps, pick, survivors

# Height over width: a layer, a patch, a take-off. The usual 0.5, 1 and 2 fit no layer well enough to learn from.
ANCHOR_SHAPES = (0.08, 0.4, 3.0)
ANCHOR_CELLS = 8
CANDIDATES_PER_PROPOSAL, MAX_OVERLAP = 5, 0.7


class Regions(NamedTuple):
    anchors: Tensor
    """(1, anchors, 4)."""
    logits: Tensor
    deltas: Tensor

    def best(self, count: int) -> Tensor:
        scores, order = self.logits.detach().topk(CANDIDATES_PER_PROPOSAL * count)
        boxes = decode(self.anchors[0][order], pick(self.deltas.detach(), order))
        # Where too few survive, the suppressed make up the number.
        ranks = scores - 100 * (1 - survivors(overlaps(boxes, boxes) > MAX_OVERLAP))
        return pick(boxes, ranks.topk(count).indices)


class ProposalHead(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(channels, channels, 3, padding=1)
        self.predict = nn.Conv2d(channels, 5 * len(ANCHOR_SHAPES), 1)
        nn.init.normal_(self.predict.weight, std=0.01)

    def forward(self, levels: list[Tensor]) -> Regions:
        by_level = [self.predict(self.mix(level).relu()).permute(0, 2, 3, 1).flatten(1) for level in levels]
        predicted = torch.cat(by_level, dim=1).unflatten(1, (-1, 5)).float()
        anchors = torch.cat([_anchors(level) for level in levels])
        return Regions(anchors[None], predicted[..., 0], predicted[..., 1:])


def _anchors(level: Tensor) -> Tensor:
    rows, columns = level.shape[2:]
    x, y = ((torch.arange(cells, device=level.device) + 0.5) / cells for cells in (columns, rows))
    centres = torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1)[:, :, None]
    sides = [(ANCHOR_CELLS / shape**0.5 / columns, ANCHOR_CELLS * shape**0.5 / rows) for shape in ANCHOR_SHAPES]
    reach = torch.tensor(sides, device=level.device) / 2
    return torch.cat([centres - reach, centres + reach], dim=-1).flatten(0, 2)
