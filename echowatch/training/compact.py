"""What the recipes of the shipped networks share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from torch import nn

from echowatch.training.datasets.sample import Sample
from echowatch.training.parallel import simulate_many
from echowatch.training.recipe import Recipe
from echowatch.training.schedule import Schedule

T = TypeVar("T")

SIMULATION_SEED = 3
CHECKS, PATIENCE = 10, 5
# Fine-tuning takes more steps for a training split larger than this, and a smaller one's validation split is too
# small to choose weights by.
FEW_SAMPLES = 300


@dataclass(frozen=True)
class CompactRecipe(Recipe):
    """Simulated examples share every batch with the real ones, so that the network does not forget other sites."""

    simulated: int = 0

    scratch: ClassVar[tuple[int, float]]
    tuning: ClassVar[tuple[int, float]]
    """Each the steps and the learning rate."""

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps, rate = self.tuning if fine_tuning else self.scratch
        if samples <= FEW_SAMPLES:
            return Schedule(steps, rate)
        steps = round(steps * (samples / FEW_SAMPLES) ** 0.5) if fine_tuning else steps
        return Schedule(steps, rate, check_every=steps // CHECKS, patience=PATIENCE)

    def validator(self, network: nn.Module, samples: Sequence[Sample]) -> Callable[[], float] | None:
        return replace(self, simulated=0).loss_validator(network, samples, Path())

    def simulator(self, make: Callable[[tuple[int, int]], T]) -> Callable[[], list[T]]:
        """The examples are made when first drawn from, which a run that resumes after its last step never does."""
        return cache(partial(simulate_many, make, self.simulated, SIMULATION_SEED))

    def card(self, network: Any) -> Mapping[str, Any]:
        source = {"what": "Simulated examples", "labels": "exact", "licence": "made by this project"}
        return {"training_data": [source] if self.simulated else []}
