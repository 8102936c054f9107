"""The paper's StyleGAN2 with ADA, which here generates each heatmap together with its labels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from echowatch.detectors.insects.heatmap import COLUMNS
from echowatch.engines.bundle import Array
from echowatch.engines.engine import Engine
from echowatch.errors import BadInput
from echowatch.training.datasets.store import Sample
from echowatch.training.generators import GeneratorRecipe
from echowatch.training.loop import BatchSampler, Schedule, TrainingBatch, constant
from echowatch.training.papers.insects.ada import Ada
from echowatch.training.papers.insects.gan_training import Gan
from echowatch.training.papers.insects.pictures import COARSEST, PLANES, PictureFormat, is_presence
from echowatch.training.papers.insects.quality import Spread, fid, spread
from echowatch.training.papers.insects.stylegan import Discriminator, Generator
from echowatch.training.recipe import check_ranges

STEPS, LEARNING_RATE = 20_000, 0.0025
MIN_SAMPLES, DRAWS_WITH_AN_EVENT = 8, 20
# ADA's rule for the weight of R1, which is this times a picture's cells over the batch size.
R1_PER_CELL = 0.0002


@dataclass(frozen=True)
class StyleGanRecipe(GeneratorRecipe):
    """The recipe for the generator of insect samples."""

    width: int = 64
    """The channels of the finest level. They double at each coarser level, up to `max_width`."""
    max_width: int = 512
    mapping_layers: int = 2
    shrink: Literal[1, 2, 4] = 1
    batch: int = 32
    ada_steps: int = 3000
    """The fewest steps in which ADA's probability could go from 0 to 1."""
    # A checkpoint is named for the recipe's repr, and this does not affect training.
    fid_network: str = field(default="inception_v3.tv_in1k", repr=False)

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, 512), max_width=(self.width, 512), mapping_layers=(1, 8))
        check_ranges(self, batch=(2, 256), ada_steps=(1, 10**6))

    def network(self) -> Gan:
        levels = (COARSEST // self.shrink).bit_length()
        widths = [min(self.width * 2**level, self.max_width) for level in reversed(range(levels))]
        base = self._base_rows(PictureFormat(self.shrink)), COLUMNS // COARSEST
        generator = Generator(widths, base, self.max_width, self.mapping_layers, PLANES)
        return Gan(generator, Discriminator(widths, base, PLANES + 1), Ada(self.ada_steps))

    def _base_rows(self, form: PictureFormat) -> int:
        return form.shape[0] * self.shrink // COARSEST

    def batches(self, network: Any, samples: Sequence[Sample], work: Path) -> BatchSampler:
        if len(samples) < MIN_SAMPLES or any(sample.parents for sample in samples):
            raise BadInput(f"a generator needs at least {MIN_SAMPLES} training samples, and none that was generated")
        form = PictureFormat.covering(samples, self.shrink)
        network.generator.rows = network.average.rows = self._base_rows(form)
        pictures, frames = _pictures_and_frames(form, samples)
        presence = np.array([is_presence(sample) for sample in samples], np.float32)

        def draw(rng: np.random.Generator) -> TrainingBatch:
            chosen = rng.integers(len(samples), size=self.batch)
            return pictures[chosen], frames[chosen, None].astype(np.float32), presence[chosen]

        return draw

    def loss(self, network: Gan, real: Tensor, frames: Tensor, presence: Tensor, ramp: float) -> Tensor:
        return network.loss(real, frames, presence, int(ramp), R1_PER_CELL * real[0, 0].numel() / self.batch)

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        return Schedule(STEPS, LEARNING_RATE, 0.0, optimiser="adam-gan", shape=constant, ramp=float, cpu_bfloat16=True)

    def exported(self, network: Gan, probes: Array) -> tuple[nn.Module, Array]:
        torch.manual_seed(0)
        return network.average, network.random_inputs(torch.zeros(len(probes))).numpy()

    def card(self, network: Gan) -> Mapping[str, Any]:
        return {
            **super().card(network),
            "summary": "StyleGAN2 with ADA, which generates insect heatmaps with their labels.",
            "weights": sum(parameter.numel() for parameter in network.average.parameters()),
            "ada_probability": round(float(network.ada.probability), 3),
        }

    def draw(self, engine: Engine, parents: Sequence[Sample], count: int, seed: int) -> Iterator[Mapping[str, Array]]:
        form, rng = _format_of(engine), np.random.default_rng(seed)
        grains: dict[bool, list[float]] = {}
        for parent in parents:
            grains.setdefault(is_presence(parent), []).append(form.grain(parent))
        for parent in (parents[index] for index in rng.integers(len(parents), size=count)):
            grain = float(np.median(grains[is_presence(parent)]))
            yield form.arrays(_generated(engine, parent, rng), parent, grain, rng)

    def fault(self, engine: Engine, parents: Sequence[Sample]) -> str | None:
        if fault := _spread(engine, parents).fault:
            return fault
        if not any(len(arrays["kinds"]) for arrays in self.draw(engine, parents, DRAWS_WITH_AN_EVENT, 0)):
            return "its labels have collapsed, so that it draws no events; train it for longer"
        return None

    def scores(self, engine: Engine, parents: Sequence[Sample]) -> Mapping[str, Any]:
        made = (arrays["input"] for arrays in self.draw(engine, parents, len(parents), 0))
        distance = fid(self.fid_network, made, (sample.input * sample.arrays["labelled"] for sample in parents))
        measured = {"fid": round(distance, 2), "fid_network": self.fid_network, "fid_samples": len(parents)}
        return measured | _spread(engine, parents)._asdict()


def _spread(engine: Engine, parents: Sequence[Sample]) -> Spread:
    rng = np.random.default_rng(0)
    made = np.stack([_generated(engine, parent, rng) for parent in parents])
    return spread(made, *_pictures_and_frames(_format_of(engine), parents))


def _format_of(engine: Engine) -> PictureFormat:
    return PictureFormat.of_shape(*engine.bundle.probe_outputs["pictures"].shape[2:])


def _pictures_and_frames(form: PictureFormat, samples: Sequence[Sample]) -> tuple[Array, Array]:
    return np.stack([form.picture(each) for each in samples]), np.stack([form.frame(each) for each in samples])


def _generated(engine: Engine, like: Sample, rng: np.random.Generator) -> Array:
    inputs = rng.standard_normal(engine.bundle.probe_input[:1].shape, np.float32)
    inputs[0, 0] = is_presence(like)
    return engine.run(inputs)["pictures"][0]
