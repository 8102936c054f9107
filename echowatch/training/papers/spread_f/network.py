"""The paper's classifier on the stream's echo grid, which is painted as the picture that it expects."""

from typing import Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.papers.imagenet import backbone, normalised

Framing = Literal["whole", "cropped"]
SIDE, HIDDEN, DROPOUT = 300, 1024, 0.05
# Left, right, top and bottom: around the plot of a 700 by 600 Digisonde page, once that is scaled to SIDE.
MARGINS = (69, 26, 25, 40)
ECHO_COLOUR = (1.0, 0.0, 0.2)


def painted(grids: Tensor, framing: Framing) -> Tensor:
    """Red echoes on white, height upwards. A whole page has the plot's frame and margins, but no text."""
    shade = torch.sqrt(grids.float() / FULL_CELL).flip(2)
    left, right, top, bottom = MARGINS if framing == "whole" else (0, 0, 0, 0)
    shade = functional.interpolate(shade, (SIDE - top - bottom, SIDE - left - right), mode="bilinear")
    plot = torch.cat([1 - shade * (1 - level) for level in ECHO_COLOUR], dim=1)
    if framing == "cropped":
        return plot
    return functional.pad(functional.pad(plot, (1, 1, 1, 1)), [margin - 1 for margin in MARGINS], value=1.0)


class TransferNet(nn.Module):
    """Only the head learns. The paper left out by hand the soundings that cannot be judged; a daemon cannot, so
    the compact network still says whether there is a trace, where, and of what type."""

    def __init__(self, name: str, pretrained: bool, framing: Framing, compact: nn.Module) -> None:
        super().__init__()
        self.framing, self.compact = framing, compact
        self.backbone = backbone(name, pretrained, features_only=True, out_indices=(-1,)).requires_grad_(False)
        (channels,) = self.backbone.feature_info.channels()
        self.head = nn.Sequential(nn.Linear(channels, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN, 1))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.head.train(mode)
        return self

    def features(self, grids: Tensor) -> Tensor:
        (maps,) = self.backbone(normalised(painted(grids, self.framing), self.backbone))
        return maps.mean(dim=(2, 3))

    def forward(self, grids: Tensor) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = self.compact(grids)
        return outputs | {"spread": torch.sigmoid(self.head(self.features(grids)))}
