"""The compact insect network."""

from abc import ABC, abstractmethod
from itertools import pairwise

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.insects.instances import MAPS
from echowatch.engines.bundle import Bundle
from echowatch.training.layers import UpPath, conv_layer, down_and_up

# A processor's vector unit takes 16 channels at once, so other widths would cost as much as the next of these.
WIDTHS = (16, 32, 48, 64)
# Each cell of the finest level stands for 2 rows and 4 columns of the input, and for 2 by 2 cells of the maps.
STRIDE = (2, 4)
FEATURES, SUN_FEATURES = 4, 4


def _twilight(from_sunrise: Tensor, from_sunset: Tensor) -> list[Tensor]:
    """Return how near sunrise is, how near sunset is, and the signed time from the nearer."""
    near = [torch.exp(-hours * hours / 4) for hours in (from_sunrise, from_sunset)]
    return [*near, near[0] * from_sunrise + near[1] * from_sunset]


class Residual(nn.Module):
    """A convolution whose input is added to its result."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = conv_layer(width, width)[:2]

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.layer(x) + x)


class MapNet(nn.Module, ABC):
    """A network that gives the maps from which the detector traces instances."""

    @abstractmethod
    def logits(self, planes: Tensor) -> Tensor:
        """Return the maps before their sigmoid."""

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        return {"maps": torch.sigmoid(self.logits(planes))}


class InsectNet(MapNet):
    """A U-Net that maps each kind of event, the centre lines of layers, and rain.

    Its maps have every row, since layers are thin, but half the columns, since layers are long. No layer works at
    that resolution, which would take most of the time: the last one gives four cells of the maps for each of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(FEATURES, WIDTHS[0], (6, 4), STRIDE, (2, 0), bias=False),
            nn.BatchNorm2d(WIDTHS[0]),
            nn.ReLU(inplace=True),
            Residual(WIDTHS[0]),
        )
        self.sun = nn.Conv2d(SUN_FEATURES, WIDTHS[1], 1)
        self.halve = nn.ModuleList(conv_layer(inputs, outputs, 2) for inputs, outputs in pairwise(WIDTHS))
        self.down = nn.ModuleList(
            nn.Sequential(*(Residual(width) for _ in range(depth)))
            for width, depth in zip(WIDTHS[1:], (1, 1, 2), strict=True)
        )
        self.up = UpPath(WIDTHS)
        self.head = nn.Conv2d(WIDTHS[0], 4 * len(MAPS), 1)
        nn.init.constant_(self.head.get_parameter("bias"), -3)

    def logits(self, planes: Tensor) -> Tensor:
        skips = [x := self.stem(_features(planes))]
        for level, (halve, stage) in enumerate(zip(self.halve, self.down, strict=True)):
            x = halve(x) if level else halve(x) + self.sun(_sun_features(planes))
            skips.append(x := stage(x))
        return functional.pixel_shuffle(self.head(self.up(x, skips)), 2)


def _features(planes: Tensor) -> Tensor:
    """Scale the values, since counts span decades and presence saturates, and add their local contrast.

    Roots and ratios stand in for logarithms, which would take a tenth of the network's time.
    """
    value, measured, presence = planes[:, :1], planes[:, 1:2], planes[:, 2:3, :1, :1]
    share = value * presence
    # For presence, this is near the count that would give such a share of scans with insects.
    root = torch.sqrt(torch.clamp(value / (1 + 0.28 * presence - share), 0, 10_000))
    contrast = _contrast(root, measured) * measured
    return torch.cat([torch.sqrt(root + 0.05) - 0.22, contrast, measured, share], 1)


def _contrast(root: Tensor, measured: Tensor) -> Tensor:
    """Return how far each cell stands above the measured cells around it."""
    total, share = (functional.avg_pool2d(functional.avg_pool2d(plane, 8), 3, 1, 1) for plane in (root, measured))
    around = functional.interpolate(total / (share + 0.01), scale_factor=8.0, mode="bilinear")
    return torch.clamp((root - around) / (0.3 + 0.3 * around), -4, 4)


def _sun_features(planes: Tensor) -> Tensor:
    """Return twilight and whether the values are presence, on the network's second level. All rows are the same."""
    presence, *hours = planes[:, 2:5, :1, STRIDE[1] :: 2 * STRIDE[1]].split(1, dim=1)
    return torch.cat([presence, *_twilight(*hours)], 1).expand(-1, -1, planes.shape[2] // (2 * STRIDE[0]), -1)


class EarlierInsectNet(MapNet):
    """The network of echowatch 0.2, so that users' models of that time can be fine-tuned and explained."""

    def __init__(self) -> None:
        super().__init__()
        widths = (16, 24, 40, 56, 64)
        self.down = nn.ModuleList(
            nn.Sequential(conv_layer(inputs, outputs, 2 if level else (1, 2)), conv_layer(outputs, outputs))
            for level, (inputs, outputs) in enumerate(pairwise((8, *widths)))
        )
        self.up = UpPath(widths)
        self.head = nn.Conv2d(widths[0], len(MAPS), 1)

    def logits(self, planes: Tensor) -> Tensor:
        value, measured, presence, *hours = planes.split(1, dim=1)
        unsaturated = -torch.log(1.03 - torch.clamp(value, max=1)) + 0.03
        root = torch.sqrt(torch.clamp(presence * unsaturated + (1 - presence) * value, 0, 10_000)) * measured
        levels = [torch.log(root + 0.3), _contrast(root, measured), torch.clamp(root, max=1)]
        features = torch.cat([*levels, measured, presence, *_twilight(*hours)], 1) * measured
        return self.head(down_and_up(self.down, self.up, features))


def network_like(bundle: Bundle) -> MapNet:
    """Build the compact network whose weights a bundle holds, alone or as a part."""
    names = (weight.name for weight in onnx.load_model_from_string(bundle.onnx).graph.initializer)
    return EarlierInsectNet() if any(name.endswith("down.4.0.0.weight") for name in names) else InsectNet()
