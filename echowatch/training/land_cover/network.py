"""The compact land-cover network: a small U-Net that answers for each 40 m cell."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import DB_PER_LEVEL, FLOOR_DB
from echowatch.detectors.land_cover.tiling import OUTPUT
from echowatch.training.layers import UpPath, conv_layer, down_and_up

STEM, WIDTHS = 16, (24, 32, 48, 48)
SCALE = 4


def features(levels: Tensor) -> Tensor:
    """The three planes of the ratio composite, near zero for usual land, and where there is data."""
    vv, vh = ((levels.float() - 1) * DB_PER_LEVEL + FLOOR_DB).split(1, dim=1)
    valid = torch.clamp(levels.float()[:, :1], max=1)
    return torch.cat([(vv + 11) / 4, (vh + 18) / 4, (vv - vh - 7) / 4, valid], dim=1) * valid


class LandCoverNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.speckle_filter = True
        self.stem = conv_layer(4, STEM, 2, kernel=4)
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_layer(inputs, outputs, 2, kernel=4 if inputs == STEM else 3), conv_layer(outputs, outputs)
            )
            for inputs, outputs in pairwise((STEM, *WIDTHS))
        )
        self.up = UpPath(WIDTHS, dropout=0.1)
        self.head = nn.Conv2d(WIDTHS[0], len(CLASSES), 1)

    def logits(self, levels: Tensor) -> Tensor:
        return self.head(down_and_up(self.down, self.up, self.stem(features(levels))))

    def forward(self, levels: Tensor) -> dict[str, Tensor]:
        return {OUTPUT: torch.softmax(self.logits(levels), dim=1)}
