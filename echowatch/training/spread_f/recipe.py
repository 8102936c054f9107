"""The compact spread-F network, its batches, its loss and its schedule."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.spread_f.soundings import SPREAD_TYPES, TRACE_MAP_SIZE, network_input
from echowatch.engines.bundle import Bundle
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid
from echowatch.training.datasets.store import Sample
from echowatch.training.layers import conv_layer
from echowatch.training.loop import BatchSampler, TrainingBatch
from echowatch.training.recipe import CompactRecipe, simulate_many
from echowatch.training.spread_f.simulated import IonogramExample, simulated_example

BATCH, REAL_IN_BATCH = 64, 24
UNKNOWN = -1
SPREAD_TARGETS = {"spread-f": 1, "normal": 0, "unsure": UNKNOWN}


class SpreadFNet(nn.Module):
    """The compact spread-F network, with 130,000 weights on the 160 x 160 echo grid.

    It also learns to find the first hop, which teaches it that a diffuse multiple echo is not spread-F.
    """

    def __init__(self) -> None:
        super().__init__()
        self.texture = nn.Sequential(
            conv_layer(1, 16, 2, kernel=4), conv_layer(16, 24, 2), conv_layer(24, 32, 2), conv_layer(32, 32)
        )
        self.layout = nn.Sequential(
            conv_layer(32, 48, 2), conv_layer(48, 48, dilation=2), conv_layer(48, 64, 2), conv_layer(64, 64)
        )
        self.context = nn.Conv2d(64, 32, 1)
        self.trace = nn.Sequential(conv_layer(32, 16), nn.Conv2d(16, 1, 1))
        # A convolution, unlike a matrix product, gives the same bits whatever the batch size.
        self.verdict = nn.Conv2d(128, 2 + len(SPREAD_TYPES), 1)
        self.temperature = 1.0

    def logits(self, grid: Tensor) -> dict[str, Tensor]:
        """Return the outputs before their sigmoid or softmax."""
        # The square root lifts the sparse cells that weak spread consists of.
        texture = self.texture(torch.sqrt(grid.float() / FULL_CELL))
        layout = self.layout(texture)
        pooled = torch.cat([functional.avg_pool2d(layout, 5), functional.max_pool2d(layout, 5)], dim=1)
        verdict = self.verdict(pooled).flatten(1)
        trace_map = self.trace(texture + functional.interpolate(self.context(layout), scale_factor=4.0))
        return {
            "spread": verdict[:, :1],
            "has_trace": verdict[:, 1:2],
            "spread_type": verdict[:, 2:],
            "trace_map": trace_map,
        }

    def forward(self, grid: Tensor) -> dict[str, Tensor]:
        logits = self.logits(grid)
        return {
            "spread": torch.sigmoid(logits["spread"] / self.temperature),
            "has_trace": torch.sigmoid(logits["has_trace"]),
            "spread_type": torch.softmax(logits["spread_type"], dim=1),
            "trace_map": torch.sigmoid(logits["trace_map"]),
        }


def mixed_sampler(
    real: Sequence[IonogramExample], sites: Sequence[str], simulated: Callable[[], Sequence[IonogramExample]]
) -> BatchSampler:
    """Return a function that draws batches of real and simulated examples.

    One site or label may outnumber the others twenty to one, so rare ones are drawn more often than their share.
    """
    strata = [(site, example.label) for site, example in zip(sites, real, strict=True)]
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
    """Replace the labels of simulated examples with the outputs that the network gives now.

    Their true labels would pull it back towards the simulator, and undo what it has learned from real soundings.
    """
    teacher = copy.deepcopy(network).eval()

    def distilled(rng: Generator) -> TrainingBatch:
        grids, spread, has_trace, _, maps = batch = draw(rng)
        if (simulated := maps[:, 0, 0, 0] != UNKNOWN).any():
            with torch.no_grad():
                logits = teacher.logits(torch.from_numpy(grids[simulated]))
            for name, targets in (("spread", spread), ("has_trace", has_trace), ("trace_map", maps)):
                targets[simulated] = torch.sigmoid(logits[name]).numpy()
        return batch

    return distilled


def make_batch(rng: Generator, examples: Sequence[IonogramExample]) -> TrainingBatch:
    """Return the augmented inputs and a target for each output. A target without a label is UNKNOWN."""
    grids, trace_maps = zip(*(_augment(rng, example) for example in examples), strict=True)
    return (
        np.stack([network_input(grid) for grid in grids]),
        np.array([[SPREAD_TARGETS[example.label]] for example in examples], np.float32),
        np.array([[example.label != "unsure"] for example in examples], np.float32),
        np.array([SPREAD_TYPES.index(e.spread_type) if e.spread_type else UNKNOWN for e in examples]),
        np.stack(trace_maps)[:, None],
    )


def loss(network: SpreadFNet, grids: Tensor, spread: Tensor, has_trace: Tensor, types: Tensor, maps: Tensor) -> Tensor:
    """Return the weighted sum of the cross-entropies of the four outputs."""
    logits = network.logits(grids)
    type_loss = functional.cross_entropy(logits["spread_type"], types, ignore_index=UNKNOWN, reduction="sum")
    return (
        _binary_loss(logits["spread"], spread)
        + 0.5 * _binary_loss(logits["has_trace"], has_trace)
        + 0.4 * type_loss / len(types)
        + 5 * _binary_loss(logits["trace_map"], maps)
    )


def _binary_loss(logits: Tensor, targets: Tensor) -> Tensor:
    known = (targets != UNKNOWN).float()
    losses = functional.binary_cross_entropy_with_logits(logits, targets, known, reduction="sum")
    return losses / torch.clamp(known.sum(), min=1)


def _augment(rng: Generator, example: IonogramExample) -> tuple[EchoGrid, np.ndarray]:
    """Vary the axes, the dot size and the noise. Simulated examples are already varied, so they change less."""
    is_real = example.trace is None
    stretch_x, stretch_y = np.exp(rng.uniform(-1, 1, 2) * ((0.4, 0.22) if is_real else (0.1, 0.08)))
    shift_x, shift_y = rng.uniform(-4, 4, 2)
    if is_real and not example.grid[:, :4].any():
        shift_x -= rng.uniform(0, 22) * stretch_x
    warp = np.array([[stretch_x, 0, shift_x], [0, stretch_y, shift_y]])
    size = (GRID_SIZE, GRID_SIZE)
    method = cv2.INTER_NEAREST if rng.random() < 0.6 else cv2.INTER_LINEAR
    grid = cv2.warpAffine(example.grid, warp, size, flags=method) * np.float32(np.exp(rng.uniform(-0.35, 0.5)))
    if is_real and rng.random() < 0.4:
        specks = rng.random(size, np.float32) < rng.uniform(0, 0.01) + 0.3 * (rng.random(GRID_SIZE) < 0.02)
        grid += specks * np.float32(rng.uniform(1, 10))
    grid = np.minimum(np.rint(grid), FULL_CELL).astype(np.uint8)
    if example.trace is None:
        return grid, np.full((TRACE_MAP_SIZE, TRACE_MAP_SIZE), UNKNOWN, np.float32)
    trace = cv2.warpAffine(example.trace, warp, size).astype(np.float32)
    shrunk = cv2.resize(trace, (TRACE_MAP_SIZE, TRACE_MAP_SIZE), interpolation=cv2.INTER_AREA)
    return grid, (shrunk > 0.04).astype(np.float32)


@dataclass(frozen=True)
class SpreadFCompact(CompactRecipe):
    """The recipe for the shipped spread-F network. Only simulation labels the spread type and the first hop."""

    simulated: int = 1500

    scratch = (7000, 4e-3)
    tuning = (300, 3e-4)

    def network(self) -> SpreadFNet:
        return SpreadFNet()

    def network_of(self, base: Bundle) -> SpreadFNet:
        network = self.network()
        network.temperature = base.card.get("temperature", 1.0)
        return network

    def simulate(self) -> list[IonogramExample]:
        return simulate_many(simulated_example, self.simulated, self.simulation_seed)

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        real = [IonogramExample(sample.input[0], str(sample.label)) for sample in samples]
        sites = [sample.group.split()[0] for sample in samples]
        return mixed_sampler(real, sites, lambda: self.examples)

    def tuning_batches(self, network: SpreadFNet, samples: Sequence[Sample], work: Path) -> BatchSampler:
        return with_self_distillation(self.batches(network, samples, work), network)

    def loss(self, network: SpreadFNet, *batch: Tensor, **_: float) -> Tensor:
        return loss(network, *batch)

    def card(self, network: SpreadFNet) -> Mapping[str, Any]:
        return {**super().card(network), "max_batch": 64, "temperature": network.temperature}
