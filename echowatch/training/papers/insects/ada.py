"""Adaptive discriminator augmentation (ADA), which keeps a discriminator from memorising a small dataset."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TARGET, MAX_PROBABILITY = 0.6, 0.8
MAX_SHIFT, SCALE_OCTAVES, BRIGHTNESS, CONTRAST_OCTAVES = 0.25, 0.2, 0.2, 0.5


class Ada(nn.Module):
    """Flips, shifts and stretches pictures, and changes the brightness and contrast of their first plane.

    Each change is made with one probability. It stays below 1, so that the generator does not learn the changes.
    """

    probability: Tensor

    def __init__(self, steps_to_full: int) -> None:
        super().__init__()
        self.register_buffer("probability", torch.zeros(()))
        self._speed = 1 / steps_to_full

    def adapt(self, real_logits: Tensor) -> None:
        """Augment more if the discriminator is too sure of the real pictures, and otherwise less."""
        excess = real_logits.detach().sign().mean() - TARGET
        self.probability.add_(self._speed * excess.sign()).clamp_(0, MAX_PROBABILITY)

    def forward(self, pictures: Tensor) -> Tensor:
        ones = torch.ones(len(pictures), device=pictures.device)

        def sometimes(change: Tensor) -> Tensor:
            return change * (torch.rand_like(ones) < self.probability)

        def normal(deviation: float) -> Tensor:
            return sometimes(deviation * torch.randn_like(ones))

        flip = 1 - 2 * sometimes(torch.rand_like(ones) < 0.5)
        size, aspect = 2 ** normal(SCALE_OCTAVES), 2 ** normal(SCALE_OCTAVES)
        across, up = (sometimes(MAX_SHIFT * (2 * torch.rand_like(ones) - 1)) for _ in range(2))
        affine = torch.stack([flip * size * aspect, 0 * ones, across, 0 * ones, size / aspect, up], dim=1)
        with torch.autocast(pictures.device.type, enabled=False):  # bfloat16 cannot address single cells
            grid = functional.affine_grid(affine.unflatten(1, (2, 3)), list(pictures.shape), align_corners=False)
            pictures = functional.grid_sample(pictures, grid, padding_mode="reflection", align_corners=False)
        contrast, brightness = (
            each[:, None, None, None] for each in (2 ** normal(CONTRAST_OCTAVES), normal(BRIGHTNESS))
        )
        return torch.cat([pictures[:, :1] * contrast + brightness, pictures[:, 1:]], dim=1)
