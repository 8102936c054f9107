"""An electron-density profile, and the virtual heights at which it reflects radio waves."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from echowatch.ingest.reading import Floats

E_PEAK_KM, E_HALF_THICKNESS_KM = 112.0, 18.0


@dataclass(frozen=True)
class Ionosphere:
    """Parabolic E, F1 and F2 layers, rippled by a travelling disturbance. MHz and km."""

    fo_f2: float
    hm_f2: float
    ym_f2: float
    fo_e: float
    fo_f1: float
    gyrofrequency: float
    ripple: float
    ripple_phase: float
    measured: tuple[Floats, Floats] | None = None
    """The frequencies and virtual heights of a real F trace, which then stands in for that of the layers."""

    def plasma_frequency(self, heights: Floats) -> Floats:
        """Return the plasma frequency at these true heights."""
        layers = (
            (self.fo_e, E_PEAK_KM, E_HALF_THICKNESS_KM),
            (self.fo_f1, self.hm_f2 - 0.75 * self.ym_f2, self.hm_f2 - 0.75 * self.ym_f2 - 130),
            (self.fo_f2, self.hm_f2, self.ym_f2),
        )
        squared = np.max([fo**2 * (1 - ((heights - peak) / half) ** 2) for fo, peak, half in layers], axis=0)
        valley = np.where(heights > E_PEAK_KM, (0.93 * self.fo_e) ** 2, 0)
        wave = 1 + self.ripple * np.sin(heights / 14 + self.ripple_phase) * (self.hm_f2 - heights) / self.ym_f2
        return np.sqrt(np.maximum(squared * wave, valley))

    def virtual_height(self, frequencies: Floats, extraordinary: bool = False) -> Floats:
        """Return the virtual height of each frequency's echo. It is infinite where the wave passes through."""
        if extraordinary:
            # The X wave reflects where the O wave of this lower frequency would, a little more delayed.
            equivalent = np.sqrt(np.maximum(frequencies * (frequencies - self.gyrofrequency), 0))
            delay = 6 * self.gyrofrequency / np.maximum(equivalent, 0.3)
            return np.where(equivalent > 0.5, self.virtual_height(equivalent) + delay, np.inf)
        return np.interp(frequencies, *self._trace, right=np.inf)

    @cached_property
    def _trace(self) -> tuple[Floats, Floats]:
        """Integrate the group index upwards. It is exact for a density that is linear within each slab."""
        if self.measured:
            return self.measured
        heights = np.linspace(90, self.hm_f2, 140)
        frequencies = self.fo_f2 * np.sin(np.linspace(0.03, 1.53, 150))
        headroom = 1 - (self.plasma_frequency(heights) / frequencies[:, None]) ** 2
        reached = np.logical_and.accumulate(headroom > 0, axis=1)[:, :-1]
        below, above = np.maximum(headroom[:, :-1], 1e-9), headroom[:, 1:]
        crossed = below / np.maximum(below - np.minimum(above, 0), 1e-9)
        delay = 2 * crossed / (np.sqrt(below) + np.sqrt(np.maximum(above, 0)))
        return frequencies, heights[0] + (delay * reached).sum(axis=1) * (heights[1] - heights[0])


def random_ionosphere(rng: Generator, day: bool, fo_f2: float) -> Ionosphere:
    """Draw an ionosphere with this F2 critical frequency."""
    ym_f2 = rng.uniform(55, 120) if day else rng.uniform(35, 125)
    base = rng.uniform(165, 230) if day else 185 + rng.gamma(2, 35)
    fo_e = min(rng.uniform(1.5, 3.7), 0.6 * fo_f2) if day else rng.uniform(0.3, 0.9)
    has_f1 = day and rng.random() < 0.55
    return Ionosphere(
        fo_f2=fo_f2,
        hm_f2=base + ym_f2,
        ym_f2=ym_f2,
        fo_e=fo_e,
        fo_f1=min(1.4 * fo_e, 0.88 * fo_f2) if has_f1 else 0.0,
        gyrofrequency=rng.uniform(0.55, 1.5),
        ripple=rng.uniform(0, 0.09) * (rng.random() < 0.4),
        ripple_phase=rng.uniform(0, 2 * np.pi),
    )


def with_measured_trace(rng: Generator, ionosphere: Ionosphere, frequencies: Floats, heights: Floats) -> Ionosphere:
    """Give an ionosphere the shape of a real F trace, stretched to its critical frequency and moved a little."""
    heights = heights * rng.uniform(0.92, 1.2)
    trace = (frequencies * ionosphere.fo_f2 / frequencies[-1], heights)
    return replace(ionosphere, fo_e=0.3, fo_f1=0.0, hm_f2=heights.min() + ionosphere.ym_f2, measured=trace)
