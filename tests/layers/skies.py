"""Runs whose layers and heating are known exactly, over the simulator's background, noise and faults."""

from dataclasses import replace

import numpy as np

from echowatch.simulate.insects.radar import HPAR, Recording
from tests.insects import nights
from tests.pmse.runs import LATE_EVENING, run_of, sky

ALTITUDE_KM = np.linspace(75, 95, 56)
GATE_M = 1000 * np.diff(ALTITUDE_KM)[0]
ON_S, OFF_S = 48, 168
FIRST_ON = LATE_EVENING + 600
CLOUD_RADAR = replace(HPAR, heights_m=tuple(115.0 + 30 * row for row in range(90)), presence=True, area_km2=None)


def layer(centre_km, log_peak=11.8, width_km=1.0):
    """Return altitude by record. The width is at half of the peak."""
    return 10.0**log_peak * np.exp2(-(((ALTITUDE_KM[:, None] - centre_km) / (width_km / 2)) ** 2))


def run_with(echo, record_s=60, seed=1, scatter=0.1, **changes):
    quiet = sky(records=echo.shape[1], record_s=record_s, seed=seed)
    echo = echo * 10 ** np.random.default_rng(seed).normal(0, scatter, echo.shape)
    return run_of(quiet._replace(log_density=np.log10(10.0**quiet.log_density + echo)), record_s, **changes)


def heated_run(
    ratio, record_s=4.8, minutes=90, first_on=FIRST_ON, overshoot=0.0, log_peak=11.5, seed=1, on_s=ON_S, off_s=OFF_S
):
    """A layer that moves and changes. Each record is the mean over its time, so some hold both states."""
    fine = LATE_EVENING + record_s * (np.arange(round(60 * minutes / record_s))[:, None] + np.arange(0.01, 1, 0.02))
    phase = np.where(fine < first_on, np.inf, (fine - first_on) % (on_s + off_s))
    response = np.where(phase < on_s, ratio, 1 + overshoot * np.exp(-np.abs(phase - on_s) / 20)).mean(axis=1)
    age = fine.mean(axis=1) - LATE_EVENING
    natural = layer(85 + 0.5 * np.sin(age / 400), log_peak + 0.3 * np.sin(age / 700), width_km=1.3)
    return run_with(natural * response, record_s, seed)


def cloud_radar_night(presence, rain=None):
    start = nights.EVENING + 30.0 * np.arange(len(presence))
    return Recording(CLOUD_RADAR, start, 30.0, presence, np.zeros(len(start), bool) if rain is None else rain, [])
