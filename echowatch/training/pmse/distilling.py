"""Teaching the quick PMSE network to give the answers of a mean of larger ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from echowatch.ingest.eiscat.profiles import FLOOR
from echowatch.simulate.eiscat.mesosphere import Mesosphere
from echowatch.training.datasets.store import Sample
from echowatch.training.export import predict
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch
from echowatch.training.pmse.network import PmseNet
from echowatch.training.pmse.recipe import PmseCompact, augmented_crops, cross_entropy, make_batch

STEPS, LEARNING_RATE, WEIGHT_DECAY = 5000, 1e-2, 0.05
# The teacher is slower than a step of its pupil, so it answers this many batches, and each is used several times.
ANSWERED_BATCHES = 1000
# The share of the expert's label in a real crop's target. The rest is the teacher's answer.
LABEL_SHARE = 0.25
SIMULATED_IN_BATCH = 4
# The most noise in log10, and the largest share of failed fits, that are added to a crop.
MOST_NOISE, MOST_FAILED = 0.15, 0.06


@dataclass(frozen=True)
class ShippedPmse(PmseCompact):
    """The compact recipe with the shipped model's simulated examples, for samples that each hold a whole picture."""

    simulation_seed = 1

    def real_pictures(self, samples: Sequence[Sample]) -> list[Mesosphere]:
        return [Mesosphere(**sample.arrays) for sample in samples]


@dataclass(frozen=True)
class DistilledPmse(ShippedPmse):
    """The recipe for the shipped network. Simulated crops keep their exact labels."""

    teacher: nn.Module = field(kw_only=True, repr=False)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        return Schedule(STEPS, LEARNING_RATE, WEIGHT_DECAY, optimiser="muon")

    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> BatchSampler:
        answered = cache(partial(answered_batch, self.teacher, self.real_pictures(samples)))

        def draw(rng: Generator) -> TrainingBatch:
            real = disturbed(rng, *answered(int(rng.integers(ANSWERED_BATCHES))))
            pictures = [self.examples[index] for index in rng.integers(len(self.examples), size=SIMULATED_IN_BATCH)]
            return [np.concatenate(pair) for pair in zip(real, augmented_crops(rng, pictures), strict=True)]

        return draw

    def loss(self, network: PmseNet, *batch: Tensor, **_: float) -> Tensor:
        """Return cross-entropy alone. Dice loss would push the teacher's probabilities to 0 and 1."""
        return cross_entropy(network.members[0], *batch)[0]


def answered_batch(teacher: nn.Module, real: Sequence[Mesosphere], number: int) -> TrainingBatch:
    """Return one batch of real crops and their targets, in 16 bits to save memory."""
    planes, labels = (each.astype(np.float16) for each in make_batch(np.random.default_rng((1, number)), real, ()))
    answers = predict(teacher, planes.astype(np.float32))["pmse"].astype(np.float16)
    return planes, (1 - LABEL_SHARE) * answers + LABEL_SHARE * labels


def disturbed(rng: Generator, planes: np.ndarray, targets: np.ndarray) -> TrainingBatch:
    """Reverse half the batches in time, and add noise, so that the pupil cannot learn its few pictures by heart."""
    direction, each_crop = rng.choice([-1, 1]), (len(planes), 1, 1)
    planes, targets = (each[..., ::direction].astype(np.float32) for each in (planes, targets))
    density = planes[:, 0]
    noisy = density + rng.uniform(0, MOST_NOISE, each_crop) * rng.standard_normal(density.shape, np.float32)
    has_failed = rng.random(density.shape, np.float32) < MOST_FAILED * rng.random(each_crop) ** 2
    planes[:, 0] = np.where(density > FLOOR + 0.5, np.where(has_failed, FLOOR, noisy), density)
    return planes, targets
