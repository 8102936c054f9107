"""The paper's enhanced heatmap, painted inside the network: CLAHE, Gabor texture, false colour, white for none."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

# The paper gives none of these.
LEVELS, TILE, CLIP_LIMIT = 32, (48, 56), 4.0
GABOR_SIZE, GABOR_DEGREES, GABOR_SHARE = 7, (70, 90, 110), 0.25


def equalised(grey: Tensor, measured: Tensor) -> Tensor:
    """CLAHE of the measured cells. Each is shared between two levels, so the result has no jumps."""
    position = grey * LEVELS - torch.arange(LEVELS, device=grey.device)[:, None, None]
    counts = functional.avg_pool2d((1 - (position - 0.5).abs()).clamp(min=0) * measured, TILE)
    shares = (counts / (counts.sum(dim=1, keepdim=True) + 1e-3)).clamp(max=CLIP_LIMIT / LEVELS)
    shares = shares + (1 - shares.sum(dim=1, keepdim=True)) / LEVELS
    shares = functional.interpolate(shares, grey.shape[2:], mode="bilinear")
    return (shares * position.clamp(0, 1)).sum(dim=1, keepdim=True)


class Painter(nn.Module):
    gabor: Tensor

    def __init__(self) -> None:
        super().__init__()
        size, angles = (GABOR_SIZE, GABOR_SIZE), np.radians(GABOR_DEGREES)
        kernels = np.stack([cv2.getGaborKernel(size, 1.5, angle, 6, 0.5, np.pi / 2) for angle in angles])
        kernels /= np.abs(kernels).sum(axis=(1, 2), keepdims=True)
        self.register_buffer("gabor", torch.tensor(kernels[:, None], dtype=torch.float32), persistent=False)

    def forward(self, planes: Tensor) -> Tensor:
        """Red, green and blue, from 0 to 1."""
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
