"""The shipped PMSE model, and beside it the models that its scores come from."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from echowatch.detectors.pmse.scene import COLUMNS, network_input
from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.engine import Engine
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.loop import Schedule, fit
from echowatch.training.pmse import scores
from echowatch.training.pmse.labelled import Piece, read_split
from echowatch.training.pmse.recipe import PmseNet, SmallUNet, loss, make_batch, simulated_pictures

CARD_TEXT = Path(__file__).with_name("card_text.json")
MEMBERS, STEPS = 3, 1800
SIMULATED, QUIET_DAYS = 4000, 30
TRAINING_SEED, TEST_SEED = 1, 2
DAY_FOLDS = 3
# Days this close belong to one campaign, and are held out together.
CAMPAIGN_GAP_DAYS = 10


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """The model trained on Train alone is left in `work`, for scoring on the paper's other splits."""
    training, validation = read_split(data, "Train"), read_split(data, "Validation")
    trainer = Trainer(work, effort)
    paper_split = trainer.train(training, "train-only")
    final = trainer.train(training + validation, "final")
    offsets = {f"{offset:+}": scores.iou(scores.overlap(paper_split, validation, offset)) for offset in (-0.3, 0.3)}
    measured = {
        "real_validation_trained_on_train": {
            "iou": scores.iou(scores.overlap(paper_split, validation)),
            "iou_with_calibration_off": offsets,
        },
        "real_days_held_out": _days_held_out(trainer, training + validation),
        "simulated": scores.false_events(final, max(round(QUIET_DAYS * effort), 1), TEST_SEED),
    }
    return with_scores(final.bundle, measured, out)


class Trainer:
    def __init__(self, work: Path, effort: float) -> None:
        self._work, self._steps = work, max(round(STEPS * effort), 1)
        self._simulated = simulated_pictures(max(round(SIMULATED * effort), 1), TRAINING_SEED)
        self.card = json.loads(CARD_TEXT.read_bytes())

    def train(self, pieces: Sequence[Piece], name: str, members: int = MEMBERS) -> Engine:
        network = PmseNet([self._member(pieces, name, seed) for seed in range(members)])
        skies = [
            simulate(np.random.default_rng(gates), COLUMNS, [Layer(30, 90)], gates > 50, gates) for gates in (22, 56)
        ]
        probes = np.stack([network_input(sky.log_density.round(2), sky.altitude_km) for sky in skies])
        card = self.card | {"learned_from": sorted({piece.group for piece in pieces})}
        return load_cpu_engine(export_bundle(network, probes, card, self._work / name))

    def _member(self, pieces: Sequence[Piece], name: str, seed: int) -> SmallUNet:
        torch.manual_seed(seed)
        network = SmallUNet()
        draw = partial(make_batch, real=[piece.picture for piece in pieces], simulated=self._simulated)
        fit(
            network, draw, loss, Schedule(self._steps, 5e-3, 0.05, seed), self._work / f"{name}-{seed}-{self._steps}.pt"
        )
        return network


def _days_held_out(trainer: Trainer, pieces: list[Piece]) -> dict[str, Any]:
    """One member per fold rather than the whole ensemble, which makes this a slight underestimate."""
    days = sorted({piece.day for piece in pieces})
    campaign = np.cumsum([0, *((later - day).days > CAMPAIGN_GAP_DAYS for day, later in pairwise(days))])
    fold_of = dict(zip(days, campaign % DAY_FOLDS, strict=True))
    counts = []
    for fold in sorted(set(fold_of.values())):
        engine = trainer.train([piece for piece in pieces if fold_of[piece.day] != fold], f"fold{fold}", members=1)
        counts.append(scores.overlap(engine, [piece for piece in pieces if fold_of[piece.day] == fold]))
    return {"iou": scores.iou(np.sum(counts, axis=0)), "iou_by_fold": [scores.iou(each) for each in counts]}
