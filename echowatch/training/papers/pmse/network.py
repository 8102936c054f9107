"""The paper's networks on the stream's planes, of which they see the density alone."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.ingest.eiscat.profiles import MAX_GATES
from echowatch.training.papers.unet import UNet, UNetPlusPlus

Architecture = Literal["unet", "unet++"]
# Of log10 density in the paper's pictures.
MEAN, DEVIATION = 9.2158, 1.572
HALF = MAX_GATES // 2


def standardised(density: Tensor) -> Tensor:
    """What was not measured becomes the paper's zero padding."""
    return (density - MEAN) / DEVIATION * (density > 0)


class PaperPmseNet(nn.Module):
    def __init__(self, architecture: Architecture, width: int) -> None:
        super().__init__()
        self.unet = (UNet if architecture == "unet" else UNetPlusPlus)(1, 1, width)

    def logits(self, planes: Tensor) -> Tensor:
        """As in the paper, a picture with few gates is seen at twice its height."""
        picture = standardised(planes[:, :1])
        is_coarse = planes[:, 2:, HALF : HALF + 1, :1] == 0
        doubled = functional.interpolate(picture[:, :, :HALF], scale_factor=(2.0, 1.0))
        logits = self.unet(torch.where(is_coarse, doubled, picture))
        halved = functional.pad(functional.avg_pool2d(logits, (2, 1)), (0, 0, 0, HALF))
        return torch.where(is_coarse, halved, logits)

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        return {"pmse": torch.sigmoid(self.logits(planes))}
