"""The two networks of StyleGAN2 as one, with one loss, so that the ordinary training loop can train them."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from echowatch.training.papers.insects.ada import Ada
from echowatch.training.papers.insects.stylegan import Discriminator, Generator

# The regularisers are costly, so they are applied only once in this many steps, and weighted to match.
R1_EVERY, PATH_EVERY = 16, 8
PATH_WEIGHT, PATH_DECAY = 2.0, 0.01
MIXING = 0.9
# The half-life of the averaged generator, as a share of the steps so far.
AVERAGE_SHARE = 0.05


class Gan(nn.Module):
    """A generator and a discriminator, with the running average of the generator that is finally used."""

    path_length: Tensor

    def __init__(self, generator: Generator, discriminator: Discriminator, ada: Ada) -> None:
        super().__init__()
        self.generator, self.discriminator, self.ada = generator, discriminator, ada
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.register_buffer("path_length", torch.zeros(()))

    def loss(self, real: Tensor, frames: Tensor, presence: Tensor, step: int, r1: float) -> Tensor:
        """Return the sum of both networks' losses. The gradient of each reaches only its own network."""
        self._update_average(step)
        inputs, others = (self.random_inputs(presence) for _ in range(2))
        styles = _mixed(self.generator.styles(inputs), self.generator.styles(others))
        # The discriminator sees the frame, whose sign tells it the kind of measurement.
        signed = frames * (1 - 2 * presence)[:, None, None, None]
        fake, real = (
            self.ada(torch.cat([each * frames, signed], dim=1))
            for each in (self.generator.synthesise(styles, inputs), real)
        )
        self.discriminator.requires_grad_(False)
        total = functional.softplus(-self.discriminator(fake)).mean()
        self.discriminator.requires_grad_(True)
        total = total + self._discriminator_loss(real, fake.detach(), r1 * R1_EVERY * (step % R1_EVERY == 0))
        return total if step % PATH_EVERY else total + PATH_WEIGHT * PATH_EVERY * self._path_penalty(others[::2])

    def random_inputs(self, presence: Tensor) -> Tensor:
        """Draw an input of the generator for each kind of measurement given."""
        noise = torch.randn(len(presence), sum(self.generator.input_sizes) - 1, device=presence.device)
        return torch.cat([presence[:, None], noise], dim=1)

    def _discriminator_loss(self, real: Tensor, fake: Tensor, r1: float) -> Tensor:
        logits = self.discriminator(real.requires_grad_(r1 > 0))
        self.ada.adapt(logits)
        total = (functional.softplus(-logits) + functional.softplus(self.discriminator(fake))).mean()
        if r1:
            (slopes,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
            total = total + r1 / 2 * slopes.square().sum() / len(real)
        return total

    def _path_penalty(self, inputs: Tensor) -> Tensor:
        """Ask that a step in style changes the picture by the same amount everywhere."""
        styles = self.generator.styles(inputs)
        pictures = self.generator.synthesise(styles, inputs)
        change = (pictures * torch.randn_like(pictures)).sum() / pictures[0, 0].numel() ** 0.5
        (slopes,) = torch.autograd.grad(change, styles, create_graph=True)
        lengths = (slopes.float().square().sum(dim=2).mean(dim=1) + 1e-8).sqrt()
        self.path_length.lerp_(lengths.detach().mean(), PATH_DECAY)
        return (lengths - self.path_length).square().mean()

    @torch.no_grad()
    def _update_average(self, step: int) -> None:
        share = 1 - 0.5 ** (1 / (AVERAGE_SHARE * (step + 1)))
        for average, now in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            average.lerp_(now, share)


def _mixed(styles: Tensor, others: Tensor) -> Tensor:
    """Usually switch to the other styles from a random block on."""
    first = int(torch.randint(1, styles.shape[1], ())) if torch.rand(()) < MIXING else styles.shape[1]
    return torch.cat([styles[:, :first], others[:, first:]], dim=1)
