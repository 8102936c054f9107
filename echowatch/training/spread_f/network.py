"""The compact spread-F network."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.planes import ECHO_PLANE, HEIGHT_PLANE, KM_PER_LEVEL
from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.layers import conv_layer

VERDICTS = ("spread", "has_trace", "is_ionogram")
# The heights over which the E region gives way to the F region, and the frequencies of most traces, in levels.
_FINE_START, _FINE_SPAN = (80 / KM_PER_LEVEL, 10.0), (200 / KM_PER_LEVEL, 60.0)


class SpreadFNet(nn.Module):
    """A small U-Net that labels the echoes, and judges the sounding from what it has labelled.

    Its input is that of `network_input`, and its maps have half that resolution.
    """

    def __init__(self) -> None:
        super().__init__()
        self.texture = nn.Sequential(conv_layer(2, 16, 2, kernel=4), conv_layer(16, 32, 2))
        self.place = nn.Conv2d(6, 32, 1)
        self.down = nn.ModuleList(
            [
                nn.Sequential(conv_layer(32, 32, 2), conv_layer(32, 32)),
                nn.Sequential(conv_layer(32, 48, 2), conv_layer(48, 48, dilation=2)),
                nn.Sequential(conv_layer(48, 64, 2), conv_layer(64, 64)),
            ]
        )
        self.whole = nn.Conv2d(128, 48, 1)
        self.narrow = nn.ModuleList([nn.Conv2d(64, 48, 1), nn.Conv2d(48, 32, 1), nn.Conv2d(32, 16, 1)])
        self.up = nn.ModuleList([conv_layer(48, 48), conv_layer(32, 32), conv_layer(16, 16)])
        self.detail = nn.Conv2d(32, 16, 1)
        self.maps = nn.Conv2d(16, 4 * (len(EchoClass) + 1), 1)
        self.evidence = conv_layer(32, 48, 2)
        # A convolution, unlike a matrix product, gives the same bits whatever the batch size.
        self.verdict = nn.Sequential(nn.Conv2d(224, 48, 1), nn.ReLU(), nn.Conv2d(48, len(VERDICTS), 1))
        self.temperature = 1.0

    def logits(self, planes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits of the VERDICTS, and maps of those of each EchoClass and of the extraordinary mode."""
        planes = planes.float()  # first, since TensorRT can do nothing else with bytes
        # The square root lifts the sparse cells that weak spread consists of.
        fine = self.texture(torch.sqrt(planes[:, :HEIGHT_PLANE] / FULL_CELL))
        fine = torch.relu(fine + self.place(_place(planes[:, HEIGHT_PLANE:, 2::4, 2::4])))
        middle = self.down[0](fine)
        coarse = self.down[1](middle)
        layout = self.down[2](coarse)
        whole = _pooled(layout, 5)
        coarse = self.up[0](coarse + _doubled(self.narrow[0](layout)) + self.whole(whole))
        middle = self.up[1](middle + _doubled(self.narrow[1](coarse)))
        fine = self.up[2](self.detail(fine) + _doubled(self.narrow[2](middle)))
        verdicts = self.verdict(torch.cat([whole, _pooled(self.evidence(middle), 10)], dim=1))
        return verdicts.flatten(1), functional.pixel_shuffle(self.maps(fine), 2)

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        verdicts, maps = self.logits(planes)
        # Nothing is learned about empty cells, so back ends could disagree there.
        lit = functional.max_pool2d(planes.float()[:, ECHO_PLANE : ECHO_PLANE + 1], 2).clamp(max=1)
        chances = torch.sigmoid(maps) * lit
        return {
            "spread": torch.sigmoid(verdicts[:, :1] / self.temperature),
            "has_trace": torch.sigmoid(verdicts[:, 1:2]),
            "is_ionogram": torch.sigmoid(verdicts[:, 2:]),
            "echo_maps": chances,
        }


def _place(levels: Tensor) -> Tensor:
    """Whether each axis is known, its whole range, and the part of it that matters most."""
    start, span = (levels.new_tensor(pair)[:, None, None] for pair in (_FINE_START, _FINE_SPAN))
    return torch.cat([levels.clamp(max=1), levels / 128, 3 * ((levels - start) / span).clamp(0, 1)], dim=1)


def _pooled(features: Tensor, side: int) -> Tensor:
    return torch.cat([functional.avg_pool2d(features, side), functional.max_pool2d(features, side)], dim=1)


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)
