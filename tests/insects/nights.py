"""Plain nights made without the simulator, so that the model is tried on something other than its own teacher."""

from datetime import UTC, datetime

import numpy as np

from echowatch.simulate.insects.radar import HPAR, Recording

# 18:30 at Dongying, half an hour before sunset, moved onto the paper's 66 s steps.
EVENING = datetime(2021, 8, 15, 10, 30, tzinfo=UTC).timestamp() // 66 * 66
Z = HPAR.heights


def hours(length=12):
    return (np.arange(round(length * 3600 / 66)) * 66 / 3600)[:, None]


def layer(t, first, last, height, depth=80, peak=8, drift=0):
    return peak * np.exp2(-(((Z - height - drift * (t - first)) / (depth / 2)) ** 2)) * ((t >= first) & (t < last))


def take_off(t, first, last=None):
    last = last or first + 0.8
    return 8 * np.exp(-Z / 900) * (np.minimum(2500 * (t - first), 900) > Z) * np.where(t < last, 1, 0.1)


def landing(t, first):
    return 5 * np.exp(-Z / 1200) * (np.minimum(900, 900 * (first + 0.9 - t) / 0.9) > Z) * np.minimum(t / 4, 1)


def night(expected, seed=0):
    values = np.random.default_rng(seed).poisson(expected + 0.6 * np.exp(-Z / 700)).astype(np.float32)
    return Recording(HPAR, EVENING + 66.0 * np.arange(len(values)), 66.0, values, np.zeros(len(values), bool), [])


def hours_of(found):
    return [(datetime.fromisoformat(found[edge]).timestamp() - EVENING) / 3600 for edge in ("start", "end")]
