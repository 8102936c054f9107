"""Separating the echoes in a plot from its paper, its noise and whatever else is drawn there."""

from dataclasses import replace

import cv2
import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.pictures import annotations
from echowatch.ingest.ionograms.pictures.colour_scale import EDGE_SHARE, ColourScale, echo_cells, read_power
from echowatch.ingest.ionograms.pictures.colours import MIN_CHROMA, background, brightness, chroma, contrast, hue
from echowatch.ingest.ionograms.pictures.legends import Legend, colour_codes, named_modes, red_and_green_modes
from echowatch.ingest.ionograms.pictures.panels import Panel
from echowatch.ingest.ionograms.pictures.plot_axes import Axes
from echowatch.ingest.ionograms.pictures.plot_frame import Pixels
from echowatch.ingest.ionograms.sounding import (
    AMPLITUDE_STEP_DB,
    EXTRAORDINARY,
    FULL_CELL,
    MAX_CELLS_PER_AXIS,
    ORDINARY,
    Echoes,
)
from echowatch.ingest.ionograms.sweep import HEIGHT_LIMITS_KM

MIN_CONTRAST = 60
MIN_TEXT_PIXELS = 50
# Against the lowest colour of an unknown colour map, the next few colours are still noise.
MIN_COLOUR_MAP_CONTRAST = 110
MIN_BACKGROUND_SHARE = {"framed": 0.3, "bare": 0.7}
# Sounders have no more ranges or frequencies than this, so the finer cells of a large picture would only take up space.
MAX_CELLS = 512


def digisonde_echoes(plot: Pixels, axes: Axes, legend: Legend) -> Echoes:
    """Return the echoes on a Digisonde's page. Its grid, text and density profile are black, white or grey."""
    mask = cv2.compare(chroma(plot), MIN_CHROMA, cv2.CMP_GT)
    if annotations.erase_ruled_lines(mask):
        annotations.erase_yellow_strokes(mask, plot)
    cells, colours = _lit_colours(mask, plot)
    codes = colour_codes(colours)
    # Only colours that the legend lacks can be someone's notes. SAO Explorer's black pages are spared the search,
    # since its own curves always add such colours.
    if plot[::50, ::50].mean() > 100 and np.count_nonzero(~legend.has(codes)) > MIN_TEXT_PIXELS + codes.size / 100:
        annotations.erase_coloured_text(mask, plot)
    return _echoes(mask, axes, _modes_at(mask, cells, legend.modes.take(codes)))


def drawn_echoes(plot: Pixels, panel: Panel) -> Echoes:
    """Return the echoes of a plot that draws them as dots on plain paper."""
    paper, share = background(plot)
    if share < MIN_BACKGROUND_SHARE["framed" if panel.is_framed else "bare"]:
        raise BadInput("no ionogram plot was found in the picture: it has no plain background or known colour scale")
    ink = contrast(plot, paper)
    if np.ptp(paper) >= MIN_CHROMA / 2:
        return _echoes(_plain_mask(ink > MIN_COLOUR_MAP_CONTRAST, ink), panel.axes)
    if plot.ndim == 2:
        return _echoes(_plain_mask(_monochrome_echoes(ink), ink), panel.axes)
    strength = chroma(plot)
    mask = cv2.compare(strength, MIN_CHROMA, cv2.CMP_GT)
    grey_ink = ink * (cv2.dilate(strength, np.ones((3, 3), np.uint8)) <= MIN_CHROMA)
    if annotations.erase_ruled_lines(mask):
        annotations.erase_yellow_strokes(mask, plot)
    words = annotations.find_words(grey_ink) if mask.any() else []
    keys = [(name, _key_hue(plot[key.inside])) for name, key in annotations.erase_legend_keys(mask, words)]
    annotations.erase_coloured_text(mask, plot)
    annotations.erase_boxes(mask)
    grey_mask = _plain_mask(_monochrome_echoes(grey_ink), grey_ink)
    if _are_grey_echoes(_thick(grey_mask), mask):
        return _echoes(grey_mask, panel.axes)
    cells, colours = _lit_colours(mask, plot)
    hues = hue(colours)
    if (modes := named_modes(keys)) is None and len(keys) < 2:
        modes = red_and_green_modes(hues, cells % mask.shape[1])
    return _echoes(mask, panel.axes, None if modes is None else _modes_at(mask, cells, modes[hues]))


def power_echoes(plot: Pixels, axes: Axes, scale: ColourScale) -> Echoes:
    """Return the echoes of a plot whose colours stand for power."""
    snr_db, is_foreign, modes = read_power(plot, scale)
    snr_db[_is_overlay(plot, snr_db, is_foreign) | _is_own_pulse(snr_db, axes)[:, None]] = 0
    size = [min(side, MAX_CELLS) for side in snr_db.shape[::-1]]
    snr_db = cv2.resize(snr_db, size, interpolation=cv2.INTER_AREA)
    mask = echo_cells(snr_db).view(np.uint8) * np.uint8(255)
    if modes is not None:
        modes = cv2.resize(modes, size, interpolation=cv2.INTER_NEAREST_EXACT) & mask
    echoes = _echoes(mask, axes, modes)
    if not scale.is_calibrated:
        return echoes
    amplitude_db = (snr_db.clip(0, 240) / AMPLITUDE_STEP_DB).round().astype(np.uint8) * np.uint8(AMPLITUDE_STEP_DB)
    return replace(echoes, amplitude_db=cv2.flip(amplitude_db & mask, 0))


def _is_overlay(plot: Pixels, snr_db: Pixels, is_foreign: Pixels) -> Pixels:
    """Find the legends, text and boxes over a plot of power, whether or not their colours are on its scale."""
    ink = (snr_db.clip(0) * (255 / max(snr_db.max(), 1))).astype(np.uint8)
    ink[is_foreign] = 255
    kept = np.full_like(ink, 255)
    annotations.erase_words(kept, annotations.find_words(ink * (ink > 150)))
    patches = cv2.morphologyEx(is_foreign.view(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    for left, top, width, height, area in cv2.connectedComponentsWithStats(patches)[2][1:].tolist():
        if width >= 20 and height >= 10 and area > 0.4 * width * height:
            kept[max(top - 2, 0) : top + height + 2, max(left - 2, 0) : left + width + 2] = 0
    lit = cv2.compare(ink, 100, cv2.CMP_GT)
    unboxed = lit.copy()
    annotations.erase_labelled_patches(unboxed, brightness(plot))
    annotations.erase_boxes(unboxed)
    annotations.erase_ruled_lines(unboxed)
    return (kept == 0) | (lit > unboxed)


def _is_own_pulse(snr_db: Pixels, axes: Axes) -> Pixels:
    """Find the rows that hold the transmitter's pulse, which is heard at all frequencies."""
    rows = len(snr_db)
    fractions = 1 - (np.arange(rows) + 0.5) / rows
    is_band = (np.abs(fractions - 0.5) > 0.5 - EDGE_SHARE) & ((snr_db > 9).mean(axis=1) > 0.35)
    is_band = np.convolve(is_band, np.ones(3 + 2 * (rows // 300)), "same") > 0
    if axes.height_km and axes.height_km.low < HEIGHT_LIMITS_KM[0]:
        is_band |= fractions < axes.height_km.fraction(HEIGHT_LIMITS_KM[0])
    return is_band


def _plain_mask(lit: Pixels, ink: Pixels) -> Pixels:
    mask = lit.view(np.uint8) * np.uint8(255)
    annotations.erase_ruled_lines(mask)
    annotations.erase_dotted_lines(mask)
    annotations.erase_boxes(mask)
    words = annotations.find_words(ink)
    annotations.erase_legend_keys(mask, [word for word in words if word.is_certain])
    annotations.erase_words(mask, words)
    return mask


def _monochrome_echoes(ink: Pixels) -> Pixels:
    """Find the echoes in a grey plot. In a grey copy of a coloured one, they are the mid-tones."""
    lit, darkest = ink > MIN_CONTRAST, ink > 235
    # The blurred edges of black echoes are mid-tones too.
    apart = lit.view(np.uint8) > cv2.dilate(darkest.view(np.uint8), np.ones((5, 5), np.uint8))
    if np.count_nonzero(_thick(apart.view(np.uint8))) <= np.count_nonzero(darkest) / 8:
        return lit
    # Black that is too thick for a curve is echoes as well.
    return (lit & ~darkest) | cv2.morphologyEx(darkest.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).view(
        bool
    )


def _are_grey_echoes(grey_dots: Pixels, coloured: Pixels) -> bool:
    """Echoes come in many pieces, and a curve in few. If the echoes are grey, the colours are only remarks."""
    if np.count_nonzero(coloured) > 2 * np.count_nonzero(grey_dots):
        return False
    grey_pieces, coloured_pieces = (cv2.connectedComponents(each)[0] for each in (grey_dots, coloured))
    return bool(coloured_pieces <= max(grey_pieces, 10))


def _key_hue(key: Pixels) -> int:
    return int(hue(key).flat[chroma(np.ascontiguousarray(key)).argmax()])


def _thick(mask: Pixels) -> Pixels:
    return cv2.erode(mask, np.ones((2, 2), np.uint8))


def _lit_colours(mask: Pixels, plot: Pixels) -> tuple[Pixels, Pixels]:
    """Return the flat index and the colour of each lit pixel."""
    cells = np.flatnonzero(mask > 0)
    return cells, plot.reshape(-1, 3).take(cells, axis=0)


def _modes_at(mask: Pixels, cells: Pixels, modes: Pixels) -> Pixels:
    polarisation = np.zeros_like(mask)
    polarisation.put(cells, modes)
    return polarisation & mask


def _echoes(mask: Pixels, axes: Axes, modes: Pixels | None = None) -> Echoes:
    if max(mask.shape) > MAX_CELLS_PER_AXIS:
        mask = _reduced(mask)
        if modes is not None:
            ordinary, extraordinary = (
                _reduced(cv2.compare(modes, mode, cv2.CMP_EQ)) & mode for mode in (ORDINARY, EXTRAORDINARY)
            )
            modes = (ordinary | extraordinary) & mask
    polarisation = None if modes is None else cv2.flip(modes, 0)
    return Echoes(cv2.flip(mask, 0) & FULL_CELL, axes.height_km, axes.frequency_mhz, polarisation)


def _reduced(mask: Pixels) -> Pixels:
    size = [min(side, MAX_CELLS) for side in mask.shape[::-1]]
    return cv2.compare(cv2.resize(mask, size, interpolation=cv2.INTER_AREA), 63, cv2.CMP_GT)
