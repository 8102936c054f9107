"""The base classes of recipes, which say how a network is built and trained, and their options."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields, replace
from functools import cached_property
from multiprocessing import get_context
from pathlib import Path
from typing import Any, ClassVar, Literal, Self, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from torch import Tensor, nn

from echowatch.core.host import CPU_COUNT
from echowatch.engines.bundle import Bundle
from echowatch.errors import ConfigError
from echowatch.training.datasets.store import Sample
from echowatch.training.loop import Draw, Schedule, on_device

log = logging.getLogger(__name__)

VALIDATION_BATCHES = 8
# What `--set` may change of any recipe's schedule.
SCHEDULE_OPTIONS = {"steps": int, "learning_rate": float, "weight_decay": float, "check_every": int, "patience": int}
_SWITCHES = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
T = TypeVar("T")

CHECKS, PATIENCE = 10, 5
# Fine-tuning takes more steps for a training split larger than this, and a smaller one's validation split is too
# small to choose weights by.
FEW_SAMPLES = 300
T = TypeVar("T")
CHUNK = 25


@dataclass(frozen=True)
class Recipe(ABC):
    """A subclass's fields are the options of `--set`: each a bool, an int, a float, a str or a Literal."""

    @abstractmethod
    def network(self) -> nn.Module:
        """It takes a batch of the stream's inputs, and returns the stream's named outputs in a dictionary."""

    @abstractmethod
    def batches(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Draw:
        """Called before training starts, so it may first fit things to the samples. `work` is this run's own folder."""

    @abstractmethod
    def loss(self, network: Any, *batch: Any, **ramp: Any) -> Tensor:
        """Of one batch, as tensors on the network's device."""

    @abstractmethod
    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        """For a training split of this size."""

    def tuning_batches(self, network: Any, samples: Sequence[Sample], work: Path) -> Draw:
        """For a network that has a bundle's weights."""
        return self.batches(network, samples, work)

    def validator(self, network: nn.Module, samples: Sequence[Sample]) -> Callable[[], float] | None:
        """What early stopping watches; higher is better. None stands for `loss_validator`."""
        return None

    def loss_validator(self, network: nn.Module, samples: Sequence[Sample], work: Path) -> Callable[[], float]:
        """Minus the loss on some fixed batches."""
        draw = self.batches(network, samples, work)
        batches = [draw(np.random.default_rng(index)) for index in range(VALIDATION_BATCHES)]
        return lambda: -float(np.mean([self.loss(network, *on_device(network, batch)).item() for batch in batches]))

    def network_of(self, base: Bundle) -> nn.Module:
        """The network into which a bundle's weights will be put for fine-tuning."""
        return self.network()

    def card(self, network: Any) -> Mapping[str, Any]:
        """Additions to the card, such as `max_batch`, `limits`, or `training_data` beyond the dataset."""
        return {}

    @classmethod
    def configured(cls, options: Mapping[str, Any]) -> Self:
        """From options as they are typed, or as a card records them."""
        types = {field.name: get_type_hints(cls)[field.name] for field in fields(cls)}
        if unknown := options.keys() - types.keys():
            raise ConfigError(f"the recipe has no option {min(unknown)}, only {', '.join([*types, *SCHEDULE_OPTIONS])}")
        return cls(**{name: parsed(name, str(value), types[name]) for name, value in options.items()})

    @classmethod
    def options(cls) -> list[tuple[str, Any, str]]:
        """Each option's name, its default, and what it may be."""
        own = [(field.name, field.default, _allowed(get_type_hints(cls)[field.name])) for field in fields(cls)]
        return own + [(name, "the recipe's", _allowed(kind)) for name, kind in SCHEDULE_OPTIONS.items()]


def _choices(kind: Any) -> Mapping[str, Any] | None:
    if get_origin(kind) is Literal:
        return {str(choice).lower(): choice for choice in get_args(kind)}
    return _SWITCHES if kind is bool else None


def _allowed(kind: Any) -> str:
    named = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    return named.get(kind) or ", ".join(_choices(kind) or ())


def parsed(name: str, text: str, kind: Any) -> Any:
    try:
        value = choices[text.lower()] if (choices := _choices(kind)) else kind(text)
    except (KeyError, ValueError):
        raise ConfigError(f"the option {name} takes {_allowed(kind)}, not {text!r}") from None
    if kind in (int, float) and not 0 <= value < np.inf:
        raise ConfigError(f"the option {name} takes a finite number of 0 or more, not {text!r}")
    return value


def check_ranges(recipe: object, **ranges: tuple[int, int]) -> None:
    for name, (least, most) in ranges.items():
        if not least <= (value := getattr(recipe, name)) <= most:
            raise ConfigError(f"the option {name} takes {least} to {most}, not {value}")


@dataclass(frozen=True)
class CompactRecipe(Recipe):
    """Simulated examples share every batch with the real ones, so that the network does not forget other sites."""

    simulated: int = 0

    scratch: ClassVar[tuple[int, float]]
    tuning: ClassVar[tuple[int, float]]
    """The number of steps and the learning rate, from scratch and in fine-tuning."""
    simulation_seed: ClassVar[int] = 3

    @abstractmethod
    def simulate(self) -> Sequence[Any]:
        """Make the simulated examples."""

    @cached_property
    def examples(self) -> Sequence[Any]:
        """The simulated examples. They are made when first used, so a run that has already finished makes none."""
        return self.simulate()

    def schedule(self, samples: int, fine_tuning: bool) -> Schedule:
        steps, rate = self.tuning if fine_tuning else self.scratch
        if samples <= FEW_SAMPLES:
            return Schedule(steps, rate)
        steps = round(steps * (samples / FEW_SAMPLES) ** 0.5) if fine_tuning else steps
        return Schedule(steps, rate, check_every=steps // CHECKS, patience=PATIENCE)

    def validator(self, network: nn.Module, samples: Sequence[Sample]) -> Callable[[], float] | None:
        return replace(self, simulated=0).loss_validator(network, samples, Path())

    def card(self, network: Any) -> Mapping[str, Any]:
        source = {"what": "Simulated examples", "labels": "exact", "licence": "made by this project"}
        return {"training_data": [source] if self.simulated else []}


def simulate_many(make: Callable[[tuple[int, int]], T], count: int, seed: int) -> list[T]:
    """Each example has a seed of its own, so the result does not depend on the number of cores."""
    seeds = [(seed, index) for index in range(count)]
    if count <= 2 * CHUNK:  # fewer than would repay starting the processes
        return list(map(make, seeds))
    log.info("simulating %d examples", count)
    with ProcessPoolExecutor(CPU_COUNT, get_context("spawn")) as pool:
        return list(pool.map(make, seeds, chunksize=CHUNK))
