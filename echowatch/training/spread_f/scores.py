"""The scores in the shipped spread-F model's card."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit

from echowatch.core.times import DAY_S
from echowatch.detectors.spread_f.detector import HOLD_S, interpret_sounding
from echowatch.detectors.spread_f.planes import network_input
from echowatch.detectors.spread_f.soundings import TimedSounding
from echowatch.detectors.spread_f.verdict import NOT_AN_IONOGRAM, verdict_from
from echowatch.engines.bundle import Array, Outputs
from echowatch.ingest.ionograms.sounding import Echoes, Sounding
from echowatch.training.evaluation.report import wilson
from echowatch.training.export import predict
from echowatch.training.spread_f.examples import NO_F_LABELS, IonogramExample
from echowatch.training.spread_f.network import SpreadFNet
from echowatch.training.spread_f.real import CHILLAN, RealSounding

CLEAR_LABELS = ("spread-f", "normal")
DAYTIME_HOURS = (7, 17)
# Near-empty: under 30 of a frame's pixels lit between 175 and 600 km, and 1.7 and 11.5 MHz.
F_REGION, NEAR_EMPTY_PIXELS = np.s_[112:384, 101:450], 30
KEPT_IN_FADING, FADING_SEED = 0.3, 0
BATCH = 20


class Answer(NamedTuple):
    """What the detector says of one sounding."""

    verdict: str
    spread_type: str | None


def answers(network: SpreadFNet, soundings: Iterable[Echoes]) -> list[Answer]:
    """Put soundings through the network and the detector."""
    results, remaining = [], iter(soundings)
    while batch := list(islice(remaining, BATCH)):
        inputs = [network_input(echoes) for echoes in batch]
        for echoes, planes, outputs in zip(batch, inputs, _outputs(network, inputs), strict=True):
            covered, found = interpret_sounding(TimedSounding(0, Sounding("raw", echoes, 0), {}), planes, outputs)
            results.append(Answer(covered.outcome, found.details["spread_type"] if found else None))
    return results


def _outputs(network: SpreadFNet, inputs: Sequence[Array]) -> Iterator[Outputs]:
    for first in range(0, len(inputs), BATCH):
        outputs = predict(network, np.stack(inputs[first : first + BATCH]))
        yield from (dict(zip(outputs, rows, strict=True)) for rows in zip(*outputs.values(), strict=True))


def is_in_fading_trial(sounding: RealSounding) -> bool:
    """Return whether a sounding is one of Chillan's clear frames."""
    return sounding.name.startswith(CHILLAN) and sounding.label in CLEAR_LABELS


def faded(sounding: RealSounding) -> Echoes:
    """Return a sounding with most of its echoes dropped at random."""
    echoes, rng = sounding.echoes, np.random.default_rng((FADING_SEED, round(sounding.time)))
    return replace(echoes, grid=echoes.grid * (rng.random(echoes.grid.shape, np.float32) < KEPT_IN_FADING))


def fit_temperature(logits: Array, is_spread: Array) -> float:
    """Fit the temperature that calibrates the logits. Platt's softened targets keep the scores away from 0 and 1."""
    positives, negatives = is_spread.sum(), (~is_spread).sum()
    target = np.where(is_spread, (positives + 1) / (positives + 2), 1 / (negatives + 2))

    def cross_entropy(temperature: float) -> float:
        return -np.mean(target * log_expit(logits / temperature) + (1 - target) * log_expit(-logits / temperature))

    return round(float(minimize_scalar(cross_entropy, bounds=(0.3, 10)).x), 3)


def calibration(scaled_logits: Array, is_spread: Array) -> dict[str, float]:
    """Return the Brier score and the expected calibration error."""
    scores = expit(scaled_logits)
    gaps = np.bincount(np.minimum(scores * 10, 9).astype(int), weights=scores - is_spread)
    return {
        "brier": round(float(np.mean((scores - is_spread) ** 2)), 4),
        "expected_calibration_error": round(float(np.abs(gaps).sum() / scores.size), 4),
    }


def real_scores(
    soundings: Sequence[RealSounding], plain: dict[str, Answer], after_fading: dict[str, Answer]
) -> dict[str, Any]:
    """Score the answers, which are by name. An "unsure" on a sounding labelled spread-F or normal counts as wrong."""
    pairs = [(s, plain[s.name].verdict) for s in soundings if not s.is_auroral]
    clear = [(s, verdict) for s, verdict in pairs if s.label in CLEAR_LABELS]
    chillan = [(s, verdict) for s, verdict in pairs if s.name.startswith(CHILLAN)]
    daytime = [verdict for s, verdict in chillan if DAYTIME_HOURS[0] <= s.local_time % DAY_S / 3600 < DAYTIME_HOURS[1]]
    near_empty = [verdict for s, verdict in chillan if np.count_nonzero(s.echoes.grid[F_REGION]) < NEAR_EMPTY_PIXELS]
    fading = [(s.label, after_fading[s.name].verdict) for s in soundings if s.name in after_fading]
    spread = [s for s, verdict in chillan if verdict == "spread-f"]
    neighbours = [(plain[a.name], plain[b.name]) for a, b in pairwise(spread) if b.time - a.time <= HOLD_S]
    tromso = [(s, plain[s.name].verdict) for s in soundings if s.is_auroral]
    return {
        "listed_labels_right": _share([s.label == verdict for s, verdict in clear if s.listed]),
        "listed_labels_missed": {s.name: verdict for s, verdict in clear if s.listed and s.label != verdict},
        "own_labels_right": _share([s.label == verdict for s, verdict in clear if not s.listed]),
        "own_labels_to_verdicts": _confusion((s.label, verdict) for s, verdict in pairs if s.label and not s.listed),
        "chillan_daytime_spread_f": _share([verdict == "spread-f" for verdict in daytime]),
        "chillan_near_empty_unsure": _share([verdict == "unsure" for verdict in near_empty]),
        "chillan_faded_labels_to_verdicts": _confusion(fading),
        "chillan_type_changes": _share([a.spread_type != b.spread_type for a, b in neighbours]),
        "tromso_listed_labels": _auroral_scores([(s.label, verdict) for s, verdict in tromso if s.listed]),
        "tromso_own_labels": _auroral_scores([(s.label, verdict) for s, verdict in tromso if not s.listed]),
    }


def _auroral_scores(pairs: Sequence[tuple[str | None, str]]) -> dict[str, Any]:
    return {
        "clear_right": _share([label == verdict for label, verdict in pairs if label in CLEAR_LABELS]),
        "no_f_trace_spread_f": _share([verdict == "spread-f" for label, verdict in pairs if label in NO_F_LABELS]),
        "labels_to_verdicts": _confusion(pairs),
    }


def simulated_scores(network: SpreadFNet, examples: Sequence[IonogramExample]) -> dict[str, Any]:
    """Score the network on the simulated examples that have a clear answer."""
    clear = [example for example in examples if example.label]
    inputs = [example.arrays()[0] for example in clear]
    verdicts = list(map(verdict_from, inputs, _outputs(network, inputs)))
    pairs = [(e.label, verdict.name) for e, verdict in zip(clear, verdicts, strict=True)]
    refused = [(e.targets.is_ionogram, v.reason == NOT_AN_IONOGRAM) for e, v in zip(clear, verdicts, strict=True)]
    return {
        "verdict_right": _share([label == verdict for label, verdict in pairs]),
        "labels_to_verdicts": _confusion(pairs),
        "other_plots_refused": _share([is_refused for is_ionogram, is_refused in refused if not is_ionogram]),
        "ionograms_refused": _share([is_refused for is_ionogram, is_refused in refused if is_ionogram]),
    }


def _share(hits: Sequence[bool]) -> dict[str, Any]:
    if not hits:
        return {"count": 0, "of": 0}
    low, high = wilson(sum(hits), len(hits))
    return {"count": sum(hits), "of": len(hits), "interval_95": [round(float(low), 3), round(float(high), 3)]}


def _confusion(pairs: Iterable[tuple[str | None, str]]) -> dict[str, int]:
    return {f"{label} -> {verdict}": count for (label, verdict), count in sorted(Counter(pairs).items())}
