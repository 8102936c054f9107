"""What the spread-F paper's methods share: they judge a picture, and the shipped network labels its echoes."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from echowatch.core.atomic import atomic_write
from echowatch.detectors.spread_f.pictures import FRAMING, PICTURE, SIDE, Framing, sample_input
from echowatch.detectors.spread_f.planes import PLANES
from echowatch.engines.bundle import Array, Bundle
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch, choose_device, constant, on_device
from echowatch.training.papers.pretrained import compact_network, pretrained_card_fields
from echowatch.training.progress import with_progress
from echowatch.training.recipe import Recipe
from echowatch.training.spread_f.recipe import check_network

log = logging.getLogger(__name__)

STREAM = "spread-f"
# Left, right, top and bottom: around the plot of a 700 by 600 Digisonde page, once that is scaled to SIDE.
MARGINS = (69, 26, 25, 40)
ECHO_COLOUR = (1.0, 0.0, 0.2)
# The batch is Keras's default; the paper gives none.
BATCH, EPOCHS = 32, 120
TARGETS = {"spread-f": 1.0, "normal": 0.0}
CACHED_INPUTS, MAX_VALIDATED = 1024, 256


def painted(grids: Tensor, framing: Framing) -> Tensor:
    """Draw echo grids as red on white, with height upwards. A whole page has a frame and margins, but no text."""
    shade = torch.sqrt(grids.float()[:, :1] / FULL_CELL).flip(2)
    left, right, top, bottom = MARGINS if framing == "whole" else (0, 0, 0, 0)
    shade = functional.interpolate(shade, (SIDE - top - bottom, SIDE - left - right), mode="bilinear")
    plot = torch.cat([1 - shade * (1 - level) for level in ECHO_COLOUR], dim=1)
    if framing == "cropped":
        return plot
    return functional.pad(functional.pad(plot, (1, 1, 1, 1)), [margin - 1 for margin in MARGINS], value=1.0)


class PictureNet(nn.Module):
    """One of the paper's classifiers, beside a frozen copy of the shipped network.

    The paper removed unusable soundings manually. Here that copy finds them, and labels the echoes.
    """

    def __init__(self, framing: Framing) -> None:
        super().__init__()
        self.framing, self.compact = framing, compact_network(STREAM)
        self.card: dict[str, str] = {}
        """What its card must say so that it is given pictures. It is empty if it learned only from drawings."""

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.compact.eval()
        return self

    def pictures(self, planes: Tensor) -> Tensor:
        """Return the picture in each input, from 0 to 1, or a drawing of its echoes if it has none."""
        drawn = painted(planes, self.framing)
        if planes.shape[1] == len(PLANES):
            return drawn
        pictures = functional.pixel_shuffle(planes.float()[:, len(PLANES) :], 2)[:, :, :SIDE, :SIDE] / 255
        return torch.where(pictures.amax(dim=(1, 2, 3), keepdim=True) > 0, pictures, drawn)

    @abstractmethod
    def logits(self, pictures: Tensor) -> Tensor:
        """Return a column with the logit of spread-F for each picture."""

    def forward(self, planes: Tensor) -> dict[str, Tensor]:
        planes = planes.float()  # first, since TensorRT can do nothing else with bytes
        outputs: dict[str, Tensor] = self.compact(planes[:, : len(PLANES)])
        return outputs | {"spread": torch.sigmoid(self.logits(self.pictures(planes)))}


@dataclass(frozen=True)
class PictureRecipe(Recipe):
    """The base of the paper's recipes. A batch has inputs and targets, and nothing is augmented."""

    framing: Framing = "whole"

    method: ClassVar[str]

    def network_of(self, base: Bundle) -> nn.Module:
        check_network(base)
        return self.network()

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        clear = self.prepare(network, samples)
        inputs, targets = self.examples(network, clear, work), _targets(clear)

        def draw(rng: Generator) -> TrainingBatch:
            chosen = self.choose(rng, targets)
            return np.stack([inputs(index) for index in chosen.tolist()]), targets[chosen]

        return draw

    def prepare(self, network: PictureNet, samples: Sequence[Sample]) -> list[Sample]:
        """Return the clear samples, and decide from them whether the network is to see pictures or only drawings."""
        if len({sample.label for sample in samples} & TARGETS.keys()) < len(TARGETS):
            raise BadInput("the training split needs both spread-f and normal soundings")
        pictures = [len(sample.arrays[PICTURE]) for sample in samples if PICTURE in sample.arrays]
        if lost := len(samples) - len(pictures):
            log.warning("%d samples lack their pictures, so the model will see only drawings of the echoes", lost)
        network.card = {FRAMING: self.framing} if any(pictures) and not lost else {}
        return clear_samples(samples)

    def examples(self, network: Any, samples: Sequence[Sample], work: Path) -> Callable[[int], Array]:
        """Return a function that gives what `loss` takes of the sample with an index."""
        return lru_cache(CACHED_INPUTS)(lambda index: sample_input(network.card, samples[index].arrays))

    def choose(self, rng: Generator, targets: Array) -> Array:
        """Return the indices of a batch."""
        return rng.integers(len(targets), size=BATCH)

    def validator(self, network: Any, samples: Sequence[Sample]) -> Callable[[], float]:
        """Score by the likelihood of the labels. The inputs are made later, once `prepare` has run."""
        clear = clear_samples(samples)
        chosen = clear[:: -(-len(clear) // MAX_VALIDATED) or 1]

        def score() -> float:
            logits = torch.tensor(each_picture(network, chosen, network.logits, "validation"))
            return -functional.binary_cross_entropy_with_logits(logits, torch.tensor(_targets(chosen))).item()

        return score if chosen else lambda: 0.0

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps = EPOCHS * -(-samples // BATCH)
        return Schedule(steps, 1e-3, 0.0, optimiser="adam", shape=constant)

    def card(self, network: PictureNet) -> Mapping[str, Any]:
        seen = f"{self.framing} {'pictures' if network.card else 'drawings of the echoes'}"
        return {
            "summary": f"The spread-F paper's {self.method}, on {seen}. The compact network labels the echoes.",
            **network.card,
            "independent_metrics": ["accuracy_at_half", "auc"],
            **pretrained_card_fields(None, STREAM),
        }


@dataclass(frozen=True)
class FrozenFeaturesRecipe(PictureRecipe):
    """A recipe in which only a `head` learns, so each picture's `features` are computed once."""

    def examples(self, network: Any, samples: Sequence[Sample], work: Path) -> Callable[[int], Array]:
        if not (kept := work / "features.npy").exists():
            features = each_picture(network, samples, network.features, "features")
            with atomic_write(kept) as file:
                np.save(file, features)
        return np.load(kept).__getitem__


def each_picture(network: PictureNet, samples: Sequence[Sample], run: Callable[[Tensor], Tensor], title: str) -> Array:
    """Run a part of the network on the picture of each sample, without learning."""
    device = choose_device()[0]
    size, parts = BATCH if device.type == "cuda" else 1, []
    network.to(device)
    with torch.no_grad():
        for first in with_progress(range(0, len(samples), size), title):
            inputs = np.stack([sample_input(network.card, sample.arrays) for sample in samples[first : first + size]])
            parts.append(run(network.pictures(*on_device(network, [inputs]))).float().cpu().numpy())
    return np.concatenate(parts)


def clear_samples(samples: Sequence[Sample]) -> list[Sample]:
    """Return the samples that are labelled spread-F or normal."""
    return [sample for sample in samples if sample.label in TARGETS]


def _targets(samples: Sequence[Sample]) -> Array:
    return np.array([[TARGETS[str(sample.label)]] for sample in samples], np.float32)
