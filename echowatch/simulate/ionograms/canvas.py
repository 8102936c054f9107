"""Painting bands of echoes on a sounder's frequencies and heights, and remembering what each cell holds."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from echowatch.core.echo_classes import EchoClass
from echowatch.ingest.reading import Floats
from echowatch.simulate.ionograms.sounder import Sounder

SILENCE_DB = -60.0
# How far an echo has fallen at half a pulse from its band.
PULSE_EDGE_DB = 14.0


class Band(NamedTuple):
    """Echoes that fill the heights from `low` to `high` at each frequency, weakening upwards by `fade_db`."""

    low: Floats
    high: Floats
    strength_db: Floats
    kind: EchoClass
    extraordinary: bool = False
    scattered: bool = False
    fade_db: float = 0.0

    def hop(self, count: int, loss_db: float) -> "Band":
        """Return the echo that has been to the ground and back until it made `count` hops."""
        weaker = self.strength_db - loss_db * (count - 1)
        return self._replace(low=self.low * count, high=self.high * count, strength_db=weaker, kind=EchoClass.MULTIPLE)

    def weakened(self, loss_db: float | Floats) -> "Band":
        """Return the band with less power."""
        return self._replace(strength_db=self.strength_db - loss_db)


class Canvas:
    """The strongest echo in each cell, by height and frequency, and where it came from."""

    def __init__(self, rng: Generator, sounder: Sounder) -> None:
        self._rng, self._sounder = rng, sounder
        shape = (sounder.heights.size, sounder.frequencies.size)
        self.signal_db = np.full(shape, SILENCE_DB, np.float32)
        self.classes = np.zeros(shape, np.uint8)
        self.extraordinary, self.scattered = np.zeros(shape, bool), np.zeros(shape, bool)
        self._fading_db, self._fading_rows = rng.uniform(1, 4), int(rng.integers(1, 4))

    def paint(self, band: Band) -> None:
        """Add a band. Its fading is deep if it is scattered, and slight if it is mirror-like."""
        heights, half_pulse = self._sounder.heights, self._sounder.pulse_km / 2
        columns = np.flatnonzero((band.strength_db > 0) & (band.low < heights[-1]))
        reach = half_pulse * np.sqrt(band.strength_db[columns] / PULSE_EDGE_DB)
        first = np.searchsorted(heights, band.low[columns] - reach)
        counts = np.maximum(np.searchsorted(heights, band.high[columns] + reach) - first, 0)
        if not (size := counts.sum()):
            return
        rows, columns = np.arange(size) + (first + counts - counts.cumsum()).repeat(counts), columns.repeat(counts)
        above, depth = heights[rows] - band.low[columns], (band.high[columns] - band.low[columns]).clip(1)
        outside = np.maximum(np.maximum(-above, above - depth), 0) / half_pulse
        level = band.strength_db[columns] - band.fade_db * (above / depth).clip(0, 1) - PULSE_EDGE_DB * outside**2
        fading = self._rng.standard_normal(size // self._fading_rows + 1).repeat(self._fading_rows)[:size]
        level += fading * (5.0 if band.scattered else self._fading_db)
        cells = rows * self.signal_db.shape[1] + columns
        stronger = level > self.signal_db.take(cells)
        cells = cells[stronger]
        self.signal_db.put(cells, level[stronger])
        self.classes.put(cells, int(band.kind))
        self.extraordinary.put(cells, band.extraordinary)
        self.scattered.put(cells, band.scattered)


def smooth_noise(rng: Generator, count: int | np.integer, size: float, steps: int | np.integer) -> Floats:
    """Return `count` random values that change over about `steps` steps."""
    knots = rng.normal(0, size, count // steps + 2)
    return np.interp(np.arange(count) / steps, np.arange(knots.size), knots)
