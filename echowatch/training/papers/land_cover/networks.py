"""The paper's three networks on the stream's tiles, which they see as its red, green and blue composite."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.training.layers import conv_layer
from echowatch.training.papers.imagenet import backbone

CLASSES = 5
LOWEST_DB, DB_PER_LEVEL = -35.0, 40 / 254
# Of VV, VH and their ratio over land, roughly, in dB.
MEANS, DEVIATIONS = (-12.0, -19.0, 7.0), (5.0, 5.0, 3.0)


def composite(tiles: Tensor) -> Tensor:
    """The dual-polarisation ratio composite, standardised, with 0 where there is no data."""
    levels = tiles.float()
    vv, vh = (LOWEST_DB + (levels - 1) * DB_PER_LEVEL).split(1, dim=1)
    planes = [(db - mean) / spread for db, mean, spread in zip((vv, vh, vv - vh), MEANS, DEVIATIONS, strict=True)]
    return torch.cat(planes, dim=1) * levels.amin(dim=1, keepdim=True).clamp(max=1)


def enlarged(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[2:], mode="bilinear")


def pspnet(encoder: str) -> nn.Module:
    """Its authors' form, with the whole ResNet and the last two stages dilated."""
    from segmentation_models_pytorch import PSPNet

    network = PSPNet(encoder, encoder_weights=None, encoder_depth=5, psp_dropout=0.1, classes=CLASSES, upsampling=2)
    network.encoder.make_dilated(8)
    return network


class HrNet(nn.Module):
    """HRNetV2: all four resolutions are brought to the finest and read together."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.backbone = backbone(name, False, features_only=True, feature_location="", out_indices=(1, 2, 3, 4))
        channels = sum(self.backbone.feature_info.channels())
        self.head = nn.Sequential(conv_layer(channels, channels, kernel=1), nn.Conv2d(channels, CLASSES, 1))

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
        return self.segmenter(composite(tiles))

    def forward(self, tiles: Tensor) -> dict[str, Tensor]:
        return {"probability": self.logits(tiles).softmax(dim=1)}
