"""The one training loop. A recipe supplies the network, its batches and its loss."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.atomic import atomic_write

log = logging.getLogger(__name__)

CHECKPOINT_EVERY = 250

Batch = Sequence[np.ndarray]


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.02
    seed: int = 0


def fit(
    network: nn.Module,
    draw_batch: Callable[[Generator], Batch],
    loss: Callable[..., Tensor],
    schedule: Schedule,
    checkpoint: Path,
) -> None:
    """Train in place on `loss(network, *batch)`, resuming from `checkpoint` if it exists."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=schedule.weight_decay)
    losses = []
    for step in range(_resume(checkpoint, network, optimiser), schedule.steps):
        optimiser.param_groups[0]["lr"] = _learning_rate(step, schedule)
        # Seeding by step gives a resumed run the batches that it would have had.
        batch = draw_batch(np.random.default_rng((schedule.seed, step)))
        value = loss(network, *(torch.from_numpy(array).to(device) for array in batch))
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        losses.append(value.item())
        if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == schedule.steps:
            log.info("%s: step %d of %d, loss %.4f", checkpoint.stem, step + 1, schedule.steps, np.mean(losses))
            losses.clear()
            with atomic_write(checkpoint) as file:
                torch.save((step + 1, network.state_dict(), optimiser.state_dict()), file)
    network.cpu().eval()


def _resume(checkpoint: Path, network: nn.Module, optimiser: torch.optim.Optimizer) -> int:
    if not checkpoint.exists():
        return 0
    step, weights, moments = torch.load(checkpoint, map_location="cpu")
    network.load_state_dict(weights)
    optimiser.load_state_dict(moments)
    return step


def _learning_rate(step: int, schedule: Schedule) -> float:
    """A short linear warm-up, then a cosine down to nothing."""
    progress = (step + 1) / (schedule.steps + 1)
    return schedule.learning_rate * min(progress / 0.05, float(1 + np.cos(np.pi * progress)) / 2)
