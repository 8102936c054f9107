"""Training a recipe on a dataset or on other samples, and exporting the result as a bundle."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from echowatch.engines.bundle import Bundle
from echowatch.errors import BadInput, ConfigError
from echowatch.training.datasets.store import TRAIN, VALIDATION, Dataset, Sample
from echowatch.training.export import export_bundle
from echowatch.training.lookup import find_recipe, recipe_name_of, recipe_streams, training_of
from echowatch.training.loop import FitResult, fit
from echowatch.training.recipe import SCHEDULE_OPTIONS, Recipe, parse_option
from echowatch.training.weights import restored_network

PROBES, MAX_BATCH = 2, 16


@dataclass(frozen=True)
class TrainingPlan:
    """What to train: a recipe, and how this run differs from the recipe's defaults."""

    name: str
    recipe: Recipe
    seed: int = 0
    effort: float = 1.0
    """Scales the number of steps."""
    changes: Mapping[str, Any] = field(default_factory=dict)
    """New values for fields of the recipe's schedule."""
    base: Bundle | None = None
    """The model to fine-tune. None starts from scratch."""


def plan_for(
    name: str, dataset: Dataset, base: Bundle | None, settings: Sequence[str], seed: int, effort: float
) -> TrainingPlan:
    """Make a plan from the arguments of `echowatch train`.

    With a `base`, a stream's name means the recipe of `base`, and the options of `base` apply unless they are set.
    """
    if base and name != recipe_name_of(base):
        if name in recipe_streams():
            raise ConfigError(f"{base.folder} was made by the recipe {recipe_name_of(base)}, not by {name}")
        dataset.check_stream(name)
        name = recipe_name_of(base)
    stream, recipe = find_recipe(name)
    dataset.check_stream(stream)
    if malformed := [setting for setting in settings if "=" not in setting]:
        raise ConfigError(f"--set takes OPTION=VALUE, not {malformed[0]!r}")
    options = {key.strip().replace("-", "_"): value for key, value in (each.split("=", 1) for each in settings)}
    changes = {
        key: parse_option(key, options.pop(key), kind) for key, kind in SCHEDULE_OPTIONS.items() if key in options
    }
    return TrainingPlan(
        name, recipe.configured((base.card.get("options", {}) if base else {}) | options), seed, effort, changes, base
    )


def scaled(count: int, effort: float, least: int = 1) -> int:
    """Scale a number of steps or examples by `--effort`."""
    return max(round(count * effort), least)


def train_network(plan: TrainingPlan, dataset: Dataset, work: Path) -> tuple[nn.Module, FitResult]:
    """Train a network on a dataset's training split, with its validation split for early stopping."""
    if not (training := dataset.split(TRAIN)):
        raise BadInput(f"{dataset.folder} has no samples in its {TRAIN} split")
    return _train(plan, training, dataset.split(VALIDATION), dataset.sha256, work)


def train_on_samples(plan: TrainingPlan, samples: Sequence[Sample], work: Path, start: nn.Module | None = None) -> Any:
    """Train a network on samples that are in no dataset, and return it. It trains a copy of `start`, if given."""
    return _train(plan, samples, (), "", work, copy.deepcopy(start))[0]


def _train(
    plan: TrainingPlan,
    training: Sequence[Sample],
    validation: Sequence[Sample],
    data_sha256: str,
    work: Path,
    network: nn.Module | None = None,
) -> tuple[nn.Module, FitResult]:
    recipe = plan.recipe
    schedule = replace(recipe.schedule(len(training), plan.base is not None), seed=plan.seed)
    schedule = replace(schedule, **plan.changes)
    schedule = replace(schedule, steps=scaled(schedule.steps, plan.effort))
    torch.manual_seed(plan.seed)
    if network is None:
        network = restored_network(recipe, plan.base) if plan.base else recipe.network()
    # The checkpoint's folder is named for the plan and the data, so that only the same run resumes from it.
    identity = (recipe, plan.seed, schedule.steps, plan.changes, data_sha256, plan.base and plan.base.sha256)
    work /= hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
    # The validator comes first, so that whatever `batches` fits to its samples is left fitted to the training split.
    validate = None
    if validation and schedule.check_every:
        validate = recipe.validator(network, validation) or recipe.loss_validator(
            network, validation, work / VALIDATION
        )
    draw = (recipe.tuning_batches if plan.base else recipe.batches)(network, training, work)
    return network, fit(network, draw, recipe.loss, schedule, work / f"{plan.name}.pt", validate)


def train_bundle(plan: TrainingPlan, dataset: Dataset, out: Path, work: Path) -> Bundle:
    """Train a network on a dataset, and export it as a bundle in `out`."""
    network, result = train_network(plan, dataset, work)
    card = _card(plan, dataset, network, result)
    exported, probes = plan.recipe.exported(network, _probes(dataset, card))
    return export_bundle(exported, probes, card, out)


def _probes(dataset: Dataset, card: Mapping[str, Any]) -> np.ndarray:
    samples, model_input = dataset.split(TRAIN), training_of(dataset.stream).model_input
    chosen = (samples[index] for index in np.linspace(0, len(samples) - 1, PROBES).astype(int))
    return np.stack([model_input(card, sample.arrays) for sample in chosen])


def _card(plan: TrainingPlan, dataset: Dataset, network: nn.Module, result: FitResult) -> dict[str, Any]:
    """Make the model's card. A fine-tuned model inherits the training data and licences of its base."""
    base, own = plan.base.card if plan.base else {}, dict(plan.recipe.card(network))
    used = dataset.split(TRAIN) + (dataset.split(VALIDATION) if result.best_step else [])
    sources = [*base.get("training_data", ()), *own.pop("training_data", ()), {**dataset.about, "samples": len(used)}]
    if metrics := own.pop("independent_metrics", None):
        before = base.get("independent", base).get("learned_from", ())
        own["independent"] = {"metrics": list(metrics), "learned_from": sorted({*before, *(s.group for s in used)})}
    return {
        "stream": dataset.stream,
        "name": f"{plan.name}-tuned" if plan.base else plan.name,
        "max_batch": base.get("max_batch", MAX_BATCH),
        "recipe": plan.name,
        "options": asdict(plan.recipe),
        "weights": sum(parameter.numel() for parameter in network.parameters()),
        "training": {"seed": plan.seed, "steps": result.steps, "kept_step": result.best_step or result.steps},
        "fine_tuned_from": plan.base and plan.base.sha256,
        "dataset": {"folder": str(dataset.folder.resolve()), "sha256": dataset.sha256},
        "training_data": [source for index, source in enumerate(sources) if source not in sources[:index]],
        "learned_from": sorted({*base.get("learned_from", ()), *own.pop("learned_from", ()), *(s.group for s in used)}),
        "scores": {},
    } | own
