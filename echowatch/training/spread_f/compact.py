"""The shipped spread-F network, taught from a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from echowatch.engines.bundle import Bundle
from echowatch.training.compact import CompactRecipe
from echowatch.training.datasets.sample import Sample
from echowatch.training.loop import Draw
from echowatch.training.spread_f import batches
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.simulated import Example, simulated_example


@dataclass(frozen=True)
class SpreadFCompact(CompactRecipe):
    """The type of spread and the map of the first hop have no labels but simulated ones."""

    simulated: int = 1500

    scratch = (7000, 4e-3)
    tuning = (300, 3e-4)

    def network(self) -> SpreadFNet:
        return SpreadFNet()

    def network_of(self, base: Bundle) -> SpreadFNet:
        network = self.network()
        network.temperature = base.card.get("temperature", 1.0)
        return network

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Draw:
        real = [Example(sample.input[0], str(sample.label)) for sample in samples]
        sites = [sample.group.split()[0] for sample in samples]
        return batches.mixed_draw(real, sites, self.simulator(simulated_example))

    def tuning_batches(self, network: SpreadFNet, samples: Sequence[Sample], work: Path) -> Draw:
        return batches.with_own_answers(self.batches(network, samples, work), network)

    def loss(self, network: SpreadFNet, *batch: Tensor, **_: float) -> Tensor:
        return batches.loss(network, *batch)

    def card(self, network: SpreadFNet) -> Mapping[str, Any]:
        return {**super().card(network), "max_batch": 64, "temperature": network.temperature}
