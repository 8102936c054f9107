"""Building blocks that the networks share."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def conv_layer(
    inputs: int, outputs: int, stride: int | tuple[int, int] = 1, dilation: int = 1, kernel: int = 3
) -> nn.Sequential:
    """Return a convolution followed by batch normalisation and ReLU."""
    padding = dilation * ((kernel - 1) // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UpPath(nn.Module):
    """The decoder of a U-Net. It adds each skip connection instead of concatenating it, which halves the work."""

    def __init__(self, widths: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.narrow = nn.ModuleList(nn.Conv2d(wide, width, 1) for width, wide in pairwise(widths))
        self.mix = nn.ModuleList(conv_layer(width, width) for width in widths[:-1])
        self.dropout = nn.Dropout2d(dropout)

    def forward(self, x: Tensor, skips: Sequence[Tensor]) -> Tensor:
        for level in reversed(range(len(self.mix))):
            narrowed = self.narrow[level](self.dropout(x))
            x = self.mix[level](skips[level] + functional.interpolate(narrowed, scale_factor=2.0))
        return x


def down_and_up(down: nn.ModuleList, up: UpPath, x: Tensor) -> Tensor:
    """Run the encoder stages and then the decoder of a U-Net."""
    skips = []
    for stage in down:
        skips.append(x := stage(x))
    return up(x, skips)
