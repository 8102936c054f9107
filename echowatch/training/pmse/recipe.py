"""The recipe for the compact PMSE networks: batches, loss and schedule."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.detectors.pmse.levels import as_log_density, noise_level
from echowatch.detectors.pmse.scene import network_input
from echowatch.ingest.eiscat.profiles import FLOOR, MAX_GATES
from echowatch.simulate.eiscat.mesosphere import Mesosphere, random_layers, simulate, simulate_power
from echowatch.training.datasets.pmse import pictures
from echowatch.training.datasets.store import UNLABELLED, Sample
from echowatch.training.loop import BatchSampler, TrainingBatch
from echowatch.training.pmse.network import PmseNet, QuickUNet, SmallUNet, features
from echowatch.training.recipe import CompactRecipe

CROP = 32
REAL_IN_BATCH, SIMULATED_IN_BATCH = 16, 3
# The real pictures have 22, 46, 58 or 60 gates. Others are learned from simulation.
GATE_COUNTS = (18, 22, 28, 34, 40, 46, 46, 50, 56, 56, 58, 60, 64)


def simulated_pictures(count: int, seed: int) -> list[Mesosphere]:
    """Simulate pictures of electron density. Most have no PMSE, because every labelled day has some."""
    rng = np.random.default_rng(seed)
    return [
        simulate(
            rng, 64, random_layers(rng, 64) if rng.random() < 0.3 else [], rng.random() < 0.6, rng.choice(GATE_COUNTS)
        )
        for _ in range(count)
    ]


def simulated_power_pictures(count: int, seed: int) -> list[Mesosphere]:
    """Simulate pictures from MST radars, as the detector shows them to the network."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(count):
        layers = random_layers(rng, 64) if rng.random() < 0.5 else []
        layers = [layer._replace(log_peak=rng.uniform(10.8, 14)) for layer in layers]
        altitude_km, log_power, pmse = simulate_power(rng, 64, layers, rng.random() < 0.5, rng.choice(GATE_COUNTS))
        log_snr = log_power - noise_level(log_power, altitude_km[:, None])
        found.append(Mesosphere(altitude_km, as_log_density(log_snr), pmse))
    return found


def make_batch(rng: Generator, real: Sequence[Mesosphere], simulated: Sequence[Mesosphere]) -> TrainingBatch:
    """Return the inputs and targets of augmented crops from real and simulated pictures."""
    widths = np.array([picture.pmse.shape[1] for picture in real])
    pictures = [real[i] for i in rng.choice(len(real), REAL_IN_BATCH, p=widths / widths.sum())]
    if simulated:
        pictures += [simulated[i] for i in rng.integers(len(simulated), size=SIMULATED_IN_BATCH)]
    return augmented_crops(rng, pictures)


def augmented_crops(rng: Generator, pictures: Sequence[Mesosphere]) -> TrainingBatch:
    """Return the inputs and targets of one crop from each picture."""
    inputs, targets = zip(*(_augmented(rng, picture) for picture in pictures), strict=True)
    return np.stack(inputs), np.stack(targets)


def loss(network: nn.Module, planes: Tensor, targets: Tensor) -> Tensor:
    """Return cross-entropy plus Dice loss over the batch's measured and labelled cells."""
    entropy, logits, measured = cross_entropy(network, planes, targets)
    predicted, targets = torch.sigmoid(logits) * measured, targets * measured
    return entropy + 1 - (2 * (predicted * targets).sum() + 1) / (predicted.sum() + targets.sum() + 1)


def cross_entropy(network: nn.Module, planes: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean cross-entropy of the measured and labelled cells, the logits, and which those cells are."""
    measured = ((planes[:, :1] > 0) & (targets != UNLABELLED)).float()
    logits = network(features(planes).contiguous(memory_format=torch.channels_last))
    entropy = functional.binary_cross_entropy_with_logits(logits, targets * measured, measured, reduction="sum")
    return entropy / measured.sum().clamp(min=1), logits, measured


def _augmented(rng: Generator, picture: Mesosphere) -> tuple[np.ndarray, np.ndarray]:
    density, mask = _crop(rng, picture)
    if rng.random() < 0.3:
        cut = rng.integers(4, CROP - 4)
        for whole, other in zip((density, mask), _crop(rng, picture), strict=True):
            whole[:, cut:] = other[:, cut:]
    if rng.random() < 0.15:
        # A gap, or the live edge, where the newest record has nothing after it.
        first = rng.integers(CROP // 2, CROP)
        density[:, first : first + rng.choice([1, 3, CROP, CROP])] = np.nan
    # Cross-validation prefers small changes of level, but calibration does drift by 0.3 now and then.
    offset = rng.uniform(-1, 1) * (0.3 if rng.random() < 0.15 else 0.08)
    density = np.where(density > FLOOR + 0.01, 9.5 + (density - 9.5) * rng.uniform(0.96, 1.04) + offset, density)
    altitude_km = 85 + (picture.altitude_km - 85) * rng.uniform(0.96, 1.04)
    target = np.pad(mask, ((0, MAX_GATES - len(mask)), (0, 0)))[None].astype(np.float32)
    return network_input(density, altitude_km), target


def _crop(rng: Generator, picture: Mesosphere) -> tuple[np.ndarray, np.ndarray]:
    """Cut a random crop, stretched or reversed in time and shifted in height. It may extend past the picture's ends."""
    gates, width = picture.pmse.shape
    stretch = np.exp(rng.uniform(-0.3, 0.3))
    start = rng.uniform(-CROP / 4, max(width - 0.75 * CROP * stretch, 0))
    columns = np.floor(start + np.arange(CROP) * stretch).astype(int)[:: rng.choice([-1, 1])]
    rows = np.abs(np.arange(gates) + round(rng.integers(-2, 3) * gates / 46))
    cells = np.ix_(np.where(rows < gates, rows, 2 * gates - 2 - rows), columns.clip(0, width - 1))
    return np.where((columns >= 0) & (columns < width), picture.log_density[cells], np.nan), picture.pmse[cells]


@dataclass(frozen=True)
class PmseCompact(CompactRecipe):
    """The recipe for the compact PMSE networks. The shipped one is `quick`, and has one member."""

    simulated: int = 1000
    members: int = 3
    quick: bool = False

    scratch = (1800, 5e-3)
    tuning = (200, 2e-4)

    def network(self) -> PmseNet:
        return PmseNet([QuickUNet() if self.quick else SmallUNet() for _ in range(max(self.members, 1))])

    def simulate(self) -> list[Mesosphere]:
        of_power = simulated_power_pictures(self.simulated // 4 if self.quick else 0, self.simulation_seed)
        return simulated_pictures(self.simulated, self.simulation_seed) + of_power

    def real_pictures(self, samples: Sequence[Sample]) -> list[Mesosphere]:
        """Return the pictures that the real crops are cut from."""
        return pictures(samples, margin=CROP // 4)

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        real = self.real_pictures(samples)
        return lambda rng: make_batch(rng, real, self.examples)

    def loss(self, network: PmseNet, *batch: Tensor, **_: float) -> Tensor:
        """Return the mean of the members' own losses, which keeps the members different."""
        return torch.stack([loss(member, *batch) for member in network.members]).mean()
