"""One simulated sounding: traces, multiples, spread, the E region and interference, as signal to noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from echowatch.core.echo_classes import EchoClass
from echowatch.ingest.ionograms.sweep import ECHO_THRESHOLD_DB
from echowatch.ingest.reading import Floats
from echowatch.simulate.ionograms.canvas import SILENCE_DB, Band, Canvas, smooth_noise
from echowatch.simulate.ionograms.interference import interference, missing_bands
from echowatch.simulate.ionograms.ionosphere import Ionosphere, random_ionosphere, with_measured_trace
from echowatch.simulate.ionograms.sounder import Sounder

F, E, MULTIPLE = EchoClass.F_REGION, EchoClass.E_REGION, EchoClass.MULTIPLE
HOPS = range(2, 9)


@dataclass(frozen=True)
class Conditions:
    """What makes a sounding harder to read. The defaults are those of a good site at middle latitude."""

    auroral_e: bool = False
    absorption_db: float = 0.0
    """The loss at 3 MHz. It is greater at lower frequencies."""
    spread_e: bool = False
    """Whether the regular E layer is diffuse, up to its cusp."""
    thick_cusp: bool = False
    """Whether a normal trace's cusp is widened, but by too little to count as spread."""
    forked_cusp: bool = False
    narrow_spread: bool = False
    """Whether frequency spread is only just wide enough to count."""
    diffuse_multiples: bool = False
    harsh_interference: bool = False
    measured_trace: tuple[Floats, Floats] | None = None
    """The frequencies and heights of a real F trace, whose shape is used."""


@dataclass(frozen=True)
class Sweep:
    """One simulated sounding. Arrays are height by frequency, lowest height first."""

    sounder: Sounder
    ionosphere: Ionosphere
    snr_db: NDArray[np.float32]
    lit: NDArray[np.bool_]
    extraordinary: NDArray[np.bool_]
    scattered: NDArray[np.bool_]
    """Where the strongest echo comes from irregularities, and so from any direction."""
    classes: NDArray[np.uint8]
    """The EchoClass of each lit cell."""

    @property
    def f_echoes(self) -> NDArray[np.bool_]:
        """The lit cells that are first-hop echoes from the F region."""
        return self.lit & (self.classes == int(F))


def simulate_sweep(
    rng: Generator,
    sounder: Sounder,
    spread: str | None,
    day: bool = False,
    f_layer: bool = True,
    conditions: Conditions | None = None,
) -> Sweep:
    """Simulate one sounding. `spread` is None, "frequency", "range", "mixed" or "strong"."""
    conditions = conditions or Conditions()
    ionosphere = random_ionosphere(rng, day, float(np.exp(rng.uniform(*np.log(sounder.fo_f2_range)))))
    if conditions.measured_trace:
        ionosphere = with_measured_trace(rng, ionosphere, *conditions.measured_trace)
    echoes, canvas = _EchoMaker(rng, sounder, ionosphere, day, conditions), Canvas(rng, sounder)
    bands = echoes.auroral_e() if conditions.auroral_e else []
    if rng.random() < (0.35 if f_layer else 0.6):
        bands += echoes.sporadic_e()
    for band in bands + (echoes.f_region(spread) if f_layer else []):
        canvas.paint(band)
    noise_db = interference(rng, sounder, conditions.harsh_interference)
    snr_db = np.maximum(canvas.signal_db, noise_db)
    snr_db[:, missing_bands(rng, sounder)] = 0
    lit = snr_db >= np.maximum(ECHO_THRESHOLD_DB, snr_db.max(axis=0) - sounder.dynamic_range_db)
    is_echo = canvas.signal_db > noise_db - 3
    classes = canvas.classes * is_echo
    return Sweep(sounder, ionosphere, snr_db, lit, canvas.extraordinary & is_echo, canvas.scattered & is_echo, classes)


class _EchoMaker:
    """Draws the random bands of echoes in one sounding."""

    def __init__(
        self, rng: Generator, sounder: Sounder, ionosphere: Ionosphere, day: bool, conditions: Conditions
    ) -> None:
        self.rng, self.sounder, self.ionosphere, self.conditions = rng, sounder, ionosphere, conditions
        self.f, self.day = sounder.frequencies, day
        lowest = sounder.lowest_mhz + (rng.uniform(-0.3, 0.55) * max(ionosphere.fo_f2 - 2.5, 0) if day else 0)
        absorption = 22 * (max(lowest, sounder.lowest_mhz) / self.f) ** 8 + conditions.absorption_db * 3 / self.f
        self.level = sounder.signal_db - absorption + self._noise(3.0, 12) + self._noise(1.5, 1)
        self.hop_loss_db = rng.uniform(3, 20)
        self.x_loss_db = rng.uniform(0, rng.choice([7, 7, 25])) + 20 * (2 / self.f) ** 3
        self.blanketed_below = 0.0

    def f_region(self, spread: str | None) -> list[Band]:
        """Return the regular layers' traces in both modes, the spread, and their multiples."""
        rng = self.rng
        # Strong irregularities scatter away the power that would have made a sharp trace and its multiples.
        dimming = rng.uniform(0, 14) if spread in ("range", "mixed", "strong") else 0.0
        traces = [self._trace(mode).weakened(dimming) for mode in (False, True)]
        cloud = self._spread(spread) if spread else []
        bands = [part for trace in traces for part in self._by_region(trace)] + cloud + self._side_traces(traces[0])
        if self.conditions.thick_cusp and not spread:
            width_mhz = rng.uniform(0.01, 0.035) * min(self.ionosphere.fo_f2, 5)
            bands += [band._replace(scattered=False) for band in self._cusps(self.level - 5, width_mhz)]
        if self.conditions.forked_cusp:
            traces += (fork := self._fork())[:4]
            bands += fork
        if self.conditions.spread_e:
            bands += self._spread_e()
        bands += [band.hop(2, self.hop_loss_db + rng.uniform(0, 12)) for band in cloud]
        return [self._unblanketed(band) for band in bands + self._multiples(traces)]

    def _unblanketed(self, band: Band) -> Band:
        return band._replace(strength_db=np.where(self.f < self.blanketed_below, SILENCE_DB, band.strength_db))

    def _trace(self, extraordinary: bool, stretch: float = 1.0) -> Band:
        """The first hop of one mode. A steep trace covers many heights within one frequency step."""
        half_step = np.gradient(self.f) / 2
        edges = ((self.f + side) / stretch for side in (-half_step, half_step))
        one, other = (self.ionosphere.virtual_height(edge, extraordinary) for edge in edges)
        low = np.minimum(one, other)
        high = np.minimum(np.maximum(one, other), low + self.rng.uniform(30, 220))
        # A wave that lingers near its critical frequency is absorbed and defocused.
        lingering = np.clip(low - self.ionosphere.hm_f2, 0, 900) / self.rng.uniform(12, 60)
        return Band(low, high, self.level - lingering - extraordinary * self.x_loss_db, F, extraordinary)

    def _fork(self) -> list[Band]:
        """A travelling disturbance shows several sharp cusps side by side, which is not spread-F."""
        rng, bands = self.rng, []
        stretches = [rng.uniform(0.86, 0.96)]
        if self.conditions.thick_cusp and self.day:
            stretches += rng.uniform(stretches[0] - 0.02, 1, rng.integers(2, 7)).tolist()
        for stretch in stretches:
            loss_db = rng.uniform(0, 14) + 99.0 * (self.f < 0.65 * self.ionosphere.fo_f2)
            bands += [self._trace(mode, stretch).weakened(loss_db) for mode in (False, True)]
        return bands

    def _spread_e(self) -> list[Band]:
        """Scatter above the regular E trace. Towards the cusp it reaches well into the heights of the F region."""
        rng, fo_e = self.rng, self.ionosphere.fo_e * self.rng.uniform(0.9, 1.15)
        along = self.f / fo_e
        low = rng.uniform(95, 125) + rng.uniform(20, 90) * along.clip(0, 1.1) ** 6
        depth = rng.uniform(50, 260) * np.exp(self._noise(0.2, 5) - ((along - 1) / rng.uniform(0.12, 0.45)) ** 2) + 10
        strength = (
            np.minimum(self.level.max() - rng.uniform(0, 12), self.level + 12) - 15 * (along / 1.1).clip(0, 2) ** 16
        )
        cloud = Band(low, low + depth, strength, E, False, True, rng.uniform(0.2, 0.8) * max(strength.max() - 6, 0))
        return [cloud, *(cloud.hop(count, self.hop_loss_db + 4) for count in (2, 3))]

    def _by_region(self, trace: Band) -> list[Band]:
        ionosphere = self.ionosphere
        is_e = self.f * (self.f - trace.extraordinary * ionosphere.gyrofrequency) < ionosphere.fo_e**2
        return [trace.weakened(99.0 * is_e), trace.weakened(99.0 * ~is_e)._replace(kind=E)]

    def _spread(self, kind: str) -> list[Band]:
        rng, ionosphere = self.rng, self.ionosphere
        strength = np.minimum(self.level, rng.uniform(9, 0.8 * self.sounder.signal_db + 3)) + self._noise(2.0, 1)
        bands = []
        if kind in ("frequency", "mixed"):
            limits = (0.2, 0.4) if self.conditions.narrow_spread else (0.27, rng.choice([0.5, 0.9, 1.9]))
            width = max(rng.uniform(*limits), ionosphere.fo_f2 * rng.uniform(0.08, 0.16))
            bands += self._cusps(strength, min(width, 0.55 * ionosphere.fo_f2))
        if kind in ("range", "mixed"):
            base = self._cloud_base(self.f * rng.uniform(0.7, 0.95))
            depth = 2.2 * self.sounder.pulse_km + np.exp(rng.uniform(np.log(22), np.log(280)))
            bands += self._cloud(base, depth, strength, ionosphere.fo_f2 * rng.uniform(0.75, 1.08))
        if kind == "strong":
            reach = ionosphere.fo_f2 * rng.uniform(1.2, 2.0)
            base = self._cloud_base(self.f / reach * rng.uniform(0.3, 0.9) * ionosphere.fo_f2)
            bands += self._cloud(base, rng.uniform(100, 520), strength, reach)
        return bands

    def _cusps(self, strength: Floats, width_mhz: float) -> list[Band]:
        """Patches of different density each have their own cusp, and together fill a wedge in each mode."""
        rng, ionosphere, bands = self.rng, self.ionosphere, []
        width, above = width_mhz / ionosphere.fo_f2, rng.uniform(0.3, 0.9)
        depth, fade_db = rng.uniform(110, 380), rng.uniform(2, 12)
        # The densest patches are often the weakest, so that the wedge ends in a low nose.
        nose_db = rng.uniform(0, 7) * np.clip((self.f - ionosphere.fo_f2) / width_mhz, 0, 1)
        for mode in (False, True):
            low = ionosphere.virtual_height(self.f / (1 + above * width), mode)
            high = ionosphere.virtual_height(self.f / (1 - (1 - above) * width), mode)
            level = strength - nose_db - mode * self.x_loss_db * rng.choice([0.5, 0.5, 2])
            bands.append(Band(low, np.clip(high, low, low + depth), level, F, mode, True, fade_db))
        return bands

    def _cloud_base(self, frequencies: Floats) -> Floats:
        """Scatter comes from the bottom of the F layer, and shows neither the E cusp nor the F2 one."""
        ionosphere = self.ionosphere
        return ionosphere.virtual_height(np.clip(frequencies, 1.6 * ionosphere.fo_e, 0.92 * ionosphere.fo_f2))

    def _cloud(self, base: Floats, depth: float, strength: Floats, reach: float) -> list[Band]:
        """A diffuse sheet with a sharp lower edge, sometimes with patches from plumes above or beyond it."""
        rng = self.rng
        strength = strength - 14 * (self.f / reach) ** 14
        depths = depth * np.exp(self._noise(0.22, 14) + rng.uniform(-0.7, 0.6) * (self.f / reach - 0.5).clip(None, 1))
        sheet = Band(
            base, base + depths, strength + 2, F, False, True, rng.uniform(6, 12) + max(strength.max() - 16, 0)
        )
        bands = [sheet, sheet.weakened(self.x_loss_db + 2)._replace(extraordinary=True)]
        for _ in range(rng.poisson(0.5)):
            low = base + rng.uniform(0.3, 1.4) * depth
            patch = strength.max() - 3 - 12 * ((self.f / reach - rng.uniform(0.4, 1.2)) / rng.uniform(0.1, 0.4)) ** 4
            bands.append(Band(low, low + rng.uniform(30, 130), patch + self._noise(2.5, 1), F, False, True, 6))
        return bands

    def _multiples(self, traces: Sequence[Band]) -> list[Band]:
        """The later hops. Rough ground can smear them while the first is clean, which is not spread-F."""
        hops = [trace.hop(count, self.hop_loss_db) for count in HOPS for trace in traces]
        if not self.conditions.diffuse_multiples:
            return hops
        rng = self.rng
        depth, brightest = rng.uniform(25, 170), rng.uniform(10, 26)
        for hop in hops[: rng.choice([1, 2, 6, 10])]:
            weak = np.minimum(hop.strength_db - 2, brightest) + self._noise(2, 1)
            hops.append(hop._replace(high=hop.high + depth, strength_db=weak, scattered=True, fade_db=brightest - 5))
        if rng.random() < 0.45:
            # The ground scatters best near the cusp, so the second hop's cusp can be wide and outlast the first.
            near_cusp = np.minimum(self.level, brightest) - 99.0 * (
                self.f < rng.uniform(0.5, 0.9) * self.ionosphere.fo_f2
            )
            wedges = self._cusps(near_cusp, self.ionosphere.fo_f2 * rng.uniform(0.05, 0.25))
            hops += [wedge.hop(2, 0) for wedge in wedges]
        if rng.random() < 0.3:
            # Scatter from distant ground leaves the second hop at a tangent, and goes on past the critical frequency.
            along = self.f / self.ionosphere.fo_f2
            low = 2 * self.ionosphere.virtual_height(np.array([0.85 * self.ionosphere.fo_f2])) * along / 0.85
            weak = brightest - 2 - 99 * (along < 0.85) - 10 * (along / rng.uniform(1.1, 1.6)) ** 8
            hops.append(Band(low, low + depth + 40, weak + self._noise(2, 1), MULTIPLE, False, True, 6))
        return hops

    def _side_traces(self, ordinary: Band) -> list[Band]:
        """Sharp extra traces: from a tilted layer, by way of sporadic E, in the Z mode, or from a distant sounder."""
        rng, ionosphere, bands = self.rng, self.ionosphere, []
        for _ in range(rng.poisson(0.3)):
            offset = rng.choice([rng.uniform(25, 70), rng.uniform(100, 120), rng.uniform(150, 350)])
            weaker = ordinary.strength_db - rng.uniform(4, 18) + self._noise(4, 20)
            bands.append(Band(ordinary.low + offset, ordinary.high + offset, weaker, MULTIPLE))
        if rng.random() < 0.06:
            oblique = ionosphere.virtual_height(self.f / rng.uniform(1.2, 1.7)) * 0.5 + rng.uniform(250, 400)
            bands.append(Band(oblique, oblique, self.level - 8 - 30 * (self.f < ionosphere.fo_f2 * 0.8), MULTIPLE))
        if ionosphere.gyrofrequency > 1.25 and rng.random() < 0.2:
            z_mode = ionosphere.virtual_height(np.sqrt(self.f * (self.f + ionosphere.gyrofrequency)))
            weaker = self.level - rng.uniform(8, 20) - 30 * (self.f < 0.6 * ionosphere.fo_f2)
            bands.append(Band(z_mode, z_mode + 15, weaker, MULTIPLE))
        if self.conditions.harsh_interference and rng.random() < 0.4:
            # The side lobes of a coded pulse repeat a strong echo at fixed distances from it.
            offset, near = rng.uniform(-110, 110), np.abs(self.f / ionosphere.fo_f2 - rng.uniform(0.6, 1)) < 0.03
            lobe = ordinary.strength_db - rng.uniform(8, 18) - 99 * ~near
            bands.append(Band(ordinary.low + offset, ordinary.low + offset + 50, lobe, EchoClass.NOISE))
        return bands

    def sporadic_e(self) -> list[Band]:
        """Return a thin layer and its multiples. It hides the F region at the lower frequencies."""
        rng = self.rng
        fo_es = self.sounder.lowest_mhz + rng.gamma(2, 1.3)
        self.blanketed_below = min(fo_es, self.ionosphere.fo_f2) * rng.uniform(0, 0.7)
        height = rng.uniform(92, 135) + rng.choice([0, 0, 30]) * np.exp(
            (self.sounder.lowest_mhz - self.f).clip(None, 0)
        )
        return self._e_layer(height, rng.uniform(15, 70) if rng.random() < 0.3 else 0.0, fo_es, rng.uniform(2, 16))

    def auroral_e(self) -> list[Band]:
        """Return the thick, diffuse layer that particles make. It may rise towards its top frequency."""
        rng = self.rng
        fo_es = self.sounder.lowest_mhz + 0.5 + rng.gamma(2.2, 1.2)
        self.blanketed_below = min(fo_es, self.ionosphere.fo_f2) * rng.uniform(0, 0.7)
        along = (self.f / fo_es).clip(0, 1.2)
        height = rng.uniform(88, 140) + rng.exponential(18) * along ** rng.uniform(1, 6) + self._noise(2, 10)
        depth = (12 + rng.gamma(2, 28)) * np.exp(self._noise(0.3, 10) + rng.uniform(-0.6, 1.4) * (along - 0.7))
        bands = self._e_layer(height, depth, fo_es, rng.uniform(5, 25))
        for _ in range(rng.poisson(0.7)):
            # Arcs to the side of the station echo from further away.
            low = height + rng.uniform(20, 120) + rng.choice([0, 0, 60]) * (along - 0.3).clip(0)
            patch = (
                self.level - rng.uniform(4, 18) - 12 * ((along - rng.uniform(0.3, 1.1)) / rng.uniform(0.1, 0.5)) ** 4
            )
            patch -= 15 * (self.f / fo_es / 1.3) ** 8
            bands.append(Band(low, low + rng.uniform(5, 60), patch, E, rng.random() < 0.3, True, 8))
        return bands

    def _e_layer(self, height: Floats, depth: float | Floats, fo_es: float, hop_loss_db: float) -> list[Band]:
        rng, bands, is_diffuse = self.rng, [], bool(np.any(depth))
        level = self.level - rng.uniform(0, 10)
        fade_db = is_diffuse * rng.uniform(0.3, 1) * max(level.max() - 6, 0)
        for mode in (False, True):
            top = fo_es + mode * self.ionosphere.gyrofrequency / 2
            strength = level - 15 * (self.f / top) ** 12 - mode * self.x_loss_db
            layer = Band(height, height + depth, strength, E, mode, is_diffuse, fade_db)
            hops = (layer.hop(count, hop_loss_db) for count in HOPS)
            bands += [layer, *(hop._replace(high=hop.low + depth) for hop in hops)]
        return bands

    def _noise(self, size: float, steps: int) -> Floats:
        return smooth_noise(self.rng, self.f.size, size, steps)
