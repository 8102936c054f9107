"""StyleGAN2's generator and discriminator (Karras and others, 2020), for pictures that are not square."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

MAPPING_RATE = 0.01


def _activated(x: Tensor) -> Tensor:
    return functional.leaky_relu(x, 0.2)


class Dense(nn.Module):
    """A linear layer with an equalised learning rate: its weights are scaled when they are used."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, bias: float = 0.0, rate: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full((outputs,), bias))
        self._scale, self._rate = rate * gain / inputs**0.5, rate

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight * self._scale, self.bias * self._rate)


class Conv(nn.Module):
    """A convolution with an equalised learning rate."""

    def __init__(self, inputs: int, outputs: int, kernel: int, gain: float = 2**0.5) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, kernel, kernel))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self._scale, self._padding = gain / (kernel * inputs**0.5), kernel // 2

    def forward(self, x: Tensor) -> Tensor:
        return functional.conv2d(x, self.weight * self._scale, self.bias, padding=self._padding)


class StyledConv(nn.Module):
    """A modulated and demodulated convolution, followed by noise."""

    def __init__(self, inputs: int, outputs: int, latent: int) -> None:
        super().__init__()
        self.style = Dense(latent, inputs, bias=1.0)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias, self.noise = nn.Parameter(torch.zeros(outputs, 1, 1)), nn.Parameter(torch.zeros(()))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        # Scaling the activations gives the same result as scaling the weights, which would differ for each picture.
        style, weight = self.style(w), self.weight / self.weight[0].numel() ** 0.5
        gain = (2 / (style.square() @ weight.square().sum(dim=(2, 3)).T + 1e-6)).sqrt()
        x = functional.conv2d(x * style[..., None, None], weight, padding=1)
        return _activated(
            x * gain[..., None, None].to(x.dtype) + (self.noise * noise).to(x.dtype) + self.bias.to(x.dtype)
        )


class SynthesisBlock(nn.Module):
    """One resolution of the generator, which adds its own detail to the picture."""

    def __init__(self, inputs: int, outputs: int, latent: int, planes: int) -> None:
        super().__init__()
        self.first, self.second = StyledConv(inputs, outputs, latent), StyledConv(outputs, outputs, latent)
        self.style, self.to_planes = Dense(latent, outputs, bias=1.0), Conv(outputs, planes, 1, gain=0.2)

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        x = self.second(self.first(x, w, noise[:, :1]), w, noise[:, 1:])
        return x, self.to_planes(x * self.style(w)[..., None, None])


class Generator(nn.Module):
    """The mapping and synthesis networks. Its input is one vector: a condition, the latent code and all the noise."""

    def __init__(self, widths: Sequence[int], base: tuple[int, int], latent: int, depth: int, planes: int) -> None:
        super().__init__()
        self.rows, self._latent, self._columns = base[0], latent, base[1]
        """How many rows of the constant are used, which sets the picture's height."""
        sizes = pairwise([latent + 1, *[latent] * depth])
        self.mapping = nn.ModuleList(Dense(*size, gain=2**0.5, rate=MAPPING_RATE) for size in sizes)
        self.constant = nn.Parameter(torch.randn(1, widths[0], *base))
        self.blocks = nn.ModuleList(SynthesisBlock(*each, latent, planes) for each in pairwise([widths[0], *widths]))

    @property
    def input_sizes(self) -> list[int]:
        """The lengths of the input's parts: the condition with the code, and then each block's noise."""
        return [self._latent + 1, *(2 * self.rows * self._columns * 4**level for level in range(len(self.blocks)))]

    def styles(self, inputs: Tensor) -> Tensor:
        """Map inputs to a style for each block, by picture and block."""
        w = inputs[:, : self._latent + 1]
        for layer in self.mapping:
            w = _activated(layer(w))
        return w[:, None].expand(-1, len(self.blocks), -1)

    def synthesise(self, styles: Tensor, inputs: Tensor) -> Tensor:
        """Make pictures from styles, with the noise of `inputs`."""
        x, picture = self.constant[:, :, : self.rows], None
        for block, w, noise in zip(self.blocks, styles.unbind(1), inputs.split(self.input_sizes, 1)[1:], strict=True):
            x = x if picture is None else _doubled(x)
            x, detail = block(x, w, noise.unflatten(1, (2, *x.shape[2:])))
            picture = detail if picture is None else _doubled(picture) + detail
        assert picture is not None
        return picture.float()

    def forward(self, inputs: Tensor) -> dict[str, Tensor]:
        return {"pictures": self.synthesise(self.styles(inputs), inputs)}


def _doubled(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="bilinear")


class ResidualBlock(nn.Module):
    """One resolution of the discriminator."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = Conv(inputs, inputs, 3), Conv(inputs, outputs, 3, gain=1.0)
        self.skip = Conv(inputs, outputs, 1, gain=0.5**0.5)

    def forward(self, x: Tensor) -> Tensor:
        main = self.second(functional.avg_pool2d(_activated(self.first(x)), 2))
        return _activated(main) + self.skip(functional.avg_pool2d(x, 2))


class Discriminator(nn.Module):
    """Gives a logit that is positive for a picture that looks real."""

    def __init__(self, widths: Sequence[int], base: tuple[int, int], planes: int) -> None:
        super().__init__()
        self._rows, last = base[0], widths[0]
        self.from_planes = Conv(planes, widths[-1], 1)
        self.blocks = nn.Sequential(*(ResidualBlock(*pair) for pair in pairwise(widths[::-1])))
        self.mix, self.dense = Conv(last + 1, last, 3), Dense(last * base[0] * base[1], last, gain=2**0.5)
        self.logit = Dense(last, 1)

    def forward(self, pictures: Tensor) -> Tensor:
        x = self.blocks(_activated(self.from_planes(pictures)))
        # The spread of the batch betrays a generator that repeats itself.
        spread = (x.float().var(dim=0, correction=0) + 1e-6).sqrt().mean().to(x.dtype)
        x = _activated(self.mix(torch.cat([x, spread.expand_as(x[:, :1])], dim=1)))
        x = functional.pad(x, (0, 0, 0, self._rows - x.shape[2]))
        return self.logit(_activated(self.dense(x.flatten(1))))[:, 0].float()
