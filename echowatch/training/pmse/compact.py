"""The shipped PMSE network, taught from a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from echowatch.training.compact import SIMULATION_SEED, CompactRecipe
from echowatch.training.datasets.pmse import pictures
from echowatch.training.datasets.sample import Sample
from echowatch.training.loop import Draw
from echowatch.training.pmse import batches
from echowatch.training.pmse.network import PmseNet, SmallUNet


@dataclass(frozen=True)
class PmseCompact(CompactRecipe):
    simulated: int = 1000
    members: int = 3

    scratch = (1800, 5e-3)
    tuning = (200, 2e-4)

    def network(self) -> PmseNet:
        return PmseNet([SmallUNet() for _ in range(max(self.members, 1))])

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Draw:
        real = pictures(samples, margin=batches.CROP // 4)
        return partial(
            batches.make_batch, real=real, simulated=batches.simulated_pictures(self.simulated, SIMULATION_SEED)
        )

    def loss(self, network: PmseNet, *batch: Tensor, **_: float) -> Tensor:
        """Each member answers for itself, which keeps them different."""
        return torch.stack([batches.loss(member, *batch) for member in network.members]).mean()
