"""From a sounder's signal-to-noise ratios to echoes on its own frequencies and ranges."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import (
    AMPLITUDE_STEP_DB,
    EXTRAORDINARY,
    FULL_CELL,
    MAX_CELLS_PER_AXIS,
    ORDINARY,
    Axis,
    Echoes,
)
from echowatch.ingest.reading import Floats

ECHO_THRESHOLD_DB = 9.0
# A sensitive receiver also hears the skirts of its own pulse, which would pass for spread.
DYNAMIC_RANGE_DB = 30.0
# Below is the ground wave, and above there are only multiples.
HEIGHT_LIMITS_KM = (70.0, 1400.0)
FREQUENCY_LIMITS_MHZ = (0.05, 60.0)
# A mode this much weaker than the other in the same cell is only the other leaking through the antennas.
LEAKAGE_DB = 9
# How far the X trace is from the O trace, anywhere on Earth.
MODE_SPLIT_MHZ = (0.1, 0.9)
# In standard deviations of what chance would give.
MIN_SIGNIFICANCE = 4
# Finer ranges only sample the same pulse again, and would double what is stored.
FINEST_RANGE_KM = 2.0
MIN_STEPS = 16
# In one file. A day of soundings at one a minute has 1,440.
MAX_SOUNDINGS = 3000


class Steps(NamedTuple):
    """Evenly spaced frequencies or ranges. On a logarithmic scale, `first` and `step` are logarithms."""

    first: float
    step: float
    size: int
    logarithmic: bool = False

    def position(self, values: Floats) -> Floats:
        """Return how many steps each value is from the first."""
        return ((np.log(values) if self.logarithmic else values) - self.first) / self.step

    def nearest(self, values: Floats) -> NDArray[np.intp]:
        """Return the step nearest to each value."""
        return np.rint(self.position(values)).astype(np.intp).clip(0, self.size - 1)

    def values(self) -> Floats:
        """Return the value at each step."""
        scaled = self.first + self.step * np.arange(self.size, dtype=np.float64)
        return np.exp(scaled) if self.logarithmic else scaled

    def axis(self) -> Axis:
        """Return the axis whose cells are centred on the steps."""
        edges = (self.first - self.step / 2, self.first + (self.size - 0.5) * self.step)
        low, high = (round(math.exp(edge) if self.logarithmic else edge, 5) for edge in edges)
        return Axis(low, high, self.logarithmic)


def sweep_echoes(snr_db: Floats, heights_km: Floats, frequencies_mhz: Floats, one_pulse: bool = False) -> Echoes:
    """Find the echoes in `snr_db`, which is height by frequency, or two such arrays for the O and X modes.

    With `one_pulse`, the modes were received together, so the skirts of the stronger one are in both.
    """
    check_axes(heights_km, frequencies_mhz)
    rows = np.flatnonzero(_within(heights_km, HEIGHT_LIMITS_KM))
    heights: Floats = heights_km[rows].astype(np.float64)
    frequencies = frequencies_mhz.astype(np.float64)
    if min(np.unique(heights).size, np.unique(frequencies).size) < MIN_STEPS:
        raise BadInput(f"it has fewer than {MIN_STEPS} frequencies or ionospheric heights")
    modes = snr_db.reshape(-1, *snr_db.shape[-2:])[:, rows]
    if not np.isfinite(modes).all():
        modes = np.nan_to_num(modes, nan=0, posinf=0, neginf=0)
    modes, heights = _without_fine_ranges(modes, heights)
    loudest = modes.max(axis=0)
    peak_db = modes.max(axis=(0, 1) if one_pulse else 1, keepdims=True)
    weakest_db = np.maximum(_noise_floor_db(loudest), peak_db - DYNAMIC_RANGE_DB)
    levels = modes.clip(0, 250).astype(np.uint8) * ((modes >= weakest_db) & (modes > loudest - LEAKAGE_DB))
    height, frequency = _even_steps(np.unique(heights), False)[0], _fit_steps(np.unique(frequencies))
    levels = _on_steps(_on_steps(levels, 1, heights, height), 2, frequencies, frequency)
    strongest, lit = levels.max(axis=0), (levels > 0).view(np.uint8)
    polarisation = lit[0] * np.uint8(ORDINARY) + lit[1] * np.uint8(EXTRAORDINARY) if len(lit) == 2 else None
    amplitude_db = (strongest + AMPLITUDE_STEP_DB // 2) // AMPLITUDE_STEP_DB * AMPLITUDE_STEP_DB
    return Echoes(lit.max(axis=0) * np.uint8(FULL_CELL), height.axis(), frequency.axis(), polarisation, amplitude_db)


def with_modes_checked(echoes: Echoes) -> Echoes:
    """Exchange O and X if the echoes clearly show them the wrong way round, as a sounder's wiring can make them.

    The X trace repeats the O trace at a higher frequency, by half the gyrofrequency.
    """
    if echoes.polarisation is None or not (axis := echoes.frequency_mhz):
        return echoes
    width = echoes.grid.shape[1]
    megahertz = np.array([axis.at((column + 0.5) / width) for column in range(width)])
    ordinary, extraordinary = ((echoes.polarisation == mode).astype(np.float32) for mode in (ORDINARY, EXTRAORDINARY))
    is_split = _within(megahertz - megahertz[:, None], MODE_SPLIT_MHZ).astype(np.float32)
    right, wrong = (((ordinary @ pairs) * extraordinary).sum(axis=1) for pairs in (is_split, is_split.T))
    # Each height has one vote, so that the sharp ends of the traces are not outweighed by a diffuse cloud.
    votes = ((wrong - right) / (wrong + right + 1))[wrong + right > 0]
    if votes.sum() <= MIN_SIGNIFICANCE * math.sqrt((votes**2).sum()):
        return echoes
    exchanged = np.array([0, EXTRAORDINARY, ORDINARY, ORDINARY + EXTRAORDINARY], np.uint8)
    return replace(echoes, polarisation=exchanged[echoes.polarisation])


def check_axes(heights_km: Floats, frequencies_mhz: Floats) -> None:
    """Raise BadInput unless an ionosonde could have these heights and frequencies."""
    if not (np.isfinite(heights_km).all() and _within(frequencies_mhz, FREQUENCY_LIMITS_MHZ).all()):
        raise BadInput("its frequencies or heights are not those of an ionosonde")


def above_noise(power_db: Floats) -> Floats:
    """Subtract each frequency's noise. The noise is the median over height, since most heights have no echo."""
    median = np.median if np.isfinite(power_db).all() else np.nanmedian
    return power_db - median(power_db, axis=0)


def _fit_steps(distinct: Floats) -> Steps:
    """Return the even steps that best fit ascending values, which may be rounded, shifted a little or skipped."""
    linear, unevenness = _even_steps(distinct, False)
    if unevenness > 1e-3:
        logarithmic, other_unevenness = _even_steps(np.log(distinct), True)
        if other_unevenness < unevenness:
            return logarithmic
    return linear


def _even_steps(scaled: Floats, logarithmic: bool) -> tuple[Steps, float]:
    """Return the steps, and by what fraction the spacing typically differs from theirs."""
    # Spacing over several steps averages out the rounding.
    run = max(1, min(8, scaled.size // 8))
    spacing = (scaled[run:] - scaled[:-run]) / run
    typical = float(np.median(spacing))
    gaps, span = np.diff(scaled), float(scaled[-1] - scaled[0])
    single = gaps[gaps < 1.6 * typical]
    intervals = min(round(span / float(single.mean() if single.size else typical)), MAX_CELLS_PER_AXIS - 1)
    steps = Steps(float(scaled[0]), span / intervals, intervals + 1, logarithmic)
    return steps, float(np.median(np.abs(spacing / typical - 1)))


def _without_fine_ranges(modes: Floats, heights: Floats) -> tuple[Floats, Floats]:
    """Average neighbouring ranges that are closer than FINEST_RANGE_KM. Their maximum would thicken a trace."""
    step = np.ptp(heights) / (heights.size - 1)
    count = min(math.ceil(FINEST_RANGE_KM / step), heights.size // MIN_STEPS)
    if count == 1:
        return modes, heights
    groups = np.argsort(heights)[: heights.size // count * count].reshape(-1, count)
    return modes[:, groups].mean(axis=2), heights[groups].mean(axis=1)


def _on_steps(levels: NDArray[np.uint8], axis: int, values: Floats, steps: Steps) -> NDArray[np.uint8]:
    """Give each step the strongest of its values. A band that the sounder skipped stays empty."""
    index = steps.nearest(values)
    if np.array_equal(index, np.arange(steps.size)):
        return levels
    order = np.argsort(values, kind="stable")
    filled, starts = np.unique(index[order], return_index=True)
    merged = np.maximum.reduceat(levels.take(order, axis), starts, axis)
    cells = np.arange(steps.size)
    nearest = np.searchsorted((filled[1:] + filled[:-1]) / 2, cells)
    # Where the sweep itself is coarser than the steps, a value also fills the cells beside it.
    gaps = np.pad(np.diff(filled), (3, 2), mode="reflect")
    spacing = np.median(np.lib.stride_tricks.sliding_window_view(gaps, 5), axis=1)
    is_sounded = np.abs(filled[nearest] - cells) <= np.maximum(spacing[nearest] / 2, _is_lone_gap(filled, cells))
    return merged.take(nearest, axis) * is_sounded.reshape(-1, *[1] * (levels.ndim - 1 - axis))


def _is_lone_gap(filled: NDArray[np.intp], cells: NDArray[np.intp]) -> NDArray[np.bool_]:
    return np.isin(cells - 1, filled) & np.isin(cells + 1, filled)


def _within(values: Floats, limits: tuple[float, float]) -> NDArray[np.bool_]:
    return (values >= limits[0]) & (values <= limits[1])


def _noise_floor_db(snr_db: Floats) -> float:
    # The quietest heights show how far noise alone reaches, which differs between receivers.
    by_height = np.sort(snr_db, axis=1)[:, round(0.95 * (snr_db.shape[1] - 1))]
    noise_db = np.sort(by_height)[round(0.1 * (by_height.size - 1))]
    return float(np.clip(noise_db + 2, ECHO_THRESHOLD_DB, 2 * ECHO_THRESHOLD_DB))
