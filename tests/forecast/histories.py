"""Made-up histories and indices, whose causes are known."""

from datetime import UTC, datetime

import numpy as np

from echowatch.core.history import History
from echowatch.core.indices import KP_STEP_S, Indices
from echowatch.core.times import DAY_S, iso

FIRST = int(datetime(2019, 1, 1, tzinfo=UTC).timestamp())
LOCAL = np.arange(18, 30, 0.25)


def history(nights, offset_h=-5, first=FIRST, height=None, seed=0):
    """Each night may have one episode, and active nights come in runs. h'F "tells" of it or is only "noise"."""
    rng, drive = np.random.default_rng(seed), np.zeros(nights)
    for night in range(1, nights):
        drive[night] = 0.8 * drive[night - 1] + 0.6 * rng.normal()
    lift, onset = rng.normal(size=(nights, 1)), rng.uniform(20, 22, (nights, 1))
    spread = (drive[:, None] + lift > 0) & (onset <= LOCAL) & (onset + rng.uniform(2, 6, (nights, 1)) > LOCAL)
    km = {None: np.nan, "tells": 300 + 50 * lift, "noise": 300 + 50 * rng.normal(size=(nights, 1))}[height]
    times = first + DAY_S * np.arange(nights)[:, None] + 3600 * (LOCAL - offset_h)
    return History(times.ravel(), spread.ravel().astype(float), (km + rng.normal(0, 10, spread.shape)).ravel())


def indices(days, seed=0):
    rng, starts = np.random.default_rng(seed), range(FIRST, FIRST + days * DAY_S, KP_STEP_S)
    return Indices(
        kp={start: float(rng.integers(0, 7)) for start in starts},
        f107={start: rng.uniform(70, 200) for start in starts[::8]},
    )


def as_csv(record):
    return "time,spread_f\n" + "".join(f"{iso(time)},{spread:.0f}\n" for time, spread in zip(*record[:2], strict=True))
