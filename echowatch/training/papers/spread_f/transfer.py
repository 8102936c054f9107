"""The spread-F paper's transfer learning: a small trained head on a frozen ImageNet network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.spread_f.pictures import Framing
from echowatch.engines.bundle import Bundle
from echowatch.training.papers.pretrained import backbone, normalised, pretrained_card_fields
from echowatch.training.papers.spread_f.pictures import STREAM, FrozenFeaturesRecipe, PictureNet

HIDDEN, DROPOUT = 1024, 0.05


class TransferNet(PictureNet):
    """The paper's classifier, in which only the head learns."""

    def __init__(self, name: str, pretrained: bool, framing: Framing) -> None:
        super().__init__(framing)
        self.backbone = backbone(name, pretrained, features_only=True, out_indices=(-1,)).requires_grad_(False)
        (channels,) = self.backbone.feature_info.channels()
        self.head = nn.Sequential(nn.Linear(channels, HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT), nn.Linear(HIDDEN, 1))
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(False)
        self.head.train(mode)
        return self

    def features(self, pictures: Tensor) -> Tensor:
        """Return the backbone's pooled features for each picture."""
        (maps,) = self.backbone(normalised(pictures, self.backbone))
        return maps.mean(dim=(2, 3))

    def logits(self, pictures: Tensor) -> Tensor:
        return self.head(self.features(pictures))


@dataclass(frozen=True)
class ResNet50Transfer(FrozenFeaturesRecipe):
    """The recipe for the paper's head on a frozen ResNet-50."""

    backbone: str = "resnet50.tv_in1k"
    pretrained: bool = True

    method = "head on a frozen ImageNet network"

    def network(self) -> nn.Module:
        return TransferNet(self.backbone, self.pretrained, self.framing)

    def network_of(self, base: Bundle) -> nn.Module:
        return FrozenFeaturesRecipe.network_of(replace(self, pretrained=False), base)

    def loss(self, network: TransferNet, features: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(network.head(features).float(), targets)

    def card(self, network: PictureNet) -> Mapping[str, Any]:
        return {**super().card(network), **pretrained_card_fields(self.backbone if self.pretrained else None, STREAM)}


@dataclass(frozen=True)
class Vgg16Transfer(ResNet50Transfer):
    """The recipe for the paper's head on a frozen VGG16."""

    backbone: str = "vgg16.tv_in1k"


@dataclass(frozen=True)
class InceptionTransfer(ResNet50Transfer):
    """The recipe for the paper's head on a frozen InceptionV3."""

    backbone: str = "inception_v3.tv_in1k"
