"""How long and how fast a network learns."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal


def warm_cosine(progress: float) -> float:
    """A short linear warm-up, then a cosine down to nothing."""
    return min(progress / 0.05, (1 + math.cos(math.pi * progress)) / 2)


def constant(progress: float) -> float:
    return 1.0


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    weight_decay: float = 0.02
    seed: int = 0
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    """SGD has a momentum of 0.9."""
    shape: Callable[[float], float] = warm_cosine
    """From the share of the steps that are done to the share of the learning rate."""
    ramp: Callable[[int], float] | None = None
    """From the step to a weight that changes during training, which the loss is given as `ramp`."""
    max_gradient: float | None = None
    """Gradients are clipped to this norm."""
    check_every: int = 0
    """Steps between scores on the validation split, of which the best one's weights are kept. 0 keeps the last."""
    patience: int | None = None
    """Training stops after this many checks without a better score."""

    def rate_at(self, step: int) -> float:
        return self.learning_rate * self.shape((step + 1) / (self.steps + 1))
