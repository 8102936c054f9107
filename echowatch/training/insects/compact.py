"""The shipped insect network, taught from a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.detectors.insects.instances import MAPS
from echowatch.training.compact import CompactRecipe
from echowatch.training.datasets.sample import Sample
from echowatch.training.insects import examples
from echowatch.training.insects.examples import BATCH, Example
from echowatch.training.insects.network import InsectNet
from echowatch.training.insects.targets import labelled_steps, target_maps
from echowatch.training.loop import Batch, Draw


@dataclass(frozen=True)
class InsectCompact(CompactRecipe):
    """Rain has no labels but simulated ones."""

    simulated: int = 300

    scratch = (15_000, 5e-3)
    tuning = (400, 3e-4)

    def network(self) -> InsectNet:
        return InsectNet()

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Draw:
        simulated = self.simulator(examples.simulated_example)

        def draw(rng: Generator) -> Batch:
            real = [_example(samples[index]) for index in rng.integers(len(samples), size=BATCH)]
            others = [simulated()[index] for index in rng.integers(self.simulated, size=BATCH)] if simulated() else []
            return examples.make_batch(rng, real + others)

        return draw

    def loss(self, network: InsectNet, *batch: Tensor, **_: float) -> Tensor:
        return examples.loss(network, *batch)


def _example(sample: Sample) -> Example:
    known = np.array([labelled_steps(sample) & (name != "rain") for name in MAPS])
    return Example(sample.input, (255 * target_maps(sample)).round().astype(np.uint8), known)
