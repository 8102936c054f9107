"""Making the shipped spread-F model again: train on simulation, then add real ionograms, and score it."""

import csv
import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from echowatch.core.stations import find_station
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.detectors.spread_f.soundings import SoundingVerdict, network_input, verdict_from
from echowatch.engines.bundle import Bundle
from echowatch.errors import BadInput
from echowatch.ingest.ionograms import ips42
from echowatch.ingest.ionograms.reader import read_ionogram
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid, Sounding, decode
from echowatch.training.datasets.store import Sample, night_of
from echowatch.training.evaluation.report import wilson
from echowatch.training.export import export_bundle, predict
from echowatch.training.recipe import simulate_many
from echowatch.training.run import TrainingPlan, scaled, train_on_samples
from echowatch.training.spread_f.recipe import SpreadFCompact, SpreadFNet
from echowatch.training.spread_f.simulated import IonogramExample, simulated_example

log = logging.getLogger(__name__)

OWN_LABELS = Path(__file__).with_name("chillan_labels.csv")
LISTED_LABELS = "labels.csv"
CHILLAN = "chillan_ips42"
CARD_TEXT = Path(__file__).with_name("card_text.json")
SIMULATED, SIMULATED_TEST, PROBES = 48_000, 3_000, 6
TRAINING_SEED, TEST_SEED, BATCH_SEED = 1, 2, 0
# The second stage of training, which adds the real ionograms.
SECOND_STAGE = {"steps": 700, "learning_rate": 1e-3}
FOLDS = 5
CLEAR_LABELS = ("spread-f", "normal")
DAYTIME_HOURS = (7, 17)
# Near-empty: under 30 of a frame's pixels lit between 175 and 600 km, and 1.7 and 11.5 MHz.
F_REGION = np.s_[35:120, 28:125]
NEAR_EMPTY_LEVELS = 30 * FULL_CELL * GRID_SIZE**2 / (ips42.WIDTH * ips42.HEIGHT)


@dataclass(frozen=True)
class RealSounding:
    """A real ionogram, with its label if it has one."""

    path: str
    site: str
    local_time: float
    grid: EchoGrid
    label: str | None
    listed: bool
    """Whether its label is from the data folder's own list."""

    @property
    def night(self) -> int:
        """The number of its night, counted from local noon to local noon."""
        return int((self.local_time + DAY_S / 2) // DAY_S)

    @property
    def group(self) -> str:
        """The name of its night, as datasets and cards give it."""
        return night_of(self.site, self.local_time, longitude=0)

    @property
    def local_hour(self) -> float:
        """The hour of the day in local solar time."""
        return self.local_time % DAY_S / 3600


def real_soundings(data: Path) -> list[RealSounding]:
    """Read all labelled ionograms, and Chillan's unlabelled ones, on which false alarms are counted."""
    listed = _read_labels(data / LISTED_LABELS)
    frames = {path.relative_to(data).as_posix() for path in (data / CHILLAN).glob("*.png")}
    labels = _read_labels(OWN_LABELS) | listed
    return [_read(data, path, labels.get(path), path in listed) for path in sorted(frames | listed.keys())]


def _read_labels(path: Path) -> dict[str, str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return {row["path"]: row["label"] for row in csv.DictReader(file)}
    except (OSError, KeyError) as error:
        raise BadInput(f"{path}: not a readable list with the columns path and label ({error})") from error


def _read(data: Path, path: str, label: str | None, listed: bool) -> RealSounding:
    (observation,) = read_ionogram(data / path)
    sounding, station = decode(observation.payload), find_station(observation.site)
    assert isinstance(sounding, Sounding)
    offset = (station.longitude or 0) * SECONDS_PER_DEGREE if station else 0
    return RealSounding(path, observation.site, observation.start + offset, sounding.echoes.grid, label, listed)


class ShippedSpreadF(SpreadFCompact):
    """The compact recipe with the simulated examples of the shipped model."""

    simulation_seed = TRAINING_SEED


def train(data: Path, out: Path, work: Path, effort: float = 1.0) -> Bundle:
    """Train and score the model, and write its bundle. `effort` scales the number of examples and steps."""
    soundings = real_soundings(data)
    log.info("read %d real soundings", len(soundings))
    recipe = ShippedSpreadF(scaled(SIMULATED, effort))
    pretrained = pretrain(recipe, work, effort)

    def tune(name: str, real: Sequence[RealSounding]) -> SpreadFNet:
        samples = [Sample(s.path, s.group, {"input": network_input(s.grid)}, s.label) for s in real if s.label]
        plan = TrainingPlan(name, recipe, TRAINING_SEED, effort, SECOND_STAGE)
        return train_on_samples(plan, samples, work, pretrained)

    held_out, temperature = _cross_validate(tune, soundings)
    network = tune("final", soundings)
    network.temperature = temperature
    test = simulate_many(simulated_example, scaled(SIMULATED_TEST, effort, PROBES), TEST_SEED)
    untuned = [verdict.name for verdict in verdicts(pretrained, [s.grid for s in soundings])]
    card = json.loads(CARD_TEXT.read_bytes()) | {
        "weights": sum(parameter.numel() for parameter in network.parameters()),
        "temperature": temperature,
        "training_counts": {
            "simulated": recipe.simulated,
            "real": Counter(s.label for s in soundings if s.label),
        },
        "learned_from": sorted({s.group for s in soundings if s.label}),
        "scores": {
            "real_nights_held_out": held_out,
            "real_after_simulation_only": real_scores(soundings, untuned),
            "simulated": simulated_scores(network, test),
        },
    }
    return export_bundle(network, np.stack([network_input(e.grid) for e in test[:PROBES]]), card, out)


def pretrain(recipe: SpreadFCompact, work: Path, effort: float) -> SpreadFNet:
    """Train a network on simulated examples alone."""
    return train_on_samples(TrainingPlan("simulation", recipe, TRAINING_SEED, effort, {"seed": BATCH_SEED}), [], work)


def _cross_validate(
    tune: Callable[[str, Sequence[RealSounding]], SpreadFNet], soundings: list[RealSounding]
) -> tuple[dict[str, Any], float]:
    """Score each sounding with a network and temperature fitted on other nights. Also return the final temperature."""
    folds = np.array([s.night % FOLDS for s in soundings])
    clear = np.array([s.label in CLEAR_LABELS for s in soundings])
    is_spread = np.array([s.label == "spread-f" for s in soundings])
    grids = np.stack([s.grid for s in soundings])
    logits, calibrated, names = np.zeros(len(grids)), np.zeros(len(grids)), np.empty(len(grids), object)
    networks = {}
    for fold in np.unique(folds):
        networks[fold] = tune(f"fold{fold}", [s for s in soundings if s.night % FOLDS != fold])
        with torch.inference_mode():
            inputs = torch.from_numpy(np.stack([network_input(grid) for grid in grids[folds == fold]]))
            logits[folds == fold] = networks[fold].logits(inputs)["spread"][:, 0].numpy()
    for fold, network in networks.items():
        others = clear & (folds != fold)
        network.temperature = fit_temperature(logits[others], is_spread[others])
        calibrated[folds == fold] = logits[folds == fold] / network.temperature
        names[folds == fold] = [verdict.name for verdict in verdicts(network, list(grids[folds == fold]))]
    report = real_scores(soundings, list(names)) | calibration(calibrated[clear], is_spread[clear])
    return report, fit_temperature(logits[clear], is_spread[clear])


def verdicts(network: SpreadFNet, grids: Sequence[EchoGrid]) -> list[SoundingVerdict]:
    """Return the network's verdict on each grid."""
    outputs = predict(network, np.stack([network_input(grid) for grid in grids]))
    return [verdict_from(grid, {name: rows[i] for name, rows in outputs.items()}) for i, grid in enumerate(grids)]


def fit_temperature(logits: np.ndarray, is_spread: np.ndarray) -> float:
    """Fit the temperature that calibrates the logits. Platt's softened targets keep the scores away from 0 and 1."""
    positives, negatives = is_spread.sum(), (~is_spread).sum()
    target = np.where(is_spread, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def cross_entropy(temperature: float) -> float:
        return -np.mean(target * log_expit(logits / temperature) + (1 - target) * log_expit(-logits / temperature))

    return round(float(minimize_scalar(cross_entropy, bounds=(0.3, 10)).x), 3)


def calibration(scaled_logits: np.ndarray, is_spread: np.ndarray) -> dict[str, float]:
    """Return the Brier score and the expected calibration error."""
    scores = expit(scaled_logits)
    gaps = np.bincount(np.minimum(scores * 10, 9).astype(int), weights=scores - is_spread)
    return {
        "brier": round(float(np.mean((scores - is_spread) ** 2)), 4),
        "expected_calibration_error": round(float(np.abs(gaps).sum() / scores.size), 4),
    }


def real_scores(soundings: Sequence[RealSounding], names: Sequence[str]) -> dict[str, Any]:
    """Score verdicts on real soundings. An "unsure" on one that is labelled spread-F or normal counts as wrong."""
    pairs = list(zip(soundings, names, strict=True))
    clear = [(s, name) for s, name in pairs if s.label in CLEAR_LABELS]
    chillan = [(s, name) for s, name in pairs if s.path.startswith(CHILLAN)]
    daytime = [name for s, name in chillan if DAYTIME_HOURS[0] <= s.local_hour < DAYTIME_HOURS[1]]
    near_empty = [name for s, name in chillan if s.grid[F_REGION].sum() < NEAR_EMPTY_LEVELS]
    return {
        "listed_labels_right": _share([s.label == name for s, name in clear if s.listed]),
        "listed_labels_missed": {s.path: name for s, name in clear if s.listed and s.label != name},
        "own_labels_right": _share([s.label == name for s, name in clear if not s.listed]),
        "own_labels_to_verdicts": _confusion([(s.label, name) for s, name in pairs if s.label and not s.listed]),
        "chillan_daytime_spread_f": _share([name == "spread-f" for name in daytime]),
        "chillan_near_empty_unsure": _share([name == "unsure" for name in near_empty]),
    }


def simulated_scores(network: SpreadFNet, examples: Sequence[IonogramExample]) -> dict[str, Any]:
    """Score the network on simulated examples."""
    pairs = list(zip(examples, verdicts(network, [example.grid for example in examples]), strict=True))
    return {
        "verdict_right": _share([e.label == verdict.name for e, verdict in pairs]),
        "labels_to_verdicts": _confusion([(e.label, verdict.name) for e, verdict in pairs]),
        "spread_type_right": _share([e.spread_type == verdict.spread_type for e, verdict in pairs if e.spread_type]),
    }


def _share(hits: Sequence[bool]) -> dict[str, Any]:
    if not hits:
        return {"count": 0, "of": 0}
    low, high = wilson(sum(hits), len(hits))
    return {"count": sum(hits), "of": len(hits), "interval_95": [round(float(low), 3), round(float(high), 3)]}


def _confusion(pairs: Sequence[tuple[str, str]]) -> dict[str, int]:
    return {f"{label} -> {name}": count for (label, name), count in sorted(Counter(pairs).items())}
