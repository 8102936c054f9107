"""The shipped spread-F model: learn from simulation, then from real pictures beside it."""

import copy
import json
import logging
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from echowatch.detectors.spread_f.outputs import network_input
from echowatch.engines.bundle import Bundle
from echowatch.training.export import export_bundle
from echowatch.training.loop import Schedule, fit
from echowatch.training.parallel import simulate_many
from echowatch.training.spread_f import scores
from echowatch.training.spread_f.batches import loss, mixed_draw
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.real import RealSounding, real_soundings
from echowatch.training.spread_f.simulated import Example, simulated_example

log = logging.getLogger(__name__)

CARD_TEXT = Path(__file__).with_name("card_text.json")
SIMULATED, SIMULATED_TEST, PROBES = 48_000, 3_000, 6
TRAINING_SEED, TEST_SEED = 1, 2
PRETRAINING_STEPS, TUNING_STEPS = 7_000, 700
FOLDS = 5


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """`effort` scales the number of examples and steps. Checkpoints in `work` let a stopped run resume."""
    soundings = real_soundings(data)
    log.info("read %d real soundings", len(soundings))
    trainer = Trainer(work, effort)
    pretrained = trainer.pretrain()
    held_out, temperature = _cross_validate(trainer, pretrained, soundings)
    network = trainer.tune(pretrained, soundings, "final")
    network.temperature = temperature
    test = simulate_many(simulated_example, max(round(SIMULATED_TEST * effort), PROBES), TEST_SEED)
    untuned = [verdict.name for verdict in scores.verdicts(pretrained, [s.grid for s in soundings])]
    card = json.loads(CARD_TEXT.read_bytes()) | {
        "weights": sum(parameter.numel() for parameter in network.parameters()),
        "temperature": temperature,
        "training_counts": {
            "simulated": round(SIMULATED * effort),
            "real": Counter(s.label for s in soundings if s.label),
        },
        "learned_from": sorted({s.group for s in soundings if s.label}),
        "scores": {
            "real_nights_held_out": held_out,
            "real_after_simulation_only": scores.real_scores(soundings, untuned),
            "simulated": scores.simulated_scores(network, test),
        },
    }
    return export_bundle(network, np.stack([network_input(e.grid) for e in test[:PROBES]]), card, out)


class Trainer:
    def __init__(self, work: Path, effort: float) -> None:
        self.work, self.effort = work, effort

    @cached_property
    def simulated(self) -> list[Example]:
        """Made when first drawn from, which a run that resumes after its last step never does."""
        return simulate_many(simulated_example, round(SIMULATED * self.effort), TRAINING_SEED)

    def pretrain(self) -> SpreadFNet:
        torch.manual_seed(TRAINING_SEED)
        network = SpreadFNet()
        self._fit(network, [], Schedule(round(PRETRAINING_STEPS * self.effort), 4e-3), "simulation")
        return network

    def tune(self, pretrained: SpreadFNet, soundings: Sequence[RealSounding], name: str) -> SpreadFNet:
        network = copy.deepcopy(pretrained)
        schedule = Schedule(max(round(TUNING_STEPS * self.effort), 1), 1e-3, seed=1)
        self._fit(network, [s for s in soundings if s.label], schedule, name)
        return network

    def _fit(self, network: SpreadFNet, real: Sequence[RealSounding], schedule: Schedule, name: str) -> None:
        examples = [Example(s.grid, str(s.label)) for s in real]
        draw = mixed_draw(examples, [s.site for s in real], lambda: self.simulated)
        fit(network, draw, loss, schedule, self.work / f"{name}-{schedule.steps}.pt")


def _cross_validate(
    trainer: Trainer, pretrained: SpreadFNet, soundings: list[RealSounding]
) -> tuple[dict[str, Any], float]:
    """Judge every sounding with a network and a temperature that never saw its night."""
    folds = np.array([s.night % FOLDS for s in soundings])
    clear = np.array([s.label in scores.CLEAR_LABELS for s in soundings])
    is_spread = np.array([s.label == "spread-f" for s in soundings])
    grids = np.stack([s.grid for s in soundings])
    logits, scaled, names = np.zeros(len(grids)), np.zeros(len(grids)), np.empty(len(grids), object)
    networks = {}
    for fold in np.unique(folds):
        networks[fold] = trainer.tune(pretrained, [s for s in soundings if s.night % FOLDS != fold], f"fold{fold}")
        with torch.inference_mode():
            inputs = torch.from_numpy(np.stack([network_input(grid) for grid in grids[folds == fold]]))
            logits[folds == fold] = networks[fold].logits(inputs)["spread"][:, 0].numpy()
    for fold, network in networks.items():
        others = clear & (folds != fold)
        network.temperature = scores.fit_temperature(logits[others], is_spread[others])
        scaled[folds == fold] = logits[folds == fold] / network.temperature
        names[folds == fold] = [verdict.name for verdict in scores.verdicts(network, list(grids[folds == fold]))]
    report = scores.real_scores(soundings, list(names)) | scores.calibration(scaled[clear], is_spread[clear])
    return report, scores.fit_temperature(logits[clear], is_spread[clear])
