"""A plot's axes, and whether they are those of a vertical ionogram.

An axis counts as known only if most of its labels lie on one linear or logarithmic scale. A misread digit cannot do
that by chance, so a picture gets either the right scale or none.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from echowatch.ingest.ionograms.pictures.axis_labels import MAX_LABELS, Margin, Side, read_margin, read_title
from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.sounding import Axis

MIN_AGREEING_SHARE = 0.6
# The ranges that each end of an axis can have.
PLAUSIBLE_KM = ((-200, 300), (250, 2100))
PLAUSIBLE_MHZ = ((-1.5, 6), (3, 42))
KM_PER_MS = 149.9
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d)?|(\d{4}-)?\d\d[-/]\d\d|jan|feb|mar|apr|may|ju[nl]|aug|sep|oct|nov|dec")
_TIME_TITLE = re.compile(r"\b(time|hours?|utc?|lt|date|days?|months?|years?|minutes?|seconds)\b")
_FREQUENCY_TITLE = re.compile(r"freq|[mk]hz")
_HEIGHT_TITLE = re.compile(r"height|range|altitude|\bkm\b|delay")
_OTHER_TITLE = re.compile(r"(?:longi|lati)tude|density|velocity|temperature|doppler|distance|azimuth|wavelength")


class Axes(NamedTuple):
    """The axes of a plot, as far as they are known."""

    height_km: Axis | None = None
    frequency_mhz: Axis | None = None
    objection: str | None = None
    """Why the plot is not a vertical ionogram."""


def read_axes(grey: Pixels, frame: Frame, is_digisonde: bool = False) -> Axes:
    """Read the height and frequency axes. The titles of a Digisonde's page need no reading."""
    (beside, upward), (below, across) = (_read_scale(grey, frame, side) for side in ("left", "bottom"))
    if is_digisonde:
        return Axes(_in_units(upward, PLAUSIBLE_KM, 1), _in_units(across, PLAUSIBLE_MHZ, 1))
    up_title, across_title = (
        read_title(grey, frame, "left", beside.depth),
        read_title(grey, frame, "bottom", below.depth),
    )
    height = _in_units(upward, PLAUSIBLE_KM, KM_PER_MS if re.search(r"\bms\b", up_title) else 1)
    frequency = _in_units(across, PLAUSIBLE_MHZ, 1, 1e-3, 1e-6)
    if _is_time(below, across, across_title):
        return Axes(objection="its horizontal axis is time")
    if objection := _objection_to_titles(up_title, across_title):
        return Axes(objection=objection)
    if _counts_cells(across) and not frequency:
        return Axes(height if "km" in up_title else None)
    if (
        upward
        and not height
        and not _counts_cells(upward)
        and (objection := _objection_to_heights(upward, frequency, up_title))
    ):
        return Axes(objection=objection)
    if across and not frequency and not _FREQUENCY_TITLE.search(across_title):
        return Axes(objection=f"its horizontal axis runs {_extent(across)}, which are not sounding frequencies")
    return Axes(height, frequency)


def _read_scale(grey: Pixels, frame: Frame, side: Side) -> tuple[Margin, Axis | None]:
    """Look close to the plot first, where nothing changes from one of a station's pictures to the next."""
    unit = max(round((frame.width + frame.height) / 100), 6)
    edges = (frame.bottom, frame.top) if side == "left" else (frame.left, frame.right)
    for depth in (5, 16) if side == "left" else (3, 9):
        margin = read_margin(grey, frame, side, depth * unit)
        if axis := fit_axis(margin, *edges):
            break
    return margin, axis


@lru_cache(64)
def fit_axis(margin: Margin, low_edge: int, high_edge: int) -> Axis | None:
    """Return the scale that a margin's numbers lie on, given by its values at two positions."""
    numbered = [(label.position, number) for label in margin.labels if (number := label.number) is not None]

    return _scale(numbered, low_edge, high_edge) or _scale(
        _small_ticks(margin, high_edge > low_edge), low_edge, high_edge
    )


def _scale(numbered: list[tuple[float, float]], low_edge: int, high_edge: int) -> Axis | None:
    if len(numbered) < 3:
        return None
    positions, numbers = np.array(numbered).T
    tolerance = max(2.0, abs(high_edge - low_edge) / 250)
    linear = _fit_line(positions, numbers, tolerance)
    logarithmic = _fit_line(positions[numbers > 0], np.log(numbers[numbers > 0]), tolerance)
    is_logarithmic = logarithmic[0] > linear[0]
    count, line = logarithmic if is_logarithmic else linear
    if count < max(min(4, len(numbers)), MIN_AGREEING_SHARE * len(numbers)):
        return None
    ends = np.polyval(line, (low_edge, high_edge))
    low, high = (np.exp(ends.clip(-50, 50)) if is_logarithmic else ends).tolist()
    return Axis(low, high, is_logarithmic)


def _fit_line(positions: Pixels, values: Pixels, tolerance: float) -> tuple[int, Pixels]:
    """Return how many points lie on the line that has most of them, and that line."""
    first, second = np.nonzero(values[:, None] < values)
    if not first.size:
        return 0, np.zeros(2)
    slopes = (positions[second] - positions[first]) / (values[second] - values[first])
    expected = positions[first, None] + slopes[:, None] * (values - values[first, None])
    agreeing = np.abs(expected - positions) <= tolerance
    best = agreeing[agreeing.sum(axis=1).argmax()]
    return int(best.sum()), np.polyfit(positions[best], values[best], 1)


def _small_ticks(margin: Margin, is_ascending: bool) -> list[tuple[float, float]]:
    """Number the small ticks of a logarithmic axis, which may have a label only at a power of ten."""
    powers = [(label.position, n) for label in margin.labels if (n := label.number) and n > 0 and not math.log10(n) % 1]
    if not (powers and 6 <= len(margin.ticks) <= MAX_LABELS):
        return []
    ticks = np.sort(margin.ticks)[:: 1 if is_ascending else -1]
    decades, digits = np.divmod(np.arange(len(ticks)) - np.abs(ticks - powers[0][0]).argmin(), 9)
    values = powers[0][1] * 10.0**decades * (digits + 1)
    if _fit_line(ticks, np.log(values), 1.5)[0] < 0.9 * len(ticks):
        return []
    return list(zip(ticks.tolist(), values.tolist(), strict=True))


def _in_units(axis: Axis | None, plausible: tuple[tuple[float, float], ...], *factors: float) -> Axis | None:
    for factor in factors:
        ends = [round(end * factor, 3) for end in axis[:2]] if axis else None
        if axis and ends and all(low <= end <= high for end, (low, high) in zip(ends, plausible, strict=True)):
            is_usable = ends[1] > 1.3 * ends[0] and (ends[0] > 0 or not axis.logarithmic)
            return Axis(ends[0], ends[1], axis.logarithmic) if is_usable else None
    return None


def _is_time(margin: Margin, axis: Axis | None, title: str) -> bool:
    if _FREQUENCY_TITLE.search(title):
        return False
    clocks = sum(_CLOCK.fullmatch(label.text) is not None for label in margin.labels)
    is_whole_day = axis is not None and abs(axis.low) < 0.6 and 23.4 < axis.high < 24.2
    return is_whole_day or clocks > max(1, len(margin.labels) / 2) or _TIME_TITLE.search(title) is not None


def _objection_to_titles(upward: str, across: str) -> str | None:
    if not _HEIGHT_TITLE.search(upward):
        if _FREQUENCY_TITLE.search(upward) and "doppler" not in upward:
            return "its vertical axis is frequency, not height"
        if other := _OTHER_TITLE.search(upward):
            return f"its vertical axis is {other[0]}, not height"
    if not _FREQUENCY_TITLE.search(across) and (other := _OTHER_TITLE.search(across)):
        return f"its horizontal axis is {other[0]}, not frequency"
    return None


def _objection_to_heights(axis: Axis, frequency: Axis | None, title: str) -> str | None:
    if frequency and PLAUSIBLE_KM[0][1] < axis.low < axis.high < 40_000:
        return f"its ranges run {_extent(axis)} km, as on an oblique path"
    if frequency and _HEIGHT_TITLE.search(title):
        return None  # the titles are an ionogram's, so the labels are in other units or were misread
    return f"its vertical axis runs {_extent(axis)}, which are not virtual heights"


def _counts_cells(axis: Axis | None) -> bool:
    """An array that is drawn without its axes is numbered from 0 by row and column. It may still be an ionogram."""
    return axis is not None and not axis.logarithmic and abs(min(axis[:2])) < 3 and 60 < max(axis[:2]) < 2100


def _extent(axis: Axis) -> str:
    if axis.logarithmic:
        return f"from {axis.low:.3g} to {axis.high:.3g}"
    digits = 2 - math.floor(math.log10(abs(axis.high - axis.low) or 1))
    return f"from {round(axis.low, digits) + 0:g} to {round(axis.high, digits):g}"
