"""The PMSE networks: the U-Net that learns from the labels, and the quick one that learns from a mean of those."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.ingest.eiscat.profiles import FLOOR
from echowatch.training.layers import UpPath, conv_layer, down_and_up

WIDTHS = (16, 24, 40, 56)
# Multiples of 16, which is how many channels the processor takes at once.
QUICK_WIDTHS = (16, 32, 48)
FEATURES = 5


def features(planes: Tensor) -> Tensor:
    """Scale the input planes for the network. The fit's lower limit is a flag, so it gets its own plane."""
    density, height_km, spacing_km = planes.split(1, dim=1)
    measured = torch.clamp(density, max=1)
    level = (torch.clamp(density, min=7.5) - 9.5) / 1.2
    at_floor = torch.clamp(2 * (FLOOR + 0.5 - density), 0, 1)
    fineness = (20 / torch.clamp(spacing_km, min=0.25) - 49) / 10
    return torch.cat([level, at_floor, measured, height_km / 5, fineness], dim=1) * measured


class SmallUNet(nn.Module):
    """One member of the ensemble, which maps features to logits."""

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


class QuickUNet(nn.Module):
    """A U-Net that works on blocks of 2 x 2 cells, in a quarter of the time of `SmallUNet`.

    It gives each cell a straight line from its own density to its logit, so the outline keeps the full resolution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_layer(inputs, outputs, 2, kernel=4 if inputs == FEATURES else 3), conv_layer(outputs, outputs)
            )
            for inputs, outputs in pairwise((FEATURES, *QUICK_WIDTHS))
        )
        self.up = UpPath(QUICK_WIDTHS, dropout=0.1)
        self.head = nn.Conv2d(QUICK_WIDTHS[0], 8, 1)

    def forward(self, x: Tensor) -> Tensor:
        """From features to logits."""
        offset, slope = functional.pixel_shuffle(self.head(down_and_up(self.down, self.up, x)), 2).split(1, dim=1)
        return offset + slope * x[:, :1]


class PmseNet(nn.Module):
    """The mean of one or more U-Nets. With so few labelled days they differ, and the mean beats each of them."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        x = features(planes)
        total, *others = (torch.sigmoid(member(x)) for member in self.members)
        return {"pmse": sum(others, total) / len(self.members)}
