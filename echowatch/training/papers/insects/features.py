"""HFF-Net's feature extraction: the enhanced heatmap, the backbone with GC blocks, and the pyramid with SASPP."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.errors import ConfigError
from echowatch.training.layers import conv_layer
from echowatch.training.papers.pretrained import backbone

# The paper gives none of these.
LEVELS, TILE, CLIP_LIMIT = 32, (48, 56), 4.0
GABOR_SIZE, GABOR_DEGREES, GABOR_SHARE = 7, (70, 90, 110), 0.25
GC_RATIO = 4
DILATIONS = (3, 6)


def equalised(grey: Tensor, measured: Tensor) -> Tensor:
    """Apply CLAHE to the measured cells. Each cell is shared between two levels, so the result has no jumps."""
    position = grey * LEVELS - torch.arange(LEVELS, device=grey.device)[:, None, None]
    counts = functional.avg_pool2d((1 - (position - 0.5).abs()).clamp(min=0) * measured, TILE)
    shares = (counts / (counts.sum(dim=1, keepdim=True) + 1e-3)).clamp(max=CLIP_LIMIT / LEVELS)
    shares = shares + (1 - shares.sum(dim=1, keepdim=True)) / LEVELS
    shares = functional.interpolate(shares, grey.shape[2:], mode="bilinear")
    return (shares * position.clamp(0, 1)).sum(dim=1, keepdim=True)


class HeatmapEnhancer(nn.Module):
    """The paper's enhancement of a heatmap: CLAHE, Gabor texture and false colour, with white for no insects."""

    gabor: Tensor

    def __init__(self) -> None:
        super().__init__()
        size, angles = (GABOR_SIZE, GABOR_SIZE), np.radians(GABOR_DEGREES)
        kernels = np.stack([cv2.getGaborKernel(size, 1.5, angle, 6, 0.5, np.pi / 2) for angle in angles])
        kernels /= np.abs(kernels).sum(axis=(1, 2), keepdims=True)
        self.register_buffer("gabor", torch.tensor(kernels[:, None], dtype=torch.float32), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        """Return red, green and blue, from 0 to 1."""
        value, measured = planes[:, :1], planes[:, 1:2]
        picture = self._painted(value.detach(), measured.detach())
        # This adds nothing, but lets `explain` give each pixel's relevance to its own cell.
        return picture + (value - value.detach()) if value.requires_grad else picture

    def _painted(self, value: Tensor, measured: Tensor) -> Tensor:
        # Counts span decades, and their root leaves the few levels here enough to work with.
        root = value.clamp(0, 10_000).sqrt() * measured
        grey = equalised(root / root.amax(dim=(2, 3), keepdim=True).clamp(min=1), measured)
        # Not conv2d, which `explain` would take for the network's first layer.
        waves = torch.convolution(grey, self.gabor, None, [1, 1], [GABOR_SIZE // 2] * 2, [1, 1], False, [0, 0], 1)
        grey = (grey + GABOR_SHARE * waves.abs().sum(dim=1, keepdim=True)).clamp(max=1)
        jet = torch.cat([(1.5 - (4 * grey - peak).abs()).clamp(0, 1) for peak in (3, 2, 1)], dim=1)
        return torch.where(root > 0, jet, 1.0)


def resnet(name: str, pretrained: bool, global_context: bool) -> Any:
    """Build a ResNet that returns features at strides 4 to 32, with a GC block before each shortcut if asked."""
    from timm.layers.global_context import GlobalContext

    network = backbone(name, pretrained, features_only=True, out_indices=(1, 2, 3, 4))
    if not hasattr(network, "layer4"):
        raise ConfigError(f"the backbone {name} is not a ResNet or a ResNeXt")
    stages = zip((network.layer2, network.layer3, network.layer4), network.feature_info.channels()[1:], strict=True)
    for stage, channels in stages if global_context else ():
        for block in stage:
            block.se = GlobalContext(channels, fuse_add=True, fuse_scale=False, rd_ratio=1 / GC_RATIO)
    return network


class Saspp(nn.Module):
    """Atrous spatial pyramid pooling, with depthwise separable convolutions."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.overall = nn.Conv2d(inputs, outputs, 1)
        self.branches = nn.ModuleList([conv_layer(inputs, outputs, kernel=1)])
        for dilation in DILATIONS:
            depthwise = nn.Conv2d(inputs, inputs, 3, 1, dilation, dilation, groups=inputs, bias=False)
            self.branches.append(
                nn.Sequential(depthwise, nn.BatchNorm2d(inputs), nn.ReLU(), conv_layer(inputs, outputs, kernel=1))
            )
        self.fuse = conv_layer((len(self.branches) + 1) * outputs, outputs, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        overall = self.overall(x.mean(dim=(2, 3), keepdim=True)).relu().expand(-1, -1, *x.shape[2:])
        return self.fuse(torch.cat([overall, *(branch(x) for branch in self.branches)], dim=1))


class Pyramid(nn.Module):
    """A feature pyramid, whose lateral connections may be SASPP modules."""

    def __init__(self, inputs: list[int], channels: int, saspp: bool) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            Saspp(each, channels) if saspp else nn.Conv2d(each, channels, 1) for each in inputs
        )
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in inputs)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        """Return the levels at strides 4 to 64."""
        levels = [lateral(stage) for lateral, stage in zip(self.lateral, stages, strict=True)]
        for level in reversed(range(len(levels) - 1)):
            levels[level] = levels[level] + functional.interpolate(levels[level + 1], levels[level].shape[2:])
        levels = [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]
        return [*levels, functional.max_pool2d(levels[-1], 1, 2)]
