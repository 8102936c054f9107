"""Simulated ionosondes: their frequencies, heights, resolution and sensitivity."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from echowatch.ingest.ionograms.pictures import ips42
from echowatch.ingest.ionograms.sounding import Axis
from echowatch.ingest.ionograms.sweep import DYNAMIC_RANGE_DB
from echowatch.ingest.reading import Floats


@dataclass(frozen=True)
class Sounder:
    """An ionosonde's frequencies, heights and sensitivity."""

    frequencies: Floats
    heights: Floats
    pulse_km: float
    """The thickness of a clean trace of ordinary strength."""
    signal_db: float
    lowest_mhz: float
    """Below this the antenna radiates too little."""
    fo_f2_range: tuple[float, float]
    """The critical frequencies for which an operator would choose this sweep."""
    dynamic_range_db: float = DYNAMIC_RANGE_DB
    """Echoes this far below the strongest at their frequency are not kept."""

    def axes(self) -> tuple[Axis, Axis]:
        """Return the axes of height and frequency whose cells are centred on its steps."""
        return _axis(self.heights), _axis(self.frequencies)


def _axis(values: Floats) -> Axis:
    first, last = values[1] - values[0], values[-1] - values[-2]
    return Axis(float(values[0] - first / 2), float(values[-1] + last / 2), logarithmic=bool(last > 1.01 * first))


def random_digisonde(rng: Generator) -> Sounder:
    """Draw the settings of a Digisonde."""
    start, stop = rng.choice([0.5, 1, 1, 1.5, 2]), rng.choice([8, 10, 12, 12, 15, 16, 18, 20, 20])
    step = rng.choice([0.05, 0.075, 0.1]) if stop > 12 else rng.choice([0.025, 0.05, 0.1])
    top = rng.choice([650, 700, 800, 900, 1280, 1280, 1320])
    heights = np.arange(rng.choice([60, 80, 90]), top, 5.0 if top > 800 else rng.choice([2.5, 5.0]))
    lowest = max(start, rng.uniform(1.0, 2.4))
    fo_f2_range = (lowest + 1, min(0.92 * stop, 14))
    return Sounder(np.arange(start, stop, step), heights, rng.uniform(7, 27), rng.uniform(17, 38), lowest, fo_f2_range)


def random_ips42(rng: Generator) -> Sounder:
    """Draw the settings of an IPS-42."""
    frequencies = 2 ** (np.arange(ips42.WIDTH) / 128)
    heights = np.arange(ips42.HEIGHT) * ips42.HEIGHT_KM.high / ips42.HEIGHT
    return Sounder(frequencies, heights, rng.uniform(5, 11), rng.uniform(11, 25), rng.uniform(1.5, 1.8), (2.1, 8))


def random_auroral_sounder(rng: Generator) -> Sounder:
    """Draw the settings of a Digisonde at high latitude, where critical frequencies are low for its sweep."""
    frequencies = np.arange(rng.choice([0.5, 1, 1]), rng.choice([8, 12, 16, 16]), 0.05)
    heights = np.arange(80, rng.choice([640, 640, 720, 900]), 5.0)
    return Sounder(frequencies, heights, rng.uniform(12, 28), rng.uniform(18, 44), rng.uniform(0.8, 1.6), (1.6, 6.5))


def random_research_sounder(rng: Generator) -> Sounder:
    """Draw the settings of a VIPIR, a CADI or the like: often very sensitive, and with a logarithmic sweep."""
    start, stop = rng.choice([rng.uniform(0.3, 1), rng.uniform(1, 2), rng.uniform(1, 2)]), rng.uniform(7, 26)
    spacing = np.geomspace if rng.random() < 0.6 else np.linspace
    frequencies = spacing(start, stop, int(rng.integers(90, 420)))
    top = rng.choice([rng.uniform(480, 1050), rng.uniform(480, 1050), rng.uniform(1200, 1550)])
    heights = np.linspace(rng.choice([0, 0, 50, 90]), top, int(rng.integers(160, 400)))
    lowest = max(start, rng.uniform(1, 2))
    # Figures are sometimes cut off below the critical frequency.
    if rng.random() < 0.06:
        frequencies, fo_f2_range = spacing(start, 4.5, 200), (3.5, 7.0)
    else:
        fo_f2_range = (lowest + 0.8, min(rng.choice([0.35, 0.6, 0.9]) * stop + 1, 15))
    pulse_km = rng.uniform(4, 18)
    return Sounder(frequencies, heights, pulse_km, rng.uniform(18, 58), lowest, fo_f2_range, rng.uniform(22, 50))


def random_sensitive_sounder(rng: Generator) -> Sounder:
    """Draw the settings of a VIPIR that hears many hops, and every weak echo beside its traces."""
    frequencies = np.geomspace(rng.uniform(0.5, 1.6), rng.uniform(12, 26), int(rng.integers(260, 400)))
    heights = np.linspace(0, rng.uniform(900, 1550), int(rng.integers(260, 400)))
    pulse_km, signal_db, dynamic_range_db = rng.uniform(8, 26), rng.uniform(32, 60), rng.uniform(25, 50)
    return Sounder(frequencies, heights, pulse_km, signal_db, rng.uniform(1.1, 1.8), (2.2, 8), dynamic_range_db)
