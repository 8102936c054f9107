"""Making the shipped spread-F model again: train on simulation, then add real ionograms, and score it."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from echowatch.detectors.spread_f.planes import network_input
from echowatch.engines.bundle import Array, Bundle
from echowatch.training.datasets.store import Sample
from echowatch.training.export import export_bundle
from echowatch.training.recipe import simulate_many
from echowatch.training.run import TrainingPlan, scaled, train_on_samples
from echowatch.training.spread_f import scores
from echowatch.training.spread_f.examples import IonogramExample
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.real import RealSounding, real_soundings
from echowatch.training.spread_f.recipe import SpreadFCompact
from echowatch.training.spread_f.sao_traces import Trace, read_traces
from echowatch.training.spread_f.simulated import simulated_example

log = logging.getLogger(__name__)

CARD_TEXT = Path(__file__).with_name("card_text.json")
SAO_FOLDER = "sao"
SIMULATED, SIMULATED_TEST, PROBES = 80_000, 3_000, 6
TRAINING_SEED, TEST_SEED, BATCH_SEED = 1, 2, 0
# The second stage of training, which adds the real ionograms.
SECOND_STAGE = {"steps": 700, "learning_rate": 5e-4}
FOLDS = 5


@dataclass(frozen=True)
class ShippedSpreadF(SpreadFCompact):
    """The compact recipe with the simulated examples of the shipped model."""

    traces: Sequence[Trace] = field(default=(), repr=False)

    simulation_seed = TRAINING_SEED

    def simulate(self) -> list[IonogramExample]:
        return simulate_many(partial(simulated_example, traces=self.traces), self.simulated, self.simulation_seed)


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. `effort` scales the number of examples and steps."""
    soundings, traces = real_soundings(data), read_traces(sorted((data / SAO_FOLDER).rglob("*.[Ss][Aa][Oo]")))
    log.info("read %d real soundings and %d real traces", len(soundings), len(traces))
    recipe = ShippedSpreadF(scaled(SIMULATED, effort), traces)
    pretrained = pretrain(recipe, work, effort)
    learned = [
        (s, Sample(s.name, s.group, {"input": network_input(s.echoes)}, s.label)) for s in soundings if s.is_learned
    ]

    def tune(name: str, left_out: int | None) -> SpreadFNet:
        samples = [sample for sounding, sample in learned if sounding.day % FOLDS != left_out]
        plan = TrainingPlan(name, recipe, TRAINING_SEED, effort, SECOND_STAGE)
        return train_on_samples(plan, samples, work, pretrained)

    held_out, temperature = _cross_validate(tune, soundings)
    network = tune("final", None)
    network.temperature = temperature
    test = simulate_many(simulated_example, scaled(SIMULATED_TEST, effort, PROBES), TEST_SEED)
    card = json.loads(CARD_TEXT.read_bytes()) | {
        "weights": sum(parameter.numel() for parameter in network.parameters()),
        "temperature": temperature,
        "training_counts": {
            "simulated": recipe.simulated,
            "real_trace_shapes": len(traces),
            "real": Counter(sample.label for _, sample in learned),
        },
        "learned_from": sorted({sample.group for _, sample in learned}),
        "scores": {
            "real_nights_held_out": held_out,
            "real_after_simulation_only": _real_scores(dict.fromkeys(range(FOLDS), pretrained), soundings),
            "simulated": scores.simulated_scores(network, test),
        },
    }
    return export_bundle(network, probes_of(test), card, out)


def pretrain(recipe: SpreadFCompact, work: Path, effort: float) -> SpreadFNet:
    """Train a network on simulated examples alone."""
    return train_on_samples(TrainingPlan("simulation", recipe, TRAINING_SEED, effort, {"seed": BATCH_SEED}), [], work)


def probes_of(examples: Sequence[IonogramExample]) -> Array:
    """Return the inputs with which a bundle checks its back end."""
    return np.stack([example.arrays()[0] for example in examples[:PROBES]])


def _cross_validate(
    tune: Callable[[str, int], SpreadFNet], soundings: Sequence[RealSounding]
) -> tuple[dict[str, Any], float]:
    """Score each sounding with a network and temperature fitted on other days. Also return the final temperature."""
    networks = {fold: tune(f"fold{fold}", fold) for fold in sorted({s.day % FOLDS for s in soundings})}
    clear = [s for s in soundings if s.label in scores.CLEAR_LABELS]
    folds, is_spread = np.array([s.day % FOLDS for s in clear]), np.array([s.label == "spread-f" for s in clear])
    logits = np.array([_spread_logit(networks[s.day % FOLDS], s) for s in clear])
    for fold, network in networks.items():
        network.temperature = scores.fit_temperature(logits[folds != fold], is_spread[folds != fold])
    calibrated = logits / np.array([networks[fold].temperature for fold in folds])
    report = _real_scores(networks, soundings) | scores.calibration(calibrated, is_spread)
    return report, scores.fit_temperature(logits, is_spread)


def _spread_logit(network: SpreadFNet, sounding: RealSounding) -> float:
    with torch.inference_mode():
        return network.logits(torch.from_numpy(network_input(sounding.echoes)[None]))[0][0, 0].item()


def _real_scores(networks: Mapping[int, SpreadFNet], soundings: Sequence[RealSounding]) -> dict[str, Any]:
    """Score each sounding with the network of its fold."""
    plain: dict[str, scores.Answer] = {}
    after_fading: dict[str, scores.Answer] = {}
    for fold, network in networks.items():
        own = [s for s in soundings if s.day % FOLDS == fold]
        trial = list(filter(scores.is_in_fading_trial, own))
        plain |= zip((s.name for s in own), scores.answers(network, (s.echoes for s in own)), strict=True)
        after_fading |= zip((s.name for s in trial), scores.answers(network, map(scores.faded, trial)), strict=True)
    return scores.real_scores(soundings, plain, after_fading)
