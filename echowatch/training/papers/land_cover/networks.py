"""The paper's three networks on the stream's tiles, which they see as its red, green and blue composite."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.tiling import OUTPUT
from echowatch.errors import ConfigError
from echowatch.training.land_cover.network import features
from echowatch.training.layers import conv_layer
from echowatch.training.papers.imagenet import backbone


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


def pspnet(encoder: str) -> nn.Module:
    """Its authors' form, with the whole ResNet and the last two stages dilated."""
    from segmentation_models_pytorch import PSPNet

    shape = {"encoder_depth": 5, "output_stride": 8, "upsampling": 2}
    try:
        return PSPNet(encoder, encoder_weights=None, psp_dropout=0.1, classes=len(CLASSES), **shape)
    except (KeyError, ValueError, RuntimeError) as error:
        raise ConfigError(f"{encoder} is not an encoder that segmentation-models-pytorch can dilate") from error


class HrNet(nn.Module):
    """HRNetV2: all four resolutions are brought to the finest and read together."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone = backbone(name, False, features_only=True, feature_location="", out_indices=(1, 2, 3, 4))
        channels = sum(self.backbone.feature_info.channels())
        self.head = nn.Sequential(conv_layer(channels, channels, kernel=1), nn.Conv2d(channels, len(CLASSES), 1))

    def forward(self, x: Tensor) -> Tensor:
        finest, *others = self.backbone(x)
        return self.head(torch.cat([finest, *(enlarged(each, finest) for each in others)], dim=1))


class PaperLandCoverNet(nn.Module):
    def __init__(self, segmenter: nn.Module) -> None:
        super().__init__()
        self.segmenter = segmenter
        self.speckle_filter = False
        """Whether the tiles that it learns from were filtered."""

    def logits(self, tiles: Tensor) -> Tensor:
        """At the tile's resolution or a quarter of it."""
        return self.segmenter(features(tiles)[:, :3])

    def forward(self, tiles: Tensor) -> dict[str, Tensor]:
        return {OUTPUT: self.logits(tiles).softmax(dim=1)}
