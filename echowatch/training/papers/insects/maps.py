"""HFF-Net's instances drawn as the maps that the insect detector reads."""

import torch
from torch import Tensor, nn

from echowatch.detectors.insects.instances import KINDS, LAYER, MAPS
from echowatch.training.papers.insects.boxes import centre_and_size
from echowatch.training.papers.insects.network import HffNet, Instances

# A mask counts in full from the upper probability. Its outline stays at a half.
MASK_RAMP = (0.3, 0.7)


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
