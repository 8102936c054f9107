"""Box arithmetic, RoI Align and deformable convolution, written with operations that TensorRT can build.

A box is left, top, right and bottom as fractions of the picture, so that its area fits in float16.
"""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

MIN_SIDE = 0.004
MAX_LOG_GROWTH = 4.135
NMS_ROUNDS = 4
SAMPLES_PER_CELL = 2
# A box of up to twice this side, in pixels, is pooled from the finest level.
FINEST_SIDE, FINEST_STRIDE = 56, 4


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the centres and the sizes of boxes."""
    low, high = boxes[..., :2], boxes[..., 2:]
    return (low + high) / 2, (high - low).clamp(min=MIN_SIDE)


def encode(boxes: Tensor, wanted: Tensor) -> Tensor:
    """Return the deltas that turn boxes into the wanted boxes."""
    (centre, size), (new_centre, new_size) = centre_and_size(boxes), centre_and_size(wanted)
    return torch.cat([(new_centre - centre) / size, torch.log(new_size / size)], dim=-1)


def decode(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Apply deltas to boxes."""
    centre, size = centre_and_size(boxes)
    centre, size = centre + deltas[..., :2] * size, size * deltas[..., 2:].clamp(max=MAX_LOG_GROWTH).exp()
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(0, 1)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU of every pair of boxes in each picture."""
    first, second = first[:, :, None], second[:, None]
    shared = (torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])).relu()
    both = _area(shared)
    return both / (_area(centre_and_size(first)[1]) + _area(centre_and_size(second)[1]) - both)


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """Select rows from (batch, rows, columns), with separate indices for each picture."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def non_max_suppression(clashes: Tensor) -> Tensor:
    """Return 1 for each box that is kept and 0 for the others. `clashes` is by pair, with the best box first.

    TensorRT cannot build NonMaxSuppression. In each round here, only the boxes kept in the last round suppress
    others. This gives the greedy result if no chain of suppression is longer than the number of rounds.
    """
    rank = torch.arange(clashes.shape[1], device=clashes.device)
    beats = (clashes & (rank[:, None] < rank)).float()
    kept = 1 - beats.amax(dim=1)
    for _ in range(NMS_ROUNDS - 1):
        kept = 1 - (beats * kept[:, :, None]).amax(dim=1)
    return kept


def crop(maps: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Apply RoI Align, from (batch, channels, rows, columns) to (batch, boxes, channels, side, side)."""
    points, count = side * SAMPLES_PER_CELL, boxes.shape[1]
    along = (torch.arange(points, device=boxes.device) + 0.5) / points
    x, y = (boxes[..., axis, None] * (1 - along) + boxes[..., axis + 2, None] * along for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[:, :, :, None]), dim=-1).flatten(1, 2)
    samples = functional.grid_sample(maps, 2 * grid - 1, align_corners=False)
    return functional.avg_pool2d(samples, SAMPLES_PER_CELL).unflatten(2, (count, side)).transpose(1, 2)


class StackedPyramid:
    """The pyramid's levels stacked in one map, so that one sampling serves boxes of every size."""

    def __init__(self, levels: Sequence[Tensor]) -> None:
        self._dtype, (rows, columns) = levels[0].dtype, levels[0].shape[2:]
        self._pixels = rows * columns * FINEST_STRIDE**2
        # An empty row keeps each level from bleeding into the next.
        padded = [functional.pad(level, (0, columns - level.shape[3], 0, 1)) for level in levels]
        self._maps = torch.cat(padded, dim=2).float()
        height, tops = self._maps.shape[2], accumulate((level.shape[2] for level in padded[:-1]), initial=0)
        places = [
            (level.shape[3] / columns, level.shape[2] / height) * 2 + (0, top / height) * 2
            for level, top in zip(levels, tops, strict=True)
        ]
        self._places = torch.tensor(places, device=self._maps.device)

    def pool(self, boxes: Tensor, side: int) -> Tensor:
        """Pool each box from the level that suits its size, giving (batch x boxes, channels, side, side)."""
        size = centre_and_size(boxes)[1]
        octaves = torch.log2((size[..., 0] * size[..., 1]).sqrt() * (self._pixels**0.5 / FINEST_SIDE))
        place = functional.embedding(octaves.clamp(0, len(self._places) - 1).floor().long(), self._places)
        return crop(self._maps, boxes * place[..., :4] + place[..., 4:], side).flatten(0, 1).to(self._dtype)


class DeformableConv(nn.Module):
    """A 3 x 3 deformable convolution. The offsets are a row and a column for each tap, as in torchvision."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.taps = nn.Conv2d(9 * channels, channels, 1, bias=False)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        channels, rows, columns = x.shape[1:]
        tap = torch.arange(9, device=x.device)[:, None, None]
        row = offsets[:, 0::2].float() + (tap // 3 - 0.5 + torch.arange(rows, device=x.device)[:, None])
        column = offsets[:, 1::2].float() + (tap % 3 - 0.5 + torch.arange(columns, device=x.device))
        grid = torch.stack([column * (2 / columns) - 1, row * (2 / rows) - 1], dim=-1).flatten(1, 2)
        samples = functional.grid_sample(x.float(), grid, align_corners=False)
        return self.taps(samples.reshape(-1, 9 * channels, rows, columns).to(x.dtype))
