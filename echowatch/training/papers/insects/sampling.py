"""RoI Align and deformable convolution, written with the grid sampling that TensorRT does build."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.training.papers.insects.boxes import centre_and_size

SAMPLES_PER_CELL = 2
# A box of up to twice this side, in pixels, is pooled from the finest level.
FINEST_SIDE, FINEST_STRIDE = 56, 4


def crop(maps: Tensor, boxes: Tensor, side: int) -> Tensor:
    """From (batch, channels, rows, columns) to (batch, boxes, channels, side, side)."""
    points, count = side * SAMPLES_PER_CELL, boxes.shape[1]
    along = (torch.arange(points, device=boxes.device) + 0.5) / points
    x, y = (boxes[..., axis, None] * (1 - along) + boxes[..., axis + 2, None] * along for axis in (0, 1))
    grid = torch.stack(torch.broadcast_tensors(x[:, :, None], y[:, :, :, None]), dim=-1).flatten(1, 2)
    samples = functional.grid_sample(maps, 2 * grid - 1, align_corners=False)
    return functional.avg_pool2d(samples, SAMPLES_PER_CELL).unflatten(2, (count, side)).transpose(1, 2)


class Atlas:
    """The pyramid's levels one above the other, so that one sampling serves boxes of every size."""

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
        """(batch x boxes, channels, side, side)."""
        size = centre_and_size(boxes)[1]
        octaves = torch.log2((size[..., 0] * size[..., 1]).sqrt() * (self._pixels**0.5 / FINEST_SIDE))
        place = functional.embedding(octaves.clamp(0, len(self._places) - 1).floor().long(), self._places)
        return crop(self._maps, boxes * place[..., :4] + place[..., 4:], side).flatten(0, 1).to(self._dtype)


class DeformableConv(nn.Module):
    """Three by three. Offsets are as torchvision has them: a row and a column for each tap."""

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
