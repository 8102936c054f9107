"""UNet and UNet++ as first published: five levels, each twice as wide as the last.

The versions in segmentation-models-pytorch use a classifier as their encoder, so they cannot have these widths.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.training.layers import conv_layer

LEVELS = 5


def _block(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(conv_layer(inputs, outputs), conv_layer(outputs, outputs))


def _initialise(parts: Iterable[nn.Module]) -> None:
    for module in nn.ModuleList(parts).modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.kaiming_normal_(module.weight, nonlinearity="relu")


class Encoder(nn.Module):
    """The encoder of a U-Net, which returns the features of each level."""

    def __init__(self, blocks: Iterable[nn.Module], widths: Sequence[int]) -> None:
        super().__init__()
        self.blocks, self.widths = nn.ModuleList(blocks), widths

    def forward(self, x: Tensor) -> list[Tensor]:
        levels: list[Tensor] = []
        for block in self.blocks:
            levels.append(block(functional.max_pool2d(levels[-1], 2) if levels else x))
        return levels


def plain_encoder(inputs: int, width: int) -> Encoder:
    """Return the original encoder."""
    widths = [width * 2**level for level in range(LEVELS)]
    return Encoder((_block(*pair) for pair in pairwise([inputs, *widths])), widths)


class UNet(nn.Module):
    """The original U-Net, with transposed convolutions and concatenated skip connections."""

    def __init__(self, inputs: int, outputs: int, width: int, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.encoder = encoder or plain_encoder(inputs, width)
        pairs = list(pairwise(self.encoder.widths))
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(below, each, 2, 2) for each, below in pairs)
        self.mix = nn.ModuleList(_block(2 * each, each) for each, _ in pairs)
        _initialise(part for part in self.children() if part is not encoder)
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        *skips, x = self.encoder(x)
        for level in reversed(range(LEVELS - 1)):
            x = self.mix[level](torch.cat([skips[level], self.enlarge[level](x)], dim=1))
        return self.head(x)


class UNetPlusPlus(nn.Module):
    """UNet++, in which each node takes all earlier nodes of its level and the node below it."""

    def __init__(self, inputs: int, outputs: int, width: int, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.encoder = encoder or plain_encoder(inputs, width)
        self.nodes = nn.ModuleDict(
            {
                f"{level}_{step}": _block(each * step + below, each)
                for level, (each, below) in enumerate(pairwise(self.encoder.widths))
                for step in range(1, LEVELS - level)
            }
        )
        _initialise(part for part in self.children() if part is not encoder)
        self.head = nn.Conv2d(width, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        rows = [[level] for level in self.encoder(x)]
        for step in range(1, LEVELS):
            for level in range(LEVELS - step):
                below = functional.interpolate(rows[level + 1][step - 1], scale_factor=2.0, mode="bilinear")
                rows[level].append(self.nodes[f"{level}_{step}"](torch.cat([*rows[level], below], dim=1)))
        return self.head(rows[0][-1])
