"""The backbone with its GC blocks, and the feature pyramid with SASPP."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.errors import ConfigError
from echowatch.training.layers import conv_layer
from echowatch.training.papers.imagenet import backbone

GC_RATIO = 4
DILATIONS = (3, 6)


def resnet(name: str, pretrained: bool, global_context: bool) -> Any:
    """Features at strides 4 to 32. A GC block goes where timm keeps a place for attention, before the shortcut."""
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
    def __init__(self, inputs: list[int], channels: int, saspp: bool) -> None:
        super().__init__()
        self.lateral = nn.ModuleList(
            Saspp(each, channels) if saspp else nn.Conv2d(each, channels, 1) for each in inputs
        )
        self.smooth = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in inputs)

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        """Strides 4 to 64."""
        levels = [lateral(stage) for lateral, stage in zip(self.lateral, stages, strict=True)]
        for level in reversed(range(len(levels) - 1)):
            levels[level] = levels[level] + functional.interpolate(levels[level + 1], levels[level].shape[2:])
        levels = [smooth(level) for smooth, level in zip(self.smooth, levels, strict=True)]
        return [*levels, functional.max_pool2d(levels[-1], 1, 2)]
