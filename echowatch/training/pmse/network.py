"""The compact PMSE network: a few small U-Nets, averaged."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from echowatch.ingest.eiscat.profiles import FLOOR
from echowatch.training.layers import UpPath, conv_layer, down_and_up

WIDTHS = (16, 24, 40, 56)
FEATURES = 5


def features(planes: Tensor) -> Tensor:
    """The fit's lower limit is a flag, not a level, so it gets a plane of its own."""
    density, height_km, spacing_km = planes.split(1, dim=1)
    measured = torch.clamp(density, max=1)
    level = (torch.clamp(density, min=7.5) - 9.5) / 1.2
    at_floor = torch.clamp(2 * (FLOOR + 0.5 - density), 0, 1)
    fineness = (20 / torch.clamp(spacing_km, min=0.25) - 49) / 10
    return torch.cat([level, at_floor, measured, height_km / 5, fineness], dim=1) * measured


class SmallUNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(conv_layer(inputs, outputs, 1 if inputs == FEATURES else 2), conv_layer(outputs, outputs))
            for inputs, outputs in pairwise((FEATURES, *WIDTHS))
        )
        self.up = UpPath(WIDTHS, dropout=0.1)
        self.head = nn.Conv2d(WIDTHS[0], 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        """From features to logits."""
        return self.head(down_and_up(self.down, self.up, x))


class PmseNet(nn.Module):
    """With so few labelled days, networks trained alike differ a good deal, and their mean beats any one."""

    def __init__(self, members: Sequence[SmallUNet]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        x = features(planes)
        total, *others = (torch.sigmoid(member(x)) for member in self.members)
        return {"pmse": sum(others, total) / len(self.members)}
