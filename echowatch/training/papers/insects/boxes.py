"""Boxes, as left, top, right and bottom in fractions of the picture, so that their areas fit any precision."""

import torch
from torch import Tensor

MIN_SIDE = 0.004
MAX_LOG_GROWTH = 4.135
NMS_ROUNDS = 4


def centre_and_size(boxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = boxes[..., :2], boxes[..., 2:]
    return (low + high) / 2, (high - low).clamp(min=MIN_SIDE)


def encode(boxes: Tensor, wanted: Tensor) -> Tensor:
    (centre, size), (new_centre, new_size) = centre_and_size(boxes), centre_and_size(wanted)
    return torch.cat([(new_centre - centre) / size, torch.log(new_size / size)], dim=-1)


def decode(boxes: Tensor, deltas: Tensor) -> Tensor:
    centre, size = centre_and_size(boxes)
    centre, size = centre + deltas[..., :2] * size, size * deltas[..., 2:].clamp(max=MAX_LOG_GROWTH).exp()
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1).clamp(0, 1)


def overlaps(first: Tensor, second: Tensor) -> Tensor:
    """IoU of every pair, by picture."""
    first, second = first[:, :, None], second[:, None]
    shared = (torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])).relu()
    both = _area(shared)
    return both / (_area(centre_and_size(first)[1]) + _area(centre_and_size(second)[1]) - both)


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """Rows of (batch, rows, columns), by picture."""
    return values.gather(1, indices[..., None].expand(-1, -1, values.shape[2]))


def survivors(clashes: Tensor) -> Tensor:
    """Non-maximum suppression, as 0 or 1 for each box. `clashes` is by pair, with the best box first.

    TensorRT builds no NonMaxSuppression. Each round here lets only the last round's survivors suppress, which
    gives the greedy result wherever no chain of suppression is longer than the rounds.
    """
    rank = torch.arange(clashes.shape[1], device=clashes.device)
    beats = (clashes & (rank[:, None] < rank)).float()
    kept = 1 - beats.amax(dim=1)
    for _ in range(NMS_ROUNDS - 1):
        kept = 1 - (beats * kept[:, :, None]).amax(dim=1)
    return kept
