"""The compact spread-F network's batches, loss and schedule."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.echo_classes import EchoClass
from echowatch.engines.bundle import Bundle
from echowatch.errors import ConfigError
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import BatchSampler, TrainingBatch
from echowatch.training.recipe import CompactRecipe, simulate_many
from echowatch.training.spread_f.examples import NOT_F, O_MODE_F, UNKNOWN, X_MODE_F, IonogramExample, make_batch
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.simulated import simulated_example

BATCH, REAL_IN_BATCH = 48, 18
# In the order of the network's verdicts.
VERDICT_WEIGHTS = (1.0, 0.6, 0.8)
CLASS_WEIGHT, MODE_WEIGHT = 1.0, 1.5
# With it, a step on the CPU takes half as long.
CPU_HAS_BFLOAT = torch.cpu._is_avx512_bf16_supported()


def mixed_sampler(
    real: Sequence[IonogramExample], sites: Sequence[str], simulated: Callable[[], Sequence[IonogramExample]]
) -> BatchSampler:
    """Return a function that draws batches of real and simulated examples.

    One site or label may outnumber the others twenty to one, so rare ones are drawn more often than their share.
    """
    strata = [(site, example.targets) for site, example in zip(sites, real, strict=True)]
    sizes = Counter(strata)
    weights = np.array([sizes[stratum] ** -0.5 for stratum in strata])

    def draw(rng: Generator) -> TrainingBatch:
        others = simulated()
        count = REAL_IN_BATCH if others else BATCH
        chosen = [real[i] for i in rng.choice(len(real), count, p=weights / weights.sum())] if real else []
        if others:
            chosen += [others[i] for i in rng.integers(len(others), size=BATCH - len(chosen))]
        return make_batch(rng, chosen)

    return draw


def with_self_distillation(draw: BatchSampler, network: SpreadFNet) -> BatchSampler:
    """Replace the verdicts of simulated examples with those that the network gives now.

    Their true labels would pull it back towards the simulator, and undo what it has learned from real soundings.
    """
    teacher = copy.deepcopy(network).eval()

    def distilled(rng: Generator) -> TrainingBatch:
        planes, targets, _, is_real = batch = draw(rng)
        if not is_real.all():
            with torch.no_grad():
                targets[~is_real] = torch.sigmoid(teacher.logits(torch.from_numpy(planes[~is_real]))[0]).numpy()
        return batch

    return distilled


def loss(network: SpreadFNet, planes: Tensor, targets: Tensor, cells: Tensor, is_real: Tensor) -> Tensor:
    """Return the weighted sum of the cross-entropies of the verdicts, the echoes' classes and their modes."""
    with torch.autocast("cpu", torch.bfloat16, enabled=CPU_HAS_BFLOAT and network.training):
        verdicts, maps = network.logits(planes)
    known = (targets != UNKNOWN).float()
    verdict_losses = _cross_entropy(verdicts, targets) * known / known.sum(dim=0).clamp(min=1)
    return (verdict_losses.sum(dim=0) * targets.new_tensor(VERDICT_WEIGHTS)).sum() + _map_loss(maps, cells)


def _map_loss(maps: Tensor, cells: Tensor) -> Tensor:
    example, row, column = cells.nonzero(as_tuple=True)
    logits, codes = maps[example, :, row, column], cells[example, row, column].long()
    # A sounding full of noise must not outweigh many thin traces.
    weights = (torch.bincount(example)[example] + 50.0) ** -0.7
    weights /= weights.sum().clamp(min=1e-6)
    is_f = (codes == X_MODE_F) | (codes == O_MODE_F)
    classes = functional.one_hot(torch.where(is_f, EchoClass.F_REGION, (codes - 1) * (codes != NOT_F)), len(EchoClass))
    is_known = (codes != NOT_F)[:, None] | (torch.arange(len(EchoClass), device=cells.device) == EchoClass.F_REGION)
    class_losses = (_cross_entropy(logits[:, :-1], classes) * is_known).sum(dim=1)
    mode_losses = _cross_entropy(logits[:, -1], codes == X_MODE_F) * is_f
    return (weights * (CLASS_WEIGHT * class_losses + MODE_WEIGHT * mode_losses)).sum()


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="none")


def check_network(base: Bundle) -> None:
    """Raise an error if a bundle's weights belong to the earlier compact network."""
    if "echo_maps" not in base.probe_outputs:
        raise ConfigError(
            f"{base.folder} has the network of echowatch 0.2, which still serves but cannot be trained or "
            "explained: fine-tune the shipped model on the same dataset"
        )


@dataclass(frozen=True)
class SpreadFCompact(CompactRecipe):
    """The recipe for the shipped spread-F network. Only simulation labels single echoes and other kinds of plot."""

    simulated: int = 3000

    scratch = (15_000, 4e-3)
    tuning = (300, 3e-4)

    def network(self) -> SpreadFNet:
        return SpreadFNet()

    def network_of(self, base: Bundle) -> SpreadFNet:
        check_network(base)
        network = self.network()
        network.temperature = base.card.get("temperature", 1.0)
        return network

    def simulate(self) -> list[IonogramExample]:
        return simulate_many(simulated_example, self.simulated, self.simulation_seed)

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        real = [IonogramExample.labelled(sample.input, str(sample.label)) for sample in samples]
        sites = [sample.group.split()[0] for sample in samples]
        return mixed_sampler(real, sites, lambda: self.examples)

    def tuning_batches(self, network: SpreadFNet, samples: Sequence[Sample], work: Path) -> BatchSampler:
        return with_self_distillation(self.batches(network, samples, work), network)

    def loss(self, network: SpreadFNet, *batch: Tensor, **_: float) -> Tensor:
        return loss(network, *batch)

    def card(self, network: SpreadFNet) -> Mapping[str, Any]:
        return {**super().card(network), "max_batch": 64, "temperature": network.temperature}
