"""The compact spread-F network: 130,000 weights on the 160 x 160 echo grid."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.spread_f.outputs import SPREAD_TYPES
from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.layers import conv_layer


class SpreadFNet(nn.Module):
    """Marking the first hop is a task of its own, which teaches it that a diffuse multiple is not spread."""

    def __init__(self) -> None:
        super().__init__()
        self.texture = nn.Sequential(
            conv_layer(1, 16, 2, kernel=4), conv_layer(16, 24, 2), conv_layer(24, 32, 2), conv_layer(32, 32)
        )
        self.layout = nn.Sequential(
            conv_layer(32, 48, 2), conv_layer(48, 48, dilation=2), conv_layer(48, 64, 2), conv_layer(64, 64)
        )
        self.context = nn.Conv2d(64, 32, 1)
        self.trace = nn.Sequential(conv_layer(32, 16), nn.Conv2d(16, 1, 1))
        # A convolution, unlike a matrix product, gives the same bits whatever the batch size.
        self.verdict = nn.Conv2d(128, 2 + len(SPREAD_TYPES), 1)
        self.temperature = 1.0

    def logits(self, grid: Tensor) -> dict[str, Tensor]:
        # The square root lifts the sparse cells that weak spread consists of.
        texture = self.texture(torch.sqrt(grid.float() / FULL_CELL))
        layout = self.layout(texture)
        pooled = torch.cat([functional.avg_pool2d(layout, 5), functional.max_pool2d(layout, 5)], dim=1)
        verdict = self.verdict(pooled).flatten(1)
        trace_map = self.trace(texture + functional.interpolate(self.context(layout), scale_factor=4.0))
        return {
            "spread": verdict[:, :1],
            "has_trace": verdict[:, 1:2],
            "spread_type": verdict[:, 2:],
            "trace_map": trace_map,
        }

    def forward(self, grid: Tensor) -> dict[str, Tensor]:
        logits = self.logits(grid)
        return {
            "spread": torch.sigmoid(logits["spread"] / self.temperature),
            "has_trace": torch.sigmoid(logits["has_trace"]),
            "spread_type": torch.softmax(logits["spread_type"], dim=1),
            "trace_map": torch.sigmoid(logits["trace_map"]),
        }
