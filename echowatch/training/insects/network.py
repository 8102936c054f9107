"""The compact insect network: a U-Net that marks each kind of event, the layers' centre lines, and rain."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.insects.instances import MAPS
from echowatch.training.layers import UpPath, conv_layer, down_and_up

WIDTHS = (16, 24, 40, 56, 64)
FEATURES = 8


def features(planes: Tensor) -> Tensor:
    """Counts span decades and presence saturates, so the level comes with its contrast to the surroundings."""
    value, measured, presence, from_sunrise, from_sunset = planes.split(1, dim=1)
    unsaturated = -torch.log(1.03 - torch.clamp(value, max=1)) + 0.03
    root = torch.sqrt(torch.clamp(presence * unsaturated + (1 - presence) * value, 0, 10_000)) * measured
    total, share = (functional.avg_pool2d(plane, 8) for plane in (root, measured))
    total, share = (functional.avg_pool2d(plane, 3, 1, 1) for plane in (total, share))
    around = functional.interpolate(total / (share + 0.01), scale_factor=8.0, mode="bilinear")
    contrast = torch.clamp((root - around) / (0.3 + 0.3 * around), -4, 4)
    near = [torch.exp(-hours * hours / 4) for hours in (from_sunrise, from_sunset)]
    twilight = [near[0], near[1], near[0] * from_sunrise + near[1] * from_sunset]
    return (
        torch.cat([torch.log(root + 0.3), contrast, torch.clamp(root, max=1), measured, presence, *twilight], 1)
        * measured
    )


class InsectNet(nn.Module):
    """Its maps have every row, since layers are thin, but half the columns, since they are long."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(
                conv_layer(inputs, outputs, (1, 2) if inputs == FEATURES else 2), conv_layer(outputs, outputs)
            )
            for inputs, outputs in pairwise((FEATURES, *WIDTHS))
        )
        self.up = UpPath(WIDTHS)
        self.head = nn.Conv2d(WIDTHS[0], len(MAPS), 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)

    def logits(self, planes: Tensor) -> Tensor:
        x = features(planes).contiguous(memory_format=torch.channels_last)
        return self.head(down_and_up(self.down, self.up, x))

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        return {"maps": torch.sigmoid(self.logits(planes))}
