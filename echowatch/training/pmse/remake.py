"""Making the shipped PMSE model again, with the models that its held-out scores come from."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.detectors.pmse.scene import COLUMNS, network_input
from echowatch.engines.bundle import Bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.engines.engine import Engine
from echowatch.simulate.eiscat.mesosphere import Layer, simulate
from echowatch.training.datasets.store import Sample
from echowatch.training.export import export_bundle, with_scores
from echowatch.training.pmse import scores
from echowatch.training.pmse.distilling import DistilledPmse, ShippedPmse
from echowatch.training.pmse.labelled import LabelledPiece, read_split
from echowatch.training.pmse.network import PmseNet
from echowatch.training.pmse.recipe import PmseCompact
from echowatch.training.run import TrainingPlan, scaled, train_on_samples

CARD_TEXT = Path(__file__).with_name("card_text.json")
MEMBERS = PmseCompact.members
SCHEDULE_CHANGES = {"weight_decay": 0.05}
SIMULATED, QUIET_DAYS = 4000, 30
TEST_SEED = 2
# To save time, each fold has one teacher, and its pupil takes this share of the steps.
DAY_FOLDS, FOLD_EFFORT = 3, 0.5
# Days this close belong to one campaign, and are held out together.
CAMPAIGN_GAP_DAYS = 10


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. The model trained on `Train` alone is left in `work`."""
    training, validation = read_split(data, "Train"), read_split(data, "Validation")
    train_model = partial(_train_model, work, effort)
    paper_split = train_model(training, "train-only")
    final = train_model(training + validation, "final")
    offsets = {f"{offset:+}": scores.iou(scores.overlap(paper_split, validation, offset)) for offset in (-0.3, 0.3)}
    measured = {
        "real_validation_trained_on_train": {
            "iou": scores.iou(scores.overlap(paper_split, validation)),
            "iou_with_calibration_off": offsets,
        },
        "real_days_held_out": _days_held_out(train_model, training + validation),
        "simulated": scores.false_events(final, scaled(QUIET_DAYS, effort), TEST_SEED),
    }
    return with_scores(final.bundle, measured, out)


def _train_teacher(work: Path, effort: float, samples: Sequence[Sample], name: str, members: int) -> PmseNet:
    """Train each member on its own batches, and return their mean."""
    recipe = ShippedPmse(scaled(SIMULATED, effort), members=1)
    plans = (TrainingPlan(f"{name}-{seed}", recipe, seed, effort, SCHEDULE_CHANGES) for seed in range(members))
    return PmseNet([train_on_samples(plan, samples, work).members[0] for plan in plans])


def _train_model(
    work: Path, effort: float, pieces: Sequence[LabelledPiece], name: str, members: int = MEMBERS, share: float = 1
) -> Engine:
    """Train a teacher and then its pupil on the same pieces, and export the pupil to the folder `name` in `work`."""
    samples = [Sample(piece.group, piece.group, piece.picture._asdict()) for piece in pieces]
    teacher = _train_teacher(work, effort, samples, name, members)
    recipe = DistilledPmse(scaled(SIMULATED, effort), members=1, quick=True, teacher=teacher)
    network = train_on_samples(TrainingPlan(name, recipe, effort=effort * share), samples, work)
    skies = [simulate(np.random.default_rng(gates), COLUMNS, [Layer(30, 90)], gates > 50, gates) for gates in (22, 56)]
    probes = np.stack([network_input(sky.log_density.round(2), sky.altitude_km) for sky in skies])
    card = json.loads(CARD_TEXT.read_bytes()) | {"learned_from": sorted({piece.group for piece in pieces})}
    return load_cpu_engine(export_bundle(network, probes, card, work / name))


def _days_held_out(train_model: Callable[..., Engine], pieces: list[LabelledPiece]) -> dict[str, Any]:
    """Cross-validate by campaign. Each fold is trained less than the shipped model, so the result is slightly low."""
    days = sorted({piece.day for piece in pieces})
    campaign = np.cumsum([0, *((later - day).days > CAMPAIGN_GAP_DAYS for day, later in pairwise(days))])
    fold_of = dict(zip(days, campaign % DAY_FOLDS, strict=True))
    counts = []
    for fold in sorted(set(fold_of.values())):
        engine = train_model([piece for piece in pieces if fold_of[piece.day] != fold], f"fold{fold}", 1, FOLD_EFFORT)
        counts.append(scores.overlap(engine, [piece for piece in pieces if fold_of[piece.day] == fold]))
    return {"iou": scores.iou(np.sum(counts, axis=0)), "iou_by_fold": [scores.iou(each) for each in counts]}
