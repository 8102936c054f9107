"""The expected number of insects in each cell, and the exact outline of every layer, take-off and landing.

Arrays with two axes are row by scan. Times are minutes from the first scan, and heights metres above ground.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from echowatch.ingest.insects.scans import Instrument
from echowatch.ingest.reading import Floats
from echowatch.simulate.noise import smooth_noise


class Truth(NamedTuple):
    """The exact outline of one layer, take-off or landing."""

    kind: str
    bottom_m: Floats
    top_m: Floats
    """For each scan; NaN where the instance is not."""


class SimulatedEvent(NamedTuple):
    """An event's outline, and the insects that it adds to each cell."""

    truth: Truth
    expected: Floats
    depletion: Floats | float = 0.0
    """The share of the background that has left to join it."""


@dataclass(frozen=True)
class Migration:
    """Draws the background and the events of one stretch of migration."""

    rng: Generator
    minutes: Floats
    heights: Floats
    """The heights of the rows, as a column vector."""
    from_sunrise: Floats
    from_sunset: Floats
    instrument: Instrument
    wide: bool
    """Whether ranges are a fifth wider at each end than those that the network trains on."""
    slow: bool
    """Whether take-off is a slow ascent, as of small insects."""

    def log_uniform(self, low: float, high: float) -> float:
        """Draw a number between the limits, uniformly in its logarithm."""
        stretch = 1.2 if self.wide else 1.0
        return float(np.exp(self.rng.uniform(np.log(low / stretch), np.log(high * stretch))))

    def drift(self, size: float, period: float) -> Floats:
        """Draw a smooth variation in time, of about this size and period."""
        return size * smooth_noise(self.rng, self.minutes, period)

    def background(self) -> Floats:
        """Draw the background: a night population that thins with height, and a convective one by day."""
        rng, z = self.rng, self.heights
        most = 5 if self.instrument.presence else 20
        level = self.log_uniform(0.15, most) if self.instrument.is_cloud_radar else self.log_uniform(0.03, 10)
        top = self.log_uniform(500, 2600) * np.exp(self.drift(0.12, 150))
        thinning = np.exp(-z / self.log_uniform(300, 5000)) * (
            expit((top - z) / self.log_uniform(50, 300)) + self.log_uniform(1e-3, 0.05)
        )
        night = level * np.exp(self.drift(rng.uniform(0, 0.35), 160)) * thinning
        texture = self._texture(50, 220, 0.12) + self._texture(4, 500, 0.2)
        if self.instrument.is_cloud_radar:
            # Where a cloud radar sees few insects, they come in loose swarms.
            texture = (
                texture
                + self._texture(14, 110, 0.9) * np.exp(-3 * night)
                + self._texture(40, 200, 0.3) * np.exp(-3 * night)
            )
        return (night + level * self._convection()) * np.exp(texture)

    def _convection(self) -> Floats:
        rng, z = self.rng, self.heights
        is_day = np.where(
            np.abs(self.from_sunrise) < np.abs(self.from_sunset), self.from_sunrise > 0, self.from_sunset < 0
        )
        grown = ((self.from_sunrise % 1440 - rng.uniform(60, 200)) / rng.uniform(150, 330)).clip(0, 1)
        vigour = is_day * np.minimum(grown, (-self.from_sunset % 1440 / rng.uniform(150, 300)).clip(0, 1))
        plumes = self.drift(rng.uniform(0.02, 0.14), rng.uniform(2, 9)) + self.drift(0.07, 40)
        top = self.log_uniform(900, 2200) * (0.35 + 0.65 * vigour) * (1 + plumes * vigour)
        return (
            self.log_uniform(1, 14)
            * vigour**1.5
            * expit((top - z) / self.log_uniform(25, 120))
            * np.exp(1.5 * plumes - z / 2500)
        )

    def _texture(self, minutes: float, metres: float, most: float) -> Floats:
        shape = (int(np.ptp(self.heights) / metres) + 3, int(self.minutes[-1] / minutes) + 3)
        coarse = self.rng.standard_normal(shape, np.float32) * self.rng.uniform(0, most)
        return cv2.resize(coarse, (len(self.minutes), len(self.heights)), interpolation=cv2.INTER_CUBIC)

    def take_off(self, start: float, background: Floats) -> SimulatedEvent:
        """Draw a take-off: a front that climbs to a ceiling, densest low down. Some insects stay aloft after it."""
        rng, age, ceiling = self.rng, self.minutes - start, self.log_uniform(450, 1300)
        climb = min(ceiling / (60 * self.log_uniform(0.2, 1.5)), 55)
        duration = max(self.log_uniform(22, 85), climb + 12)
        front = ceiling * (age / climb).clip(0, 1)
        staying = rng.uniform(0, 0.5) * np.exp(-age.clip(0) / self.log_uniform(60, 500))
        burst = expit((age - 2) / 1.2) * (staying + (1 - staying) * expit((duration - age) / (0.07 * duration)))
        during = (age > 0) & (age < duration) & (front > self.heights[0])
        return self._from_the_ground("insect-take-off", burst, front, during, background)

    def ascent(self, start: float, background: Floats) -> SimulatedEvent:
        """Draw a slow take-off: the lowest air fills, and its top then climbs for an hour or two. Most stay aloft."""
        rng, age = self.rng, self.minutes - start - self.rng.uniform(0, 25)
        first, duration, speed = rng.uniform(250, 700), self.log_uniform(55, 110), 60 * self.log_uniform(0.09, 0.2)
        progress = (age / duration).clip(0, 1)
        later = rng.uniform(0, 2) * (age - duration).clip(0, 240)
        front = first + speed * duration * (1 - (1 - progress) ** rng.uniform(1, 1.6)) + later
        leaving = np.exp(-(age - duration).clip(0) / self.log_uniform(150, 1500))
        strength = rng.uniform(1, 3) * expit((age - 6) / self.log_uniform(2, 7)) * leaving
        return self._from_the_ground("insect-take-off", strength, front, (age > 0) & (age < duration), background)

    def landing(self, start: float, background: Floats) -> SimulatedEvent:
        """Draw a landing: a population disappears, either from the top down or by fading at all heights."""
        duration, ceiling = self.log_uniform(28, 85), self.log_uniform(450, 1300)
        progress = ((self.minutes - start) / duration).clip(0, 1)
        built = np.exp(np.minimum(self.minutes - start, 0) / self.log_uniform(250, 3000))
        if self.rng.random() < 0.6:
            top, left = ceiling * (1 - progress), 1 - progress**4
        else:
            top, left = ceiling * (1 - 0.15 * progress), (1 - progress) ** 1.3
        during = (progress > 0) & (progress < 1) & (top > self.heights[0])
        return self._from_the_ground("insect-landing", built * left, top, during, background)

    def _from_the_ground(
        self, kind: str, strength: Floats, top: Floats, during: NDArray[np.bool_], background: Floats
    ) -> SimulatedEvent:
        usual = float(background[len(background) // 12, during].mean()) if during.any() else 0.0
        level = max(usual * self.log_uniform(3, 25), self.log_uniform(1.2, 5))
        shape = expit((top - self.heights) / self.log_uniform(15, 60)) * np.exp(
            -self.heights / self.log_uniform(500, 2500)
        )
        truth = Truth(kind, np.where(during, 0, np.nan), np.where(during, top, np.nan))
        return SimulatedEvent(truth, level * strength * shape)

    def layers(self, start: float, background: Floats, beside: Truth | None) -> list[SimulatedEvent]:
        """Draw one layer, or a stack of two or three. A layer `beside` another touches it or approaches it."""
        rng, z = self.rng, self.heights
        thinnest, peaks = (55, (0.15, 4)) if self.instrument.is_cloud_radar else (32, (0.2, 12))
        life, depth = self.log_uniform(35, 650), self.log_uniform(thinnest, 320)
        centre = np.maximum(self._path(start, life, depth, beside), z[0] + depth + 30)
        depths = depth * np.exp(self.drift(rng.uniform(0, 0.22), 50))
        rows = np.searchsorted(z[:, 0], centre).clip(0, len(z) - 1)
        usual = float(np.average(background[rows, np.arange(len(rows))], weights=self._envelope(start, life) + 1e-9))
        peak = max(usual * self.log_uniform(0.6, 14), self.log_uniform(*peaks))
        stack = [self._layer(centre, depths, peak, self._envelope(start, life))]
        while len(stack) < 3 and rng.random() < 0.25:
            centre = centre + depths * rng.uniform(1.2, 1.9) + 12
            alive = self._envelope(start + rng.normal(0, 0.1 * life), life * rng.uniform(0.8, 1.2))
            stack.append(self._layer(centre, depths, peak * self.log_uniform(0.6, 1.6), alive))
        return stack

    def _envelope(self, start: float, life: float) -> Floats:
        rise, fall = (self.log_uniform(1, 0.04 * life + 1) for _ in range(2))
        return expit((self.minutes - start) / rise) * expit((start + life - self.minutes) / fall)

    def _layer(self, centre: Floats, depths: Floats, peak: float, alive: Floats) -> SimulatedEvent:
        """Shape one layer. Either of its edges may be the sharp one."""
        rng, z = self.rng, self.heights
        below = rng.uniform(0.3, 0.7)
        crest = centre + (below - 0.5) * depths
        offset = np.where(z < crest, (crest - z) / below, (z - crest) / (1 - below)) / depths
        strength = peak * alive * np.exp(self.drift(rng.uniform(0, 0.4), 45) + self.drift(rng.uniform(0, 0.15), 5))
        expected = strength * np.exp2(-(offset.clip(0, 6) ** self.log_uniform(1.7, 4)))
        depletion = np.where(z < crest, *rng.uniform(0, 0.95, 2) * (rng.random(2) < 0.5))
        depletion *= alive * offset.clip(0, 1) * np.exp(-((offset / rng.uniform(2.2, 5)) ** 4))
        edges = (np.where(alive > 0.06, centre + side * depths / 2, np.nan) for side in (-1, 1))
        return SimulatedEvent(Truth("insect-layer", *edges), expected, depletion)

    def _path(self, start: float, life: float, depth: float, beside: Truth | None) -> Floats:
        rng, age = self.rng, self.minutes - np.clip(start + life / 2, 0, self.minutes[-1])
        if beside is not None and (known := np.isfinite(beside.top_m)).any():
            low, high = (np.interp(self.minutes, self.minutes[known], edge[known]) for edge in beside[1:])
            apart = (high - low + depth) / 2 * rng.uniform(1.25, 2.2) + age * rng.uniform(-0.5, 0.3)
            return (low + high) / 2 + rng.choice([-1, 1]) * apart + self.drift(8, 30)
        highest = min(float(self.heights[-1, 0]), rng.choice([1100, 1500, 1900, 2900]))
        height = rng.uniform(200, 500) if rng.random() < 0.25 else rng.uniform(250, highest)
        speed = rng.normal(0, self.log_uniform(15, 110)) * (2.5 if life < 70 else 1) / 60
        waves = self.log_uniform(4, 35) * np.sin(
            2 * np.pi * self.minutes / self.log_uniform(15, 120) + rng.uniform(0, 6)
        )
        liveliness = rng.choice([0, 0.5, 1, 1, 1, 1])
        return height + liveliness * (speed * 200 * np.tanh(age / 200) + waves * rng.random() + self.drift(25, 70))
