"""Plots whose colours stand for power: finding the colour scale, and cutting the power at its own noise level."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.annotations import thin_lines
from echowatch.ingest.ionograms.pictures.axis_labels import Side, read_margin, read_title
from echowatch.ingest.ionograms.pictures.colours import hue, hue_distance
from echowatch.ingest.ionograms.pictures.panels import Panel
from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, ORDINARY
from echowatch.ingest.ionograms.sweep import DYNAMIC_RANGE_DB, ECHO_THRESHOLD_DB

LEVELS = 128
# What a scale is taken to cover if its bar does not say.
USUAL_SPAN_DB = 60.0
MAX_NOISE_RANGE_DB = 8
# The transmitter's own pulse shows as a band within this share of the top or the bottom.
EDGE_SHARE = 0.04
PLAUSIBLE_SPAN_DB = (12, 160)
# Colour distances, in which hue counts for less than brightness because JPEG keeps it less well.
MAX_MISFIT, MIN_FOREIGN = 13, 24
_TO_LUMA_CHROMA = np.array([[0.299, -0.12, 0.35], [0.587, -0.23, -0.29], [0.114, 0.35, -0.06]], np.float32)
_MATPLOTLIB_MAPS = (
    "viridis plasma inferno magma cividis turbo jet gnuplot gnuplot2 hot afmhot gist_heat nipy_spectral gist_ncar "
    "rainbow gist_rainbow CMRmap cubehelix ocean terrain bone copper cool coolwarm Spectral RdYlBu Blues Reds Greens "
    "Oranges Purples YlOrRd YlGnBu"
)


class ColourScale(NamedTuple):
    """The colours of a scale, and the power and polarisation that each stands for."""

    colours: Pixels
    power_db: Pixels
    is_calibrated: bool = False
    """Whether the powers were read from a colour bar, and not just assumed."""
    polarisation: Pixels | None = None


class Power(NamedTuple):
    """The power in each pixel of a plot, above the noise at its frequency."""

    snr_db: Pixels
    is_foreign: Pixels
    """Pixels whose colour is not on the scale, such as those of a grid or a legend."""
    polarisation: Pixels | None


def find_colour_scale(pixels: Pixels, grey: Pixels, panel: Panel) -> ColourScale | None:
    """Return the scale of a plot that is filled with power, or None if its echoes are drawn on plain paper."""
    frame = panel.frame
    samples = _as_rgb(pixels[frame.inside][2 :: 1 + frame.height // 150, 2 :: 1 + frame.width // 150]).reshape(-1, 3)
    ground = np.median(samples, axis=0)
    apart = np.abs(samples - ground).max(axis=1)
    # Grey belongs to grids, legends and gaps in the data, unless there is little else.
    is_coloured = (apart > 30) & (np.ptp(samples, axis=1) > 20)
    is_grey = np.count_nonzero(is_coloured) <= 0.05 * np.count_nonzero(apart > 30) and np.ptp(ground) < 20
    marked = np.flatnonzero(apart > 30 if is_grey else is_coloured)
    vivid = marked[np.ptp(samples[marked], axis=1) > 60]
    strongest = vivid[np.argsort(apart[vivid], kind="stable")[-len(samples) // 60 :]]
    groups = [group[:: 1 + len(group) // 150] for group in (samples, samples[marked], samples[strongest]) if len(group)]
    # Where the axes show that this is an ionogram, a worse fit is put down to JPEG.
    limit = MAX_MISFIT * (2 if panel.axes.height_km or panel.axes.frequency_mhz else 1)

    def fits(scale: ColourScale, limit: float) -> bool:
        return all(np.quantile(_nearest(group, scale)[1], 0.6) <= limit for group in groups[:2])

    if (scale := _scale_of_bars(pixels, grey, panel.bars)) and fits(scale, 2 * MAX_MISFIT):
        return scale
    if np.ptp(ground) < 24 and (apart > 3).mean() < (0.4 if is_grey or ground.min() > 200 else 0.03):
        return None
    scale = min(_common_scales(), key=lambda each: sum(_nearest(group, each)[1].clip(0, 40).mean() for group in groups))
    if not fits(scale, limit if np.ptp(ground) >= 24 else MAX_MISFIT):
        return None
    is_reversed = scale.polarisation is None and np.median(_nearest(groups[0], scale)[0]) > 0.6 * LEVELS
    return scale._replace(power_db=scale.power_db[::-1]) if is_reversed else scale


def read_power(plot: Pixels, scale: ColourScale) -> Power:
    """Turn a plot's colours back into power."""
    coarse = _as_rgb(plot).astype(np.int32) >> 2
    keys = coarse[..., 0] << 12 | coarse[..., 1] << 6 | coarse[..., 2]
    present = np.flatnonzero(np.bincount(keys.ravel()))
    indices, distances = np.zeros(2**18, np.intp), np.zeros(2**18, np.float32)
    indices[present], distances[present] = _nearest((present[:, None] >> (12, 6, 0) & 63) * 4 + 1.5, scale)
    index, distance = indices[keys], distances[keys]
    power = scale.power_db.astype(np.float32)[index]
    is_foreign = distance > max(MIN_FOREIGN, 5 * np.quantile(distance[::3, ::3], 0.75))
    # A thin line hides little, so its neighbours stand in for it.
    known = (~cv2.dilate(is_foreign.view(np.uint8), np.ones((2, 2), np.uint8)).view(bool)).astype(np.float32)
    around = cv2.blur(known, (5, 5))
    filled = np.where(
        around > 0.1, cv2.blur(power * known, (5, 5)) / np.maximum(around, 0.1), np.median(power[::3, ::3])
    )
    power = np.where(is_foreign, filled, power)
    return Power(_above_noise(power), is_foreign, None if scale.polarisation is None else scale.polarisation[index])


def echo_cells(snr_db: Pixels) -> Pixels:
    """Return where the power stands out from the noise, and is not just the skirt of a strong echo."""
    smooth = cv2.blur(snr_db, (3, 3))
    # The quietest heights show how far noise alone reaches.
    reach, smooth_reach = (np.quantile(np.quantile(each[::2], 0.97, axis=1), 0.15) for each in (snr_db, smooth))
    floor = np.maximum(max(ECHO_THRESHOLD_DB, min(1.7 * reach, reach + 5)), snr_db.max(axis=0) - DYNAMIC_RANGE_DB)
    return (snr_db >= floor) & (smooth >= max(1.3 * smooth_reach, ECHO_THRESHOLD_DB / 2))


def _above_noise(power: Pixels) -> Pixels:
    # Strong spread can fill most heights, so the usual power counts only if it is close to the lowest.
    lowest, usual = np.quantile(power[::2], (0.1, 0.4), axis=0).astype(np.float32)
    excess = np.maximum(usual - lowest - MAX_NOISE_RANGE_DB, 0)[None]
    # Spread covers many frequencies, and interference only a few.
    excess = cv2.morphologyEx(excess, cv2.MORPH_OPEN, np.ones((1, power.shape[1] // 50 | 1), np.uint8))
    snr_db = power - usual + excess
    # A grid line whose colour is on the scale raises a whole row.
    lowest, usual = np.quantile(snr_db[:, ::2], (0.15, 0.5), axis=1).astype(np.float32)
    is_inner = np.abs(np.linspace(-0.5, 0.5, len(power))) < 0.5 - EDGE_SHARE
    return snr_db - (usual * (thin_lines(lowest > 2) & is_inner))[:, None]


def _as_rgb(pixels: Pixels) -> Pixels:
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


def _nearest(colours: Pixels, scale: ColourScale) -> tuple[Pixels, Pixels]:
    """Return the index of each colour's nearest on the scale, and the distance to it."""
    found, wanted = (each.astype(np.float32) @ _TO_LUMA_CHROMA for each in (colours, scale.colours))
    index = ((wanted**2).sum(axis=1) - 2 * found @ wanted.T).argmin(axis=1)
    return index, np.linalg.norm(found - wanted[index], axis=1)


def _scale_of_bars(pixels: Pixels, grey: Pixels, bars: tuple[Frame, ...]) -> ColourScale | None:
    scales = [scale for bar in bars if (scale := _scale_of_bar(pixels, grey, bar))]
    # Each of a pair of bars runs from black to one pure colour.
    tops = [(scale.colours[-LEVELS // 8], scale) for scale in scales if scale.colours[0].max() < 40]
    by_hue = {int(hue(top.astype(np.uint8))): scale for top, scale in tops if np.ptp(top) > 120}
    red, green = ([s for h, s in by_hue.items() if hue_distance(np.array(h), wanted) < 18] for wanted in (0, 55))
    return _two_modes(red[0], green[0]) if red and green else next(iter(scales), None)


def _two_modes(ordinary: ColourScale, extraordinary: ColourScale) -> ColourScale:
    """VIPIR's pictures have a red scale for the ordinary mode, and a green one for the extraordinary."""
    colours, power_db = (np.concatenate(pair) for pair in zip(ordinary[:2], extraordinary[:2], strict=True))
    modes = np.repeat(np.array([ORDINARY, EXTRAORDINARY], np.uint8), LEVELS)
    return ColourScale(colours, power_db, ordinary.is_calibrated and extraordinary.is_calibrated, modes)


def _scale_of_bar(pixels: Pixels, grey: Pixels, bar: Frame) -> ColourScale | None:
    upright = bar.height > bar.width
    patch = _as_rgb(pixels[bar.inside])
    patch = patch[::-1] if upright else patch.transpose(1, 0, 2)
    length, width = patch.shape[:2]
    steps = np.linspace(1, length - 2, LEVELS).round().astype(int)
    middle = patch[steps, width // 4 : width - width // 4]
    colours = np.median(middle, axis=1)
    jumps = np.abs(np.diff(colours, axis=0)).max(axis=1)
    if np.ptp(middle, axis=1).mean() > 25 or np.ptp(colours, axis=0).max() < 80 or np.count_nonzero(jumps > 1) < 6:
        return None
    side: Side = "right" if upright else "bottom"
    margin = read_margin(grey, bar, side, max(length // 4, 50))
    numbered = sorted(
        (bar.bottom - label.position if upright else label.position - bar.left, number)
        for label in margin.labels
        if (number := label.number) is not None
    )
    positions, numbers = np.array(numbered).reshape(-1, 2).T
    if len(numbers) >= 3 and (slopes := np.diff(numbers) / np.maximum(np.diff(positions), 1)).min() > 0:
        beyond = np.minimum(steps - positions[0], 0) * slopes[0] + np.maximum(steps - positions[-1], 0) * slopes[-1]
        power_db = np.interp(steps, positions, numbers) + beyond
        if PLAUSIBLE_SPAN_DB[0] <= np.ptp(power_db) <= PLAUSIBLE_SPAN_DB[1] and slopes.max() < 6 * slopes.min():
            title = read_title(grey, bar, side, margin.depth)
            return ColourScale(colours, power_db, not any(word in title for word in ("doppler", "m/s", "hz", "deg")))
    return ColourScale(colours, np.linspace(0, USUAL_SPAN_DB, LEVELS))


@cache
def _common_scales() -> list[ColourScale]:
    from matplotlib import colormaps  # slow to load, and most stations' pictures never need it

    steps = np.linspace(0, 1, LEVELS)
    parula = cv2.applyColorMap((steps * 255).astype(np.uint8), cv2.COLORMAP_PARULA).reshape(-1, 3)[:, ::-1]
    maps = [colormaps[name](steps)[:, :3] * 255 for name in ("gray", *_MATPLOTLIB_MAPS.split())]
    red, green = (ColourScale(np.outer(steps, top), steps * USUAL_SPAN_DB) for top in ((255, 0, 0), (128, 255, 0)))
    return [*(ColourScale(colours, steps * USUAL_SPAN_DB) for colours in (*maps, parula)), _two_modes(red, green)]
