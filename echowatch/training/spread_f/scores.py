"""Scoring verdicts against labels, and calibrating the score."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from echowatch.detectors.spread_f.outputs import SoundingVerdict, network_input, verdict_from
from echowatch.ingest.ionograms import ips42
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid
from echowatch.training.evaluation.uncertainty import wilson
from echowatch.training.export import predict
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.real import CHILLAN, RealSounding
from echowatch.training.spread_f.simulated import Example

CLEAR_LABELS = ("spread-f", "normal")
DAYTIME_HOURS = (7, 17)
# Near-empty: under 30 of a frame's pixels lit between 175 and 600 km, and 1.7 and 11.5 MHz.
F_REGION = np.s_[35:120, 28:125]
NEAR_EMPTY_LEVELS = 30 * FULL_CELL * GRID_SIZE**2 / (ips42.WIDTH * ips42.HEIGHT)


def verdicts(network: SpreadFNet, grids: Sequence[EchoGrid]) -> list[SoundingVerdict]:
    outputs = predict(network, np.stack([network_input(grid) for grid in grids]))
    return [verdict_from(grid, {name: rows[i] for name, rows in outputs.items()}) for i, grid in enumerate(grids)]


def fit_temperature(logits: np.ndarray, is_spread: np.ndarray) -> float:
    """Platt's softened targets keep a perfectly separated set from driving scores to 0 and 1."""
    positives, negatives = is_spread.sum(), (~is_spread).sum()
    target = np.where(is_spread, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def surprise(temperature: float) -> float:
        return -np.mean(target * log_expit(logits / temperature) + (1 - target) * log_expit(-logits / temperature))

    return round(float(minimize_scalar(surprise, bounds=(0.3, 10)).x), 3)


def calibration(scaled_logits: np.ndarray, is_spread: np.ndarray) -> dict[str, float]:
    scores = expit(scaled_logits)
    gaps = np.bincount(np.minimum(scores * 10, 9).astype(int), weights=scores - is_spread)
    return {
        "brier": round(float(np.mean((scores - is_spread) ** 2)), 4),
        "expected_calibration_error": round(float(np.abs(gaps).sum() / scores.size), 4),
    }


def real_scores(soundings: Sequence[RealSounding], names: Sequence[str]) -> dict[str, Any]:
    """An "unsure" on a sounding labelled spread-F or normal counts as wrong."""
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


def simulated_scores(network: SpreadFNet, examples: Sequence[Example]) -> dict[str, Any]:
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
