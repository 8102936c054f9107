"""Logistic regression. SciPy's optimiser would add 40 MB to the daemon for these few lines."""

import numpy as np

from echowatch.ingest.reading import Floats

MOST_STEPS, SMALLEST_STEP = 100, 1e-6


def chance(log_odds: Floats) -> Floats:
    """Convert log-odds to probabilities."""
    return (1 + np.tanh(log_odds / 2)) / 2


def log_losses(log_odds: Floats, outcomes: Floats) -> Floats:
    """Return how badly each forecast did."""
    return np.logaddexp(0, log_odds) - outcomes * log_odds


def fit(rows: Floats, offset: Floats, outcomes: Floats, start: Floats, penalty: float) -> Floats:
    """Return the weights, by Newton's method. The penalty draws them towards `start`."""

    def loss(weights: Floats) -> float:
        return log_losses(offset + rows @ weights, outcomes).sum() + penalty * np.sum((weights - start) ** 2) / 2

    weights = start
    for _ in range(MOST_STEPS):
        expected, before = chance(offset + rows @ weights), loss(weights)
        slope = rows.T @ (expected - outcomes) + penalty * (weights - start)
        step = np.linalg.solve((rows.T * expected * (1 - expected)) @ rows + penalty * np.eye(len(start)), slope)
        while abs(step).max() > SMALLEST_STEP and loss(weights - step) > before:
            step /= 2
        if abs(step).max() <= SMALLEST_STEP:
            break
        weights = weights - step
    return weights
