"""The starter model's network as a recipe, for training it on one's own region."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from echowatch.errors import BadInput
from echowatch.training.datasets.sample import Sample
from echowatch.training.land_cover.batches import loss, make_batch, simulated_samples
from echowatch.training.land_cover.network import LandCoverNet
from echowatch.training.loop import Draw
from echowatch.training.recipe import Recipe
from echowatch.training.schedule import Schedule


def is_filtered(samples: Sequence[Sample]) -> bool:
    """A model must be served tiles made as those that it learned from were."""
    ways = {bool(sample.arrays.get("speckle_filter", False)) for sample in samples}
    if len(ways) > 1:
        raise BadInput("the dataset mixes tiles made with and without the speckle filter")
    return ways.pop()


@dataclass(frozen=True)
class LandCoverCompact(Recipe):
    simulated: int = 300
    """Landscapes mixed in, which keep the classes that the region lacks from being forgotten."""

    def network(self) -> LandCoverNet:
        return LandCoverNet()

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> Draw:
        network.speckle_filter = is_filtered(samples)
        simulated = simulated_samples(self.simulated, 0, network.speckle_filter) if self.simulated else []
        return partial(make_batch, pools=[samples, simulated], shares=[0.8, 0.2 * bool(simulated)])

    def loss(self, network: Any, *batch: Any, **ramp: Any) -> Tensor:
        return loss(network, *batch)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps = min(600 + 4 * samples, 20_000)
        return Schedule(steps, 5e-4) if fine_tuning else Schedule(3 * steps, 4e-3)

    def card(self, network: Any) -> Mapping[str, Any]:
        return {"speckle_filter": network.speckle_filter}
