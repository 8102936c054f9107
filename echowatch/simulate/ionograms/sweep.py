"""One simulated sounding: traces, multiples, spread, sporadic E and interference, as signal to noise."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from echowatch.ingest.ionograms.sweep import DYNAMIC_RANGE_DB, ECHO_THRESHOLD_DB
from echowatch.ingest.reading import Floats
from echowatch.simulate.ionograms.ionosphere import Ionosphere, random_ionosphere
from echowatch.simulate.ionograms.sounder import Sounder

Decibels = NDArray[np.float32]
SILENCE_DB = -60.0
F_REGION_KM = 160.0


@dataclass(frozen=True)
class Sweep:
    """One simulated sounding. Arrays are height by frequency, lowest height first."""

    sounder: Sounder
    ionosphere: Ionosphere
    snr_db: Decibels
    lit: NDArray[np.bool_]
    extraordinary: NDArray[np.bool_]
    scattered: NDArray[np.bool_]
    """Where the strongest echo comes from irregularities, and so from any direction."""
    f_echoes: NDArray[np.bool_]
    """The lit cells that are first-hop echoes from the F region."""


class _Band(NamedTuple):
    """Echoes that fill the heights from `low` to `high` at each frequency, weakening upwards."""

    low: Floats
    high: Floats
    strength_db: Floats
    fade_db: float = 0.0

    def hop(self, count: int, loss_db: float) -> "_Band":
        return _Band(self.low * count, self.high * count, self.strength_db - loss_db * (count - 1), self.fade_db)


def simulate_sweep(
    rng: Generator, sounder: Sounder, spread: str | None, day: bool = False, f_layer: bool = True
) -> Sweep:
    """Simulate one sounding. `spread` is None, "frequency", "range", "mixed" or "strong"."""
    ionosphere = random_ionosphere(rng, day, float(np.exp(rng.uniform(*np.log(sounder.fo_f2_range)))))
    builder = _SweepBuilder(rng, sounder, ionosphere, day)
    sporadic = builder.sporadic_e(blanketing=not f_layer) if rng.random() < (0.35 if f_layer else 0.6) else []
    ordinary, extraordinary = (builder.trace(mode, 0 if f_layer else 99) for mode in (False, True))
    cloud = builder.spread(spread) if spread else []
    # Strong irregularities scatter away the power that would have made a sharp trace and its multiples.
    dimming = rng.uniform(0, 14) if spread in ("range", "mixed", "strong") else 0.0
    first = [builder.paint([band], dimming) for band in (ordinary, extraordinary)]
    scatter = builder.paint(cloud)
    multiples = [builder.paint(builder.multiples([band]), dimming) for band in (ordinary, extraordinary)]
    clutter = np.maximum(
        builder.paint(sporadic + (builder.side_traces(ordinary) if f_layer else [])),
        builder.paint([band.hop(2, builder.hop_loss_db) for band in cloud], rng.uniform(0, 12)),
    )
    first_hop = np.maximum.reduce([*first, scatter])
    signal = np.maximum.reduce([first_hop, *multiples, clutter])
    is_scattered = (signal == scatter) | (signal == clutter)
    snr_db = np.maximum(builder.speckle(signal, is_scattered), builder.interference())
    snr_db[:, builder.missing_bands()] = 0
    lit = snr_db >= np.maximum(ECHO_THRESHOLD_DB, snr_db.max(axis=0) - DYNAMIC_RANGE_DB)
    in_f_region = (sounder.heights > F_REGION_KM)[:, None] & (first_hop > 0) & (first_hop >= signal - 3)
    is_x = (signal == first[1]) | (signal == multiples[1])
    return Sweep(sounder, ionosphere, snr_db, lit, is_x, is_scattered & (signal > 0), lit & in_f_region)


class _SweepBuilder:
    """Draws the random parts of one sounding."""

    def __init__(self, rng: Generator, sounder: Sounder, ionosphere: Ionosphere, day: bool) -> None:
        self.rng, self.sounder, self.ionosphere = rng, sounder, ionosphere
        self.f = sounder.frequencies
        self.shape = (sounder.heights.size, self.f.size)
        lowest = sounder.lowest_mhz + (rng.uniform(0, 0.55) * max(ionosphere.fo_f2 - 2.5, 0) if day else 0)
        absorption = 22 * (lowest / self.f) ** 8
        self.level = sounder.signal_db - absorption + self._smooth_noise(3.0, 12) + self._smooth_noise(1.5, 1)
        self.hop_loss_db = rng.uniform(4, 20)
        self.blanketed_below = 0.0

    def trace(self, extraordinary: bool, loss_db: float) -> _Band:
        """Return the first-hop trace of one mode. A steep trace covers many heights within one frequency step."""
        half_step = np.gradient(self.f) / 2
        one, other = (self.ionosphere.virtual_height(self.f + side, extraordinary) for side in (-half_step, half_step))
        low = np.minimum(one, other)
        high = np.minimum(np.maximum(one, other), low + self.rng.uniform(30, 160))
        # A wave that lingers near its critical frequency is absorbed and defocused.
        lingering = np.clip(low - self.ionosphere.hm_f2, 0, 900) / self.rng.uniform(12, 60)
        loss = loss_db + lingering + extraordinary * (self.rng.uniform(0, 7) + 20 * (2 / self.f) ** 3)
        return _Band(low, high, np.where(self.f < self.blanketed_below, SILENCE_DB, self.level - loss))

    def spread(self, kind: str) -> list[_Band]:
        rng, ionosphere = self.rng, self.ionosphere
        strength = np.minimum(self.level, rng.uniform(8, 0.75 * self.sounder.signal_db + 3)) + self._smooth_noise(
            2.0, 1
        )
        strength = np.where(self.f < self.blanketed_below, SILENCE_DB, strength)
        bands = []
        if kind in ("frequency", "mixed"):
            bands.append(self._frequency_spread(strength))
        if kind in ("range", "mixed"):
            base = self._cloud_base(self.f * rng.uniform(0.7, 0.95))
            depth = 2.2 * self.sounder.pulse_km + np.exp(rng.uniform(np.log(22), np.log(280)))
            bands += self._cloud(base, depth, strength, ionosphere.fo_f2 * rng.uniform(0.75, 1.08))
        if kind == "strong":
            reach = ionosphere.fo_f2 * rng.uniform(1.2, 2.0)
            base = self._cloud_base(self.f / reach * rng.uniform(0.3, 0.9) * ionosphere.fo_f2)
            bands += self._cloud(base, rng.uniform(100, 520), strength, reach)
        return bands

    def _frequency_spread(self, strength: Floats) -> _Band:
        """Patches of different density each have their own cusp, and together fill a wedge."""
        ionosphere = self.ionosphere
        width = (self.rng.uniform(0.45, 1.3) + ionosphere.gyrofrequency / 2) / ionosphere.fo_f2
        width = min(max(width, self.rng.uniform(0.12, 0.25)), 0.5)
        low = ionosphere.virtual_height(self.f / (1 + 0.7 * width))
        high = ionosphere.virtual_height(self.f / (1 - 0.4 * width)) + self.sounder.pulse_km
        return _Band(low, np.minimum(high, low + self.rng.uniform(110, 330)), strength, self.rng.uniform(2, 9))

    def _cloud_base(self, frequencies: Floats) -> Floats:
        """Scatter comes from the bottom of the F layer, and shows neither the E cusp nor the F2 one."""
        ionosphere = self.ionosphere
        return ionosphere.virtual_height(np.clip(frequencies, 1.6 * ionosphere.fo_e, 0.92 * ionosphere.fo_f2))

    def _cloud(self, base: Floats, depth: float, strength: Floats, reach: float) -> list[_Band]:
        """A diffuse sheet with a sharp lower edge, sometimes with patches from plumes above or beyond it."""
        rng = self.rng
        strength = strength - 14 * (self.f / reach) ** 14
        depths = depth * np.exp(
            self._smooth_noise(0.22, 14) + rng.uniform(-0.7, 0.6) * (self.f / reach - 0.5).clip(None, 1)
        )
        bands = [_Band(base, base + depths, strength + 2, rng.uniform(6, 12) + max(strength.max() - 16, 0))]
        for _ in range(rng.poisson(0.5)):
            low = base + rng.uniform(0.3, 1.4) * depth
            patch = strength.max() - 3 - 12 * ((self.f / reach - rng.uniform(0.4, 1.2)) / rng.uniform(0.1, 0.4)) ** 4
            bands.append(_Band(low, low + rng.uniform(30, 130), patch + self._smooth_noise(2.5, 1), 6))
        return bands

    def multiples(self, bands: list[_Band]) -> list[_Band]:
        """Return the later hops. Rough ground can smear one while the first is clean, which is not spread-F."""
        hops = [band.hop(count, self.hop_loss_db) for band in bands for count in (2, 3, 4)]
        if self.rng.random() < 0.25:
            second = hops[0]
            weak = np.minimum(second.strength_db - 2, self.rng.uniform(9, 20)) + self._smooth_noise(2, 1)
            hops.append(_Band(second.low, second.high + self.rng.uniform(25, 130), weak, 9))
        return hops

    def side_traces(self, ordinary: _Band) -> list[_Band]:
        """Sharp extra traces: from a tilted layer, by way of sporadic E, or from a distant sounder."""
        rng, bands = self.rng, []
        if rng.random() < 0.2:
            offset = rng.choice([rng.uniform(25, 70), rng.uniform(100, 120), rng.uniform(150, 350)])
            weaker = ordinary.strength_db - rng.uniform(4, 14) + self._smooth_noise(4, 20)
            bands.append(_Band(ordinary.low + offset, ordinary.high + offset, weaker))
        if rng.random() < 0.06:
            oblique = self.ionosphere.virtual_height(self.f / rng.uniform(1.2, 1.7)) * 0.5 + rng.uniform(250, 400)
            bands.append(_Band(oblique, oblique, self.level - 8 - 30 * (self.f < self.ionosphere.fo_f2 * 0.8)))
        return bands

    def sporadic_e(self, blanketing: bool) -> list[_Band]:
        rng = self.rng
        fo_es = self.sounder.lowest_mhz + rng.gamma(2, 1.1)
        self.blanketed_below = 0.0 if blanketing else min(fo_es, self.ionosphere.fo_f2) * rng.uniform(0, 0.7)
        height = np.full_like(self.f, rng.uniform(95, 130))
        depth = rng.uniform(15, 70) if rng.random() < 0.35 else 0.0
        layer = _Band(height, height + depth, self.level - rng.uniform(0, 8) - 15 * (self.f / fo_es) ** 8, depth / 4)
        loss_db = rng.uniform(3, 16)
        return [layer.hop(count, loss_db) for count in range(1, 5)]

    def paint(self, bands: list[_Band], loss_db: float = 0.0) -> Decibels:
        heights = self.sounder.heights.astype(np.float32)[:, None]
        field = np.full(self.shape, SILENCE_DB, np.float32)
        for band in bands:
            columns = np.flatnonzero((band.strength_db - loss_db > 0) & (band.low < heights[-1]))
            low, high, strength = (values[columns].astype(np.float32) for values in band[:3])
            outside = np.maximum(np.maximum(low - heights, heights - high), 0) / (self.sounder.pulse_km / 2)
            risen = np.clip((heights - low) / np.maximum(high - low, 1), 0, 1)
            level = strength - loss_db - band.fade_db * risen - 14 * outside**2
            field[:, columns] = np.maximum(field[:, columns], level)
        return field

    def speckle(self, signal: Decibels, scattered: NDArray[np.bool_]) -> Decibels:
        """Add fading, which is deep for scattered echoes and slight for mirror-like ones."""
        rows = max(8, round(self.shape[0] / self.rng.uniform(1, 2.2)))
        fading = self.rng.standard_normal((rows, self.shape[1]), np.float32)
        fading = cv2.resize(fading, self.shape[::-1], interpolation=cv2.INTER_NEAREST)
        return signal + fading * np.where(scattered, np.float32(5.0), np.float32(self.rng.uniform(1, 4)))

    def interference(self) -> Decibels:
        """Receiver noise, broadcast stations on single frequencies, and whole crowded bands."""
        rng = self.rng
        crowding = rng.random() ** 3
        level = np.full_like(self.f, rng.uniform(-4, 1) + 3.5 * crowding)
        level += (rng.random(self.f.size) < 0.005 + 0.06 * crowding) * rng.uniform(2, 9, self.f.size)
        for _ in range(rng.poisson(0.15 + crowding)):
            centre, width = rng.choice(self.f), rng.uniform(0.1, 1.3)
            level += (np.abs(self.f - centre) < width) * rng.uniform(2, 7) * rng.random(self.f.size)
        noise = 2.4 * rng.standard_normal(self.shape, np.float32) + level.astype(np.float32)
        for _ in range(rng.poisson(1.0)):
            row = rng.integers(self.shape[0])
            noise[row : row + rng.integers(4, self.shape[0] // 3), rng.integers(self.shape[1])] += 12
        if rng.random() < 0.06:
            # Some receivers hear their own switching at one fixed range.
            row = rng.integers(self.shape[0])
            noise[row : row + rng.integers(1, 4), self._smooth_noise(1, 8) > rng.uniform(-1.5, 0.5)] += 16
        return noise

    def missing_bands(self) -> NDArray[np.bool_]:
        """Frequencies that the licence forbids, or that interference drowned."""
        missing = self.rng.random(self.f.size) < self.rng.choice([0, 0, 0.05, 0.2])
        for _ in range(self.rng.poisson(self.rng.choice([0.3, 4]))):
            centre = self.rng.uniform(2, 12)
            missing |= np.abs(self.f - centre) < centre * self.rng.uniform(0.008, 0.04)
        return missing

    def _smooth_noise(self, size: float, steps: int) -> Floats:
        """Random variation along frequency that changes over about `steps` steps."""
        knots = self.rng.normal(0, size, self.f.size // steps + 2)
        return np.interp(np.arange(self.f.size) / steps, np.arange(knots.size), knots)
