"""The polarisation that an echo's colour stands for, from the legends that are known."""

import re
from functools import cache, lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.colours import MIN_CHROMA, chroma, hue, hue_distance
from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, ORDINARY

# Hues as `colours.hue` gives them. Both of the Digisonde's legends start with these, in this order.
CYAN, MAGENTA, RED, GREEN, BLUE = 94, 154, 174, 60, 125
VERTICAL_HUES, GREEN_HUES = slice(160, 180), slice(40, 76)
MAX_KEYS = 24
_ORDINARY_NAME = re.compile(r"v?[o0]([-+ ].*)?|ordinary.*|[o0]mode")
_EXTRAORDINARY_NAME = re.compile(r"v?x([-+ ].*)?|extra.*|xmode")


class Legend(NamedTuple):
    """What a Digisonde's legend says about each colour, by its `colour_codes`."""

    modes: Pixels
    swatches: bytes

    def has(self, codes: Pixels) -> Pixels:
        """Return whether each colour is one of the legend's, even if a curve over it has darkened it."""
        return _shades(self.swatches).take(codes)


def colour_codes(colours: Pixels) -> Pixels:
    """Return a 16-bit number for each RGB colour."""
    if not colours.size:
        return np.zeros(0, np.uint16)
    return cv2.cvtColor(colours.reshape(1, -1, 3), cv2.COLOR_RGB2BGR565).view(np.uint16).ravel()


def digisonde_legend(pixels: Pixels, frame: Frame) -> Legend | None:
    """Return the legend that stands to the right of a Digisonde's plot, or None if there is none."""
    if pixels.ndim == 2:
        return None
    step = max(frame.width // 100, 2)
    strip = pixels[
        frame.top : frame.top + frame.height * 3 // 4 : 2, frame.right + step : frame.right + 9 * step : step
    ]
    return _legend(strip.tobytes(), strip.shape) if strip.size else None


@lru_cache(16)
def _legend(data: bytes, shape: tuple[int, ...]) -> Legend | None:
    strip = np.frombuffer(data, np.uint8).reshape(shape)
    hues, is_coloured = hue(strip), chroma(strip) > MIN_CHROMA
    keys = [
        ((hue_distance(hues, key) <= 5) & is_coloured).sum(axis=1) >= 2 for key in (CYAN, MAGENTA, RED, GREEN, BLUE)
    ]
    starts = [int(key.argmax()) for key in keys]
    if min(key.sum() for key in keys[:4]) < 2 or starts[:4] != sorted(starts[:4]):
        return None
    # The Doppler legend ends with its greens, and the direction legend goes on to blue.
    return Legend(_digisonde_modes(shows_direction=bool(keys[4][starts[3] :].sum() >= 2)), data)


@lru_cache(16)
def _shades(swatches: bytes) -> Pixels:
    colours = np.frombuffer(swatches, np.uint8).reshape(-1, 3)
    _, first, counts = np.unique(colour_codes(colours), return_index=True, return_counts=True)
    keys = colours[first[np.argsort(counts)[-MAX_KEYS:]]]
    shades = np.linspace(0, 1, 256)[:, None, None] * keys + np.arange(0, 6, 0.5)[:, None, None, None]
    is_shade = np.zeros(2**16, bool)
    is_shade[colour_codes(shades.clip(0, 255).astype(np.uint8))] = True
    return is_shade


@cache
def _digisonde_modes(shows_direction: bool) -> Pixels:
    """Return the polarisation of each colour. Under the direction legend, that of an oblique echo is not known."""
    modes = np.full(180, 0 if shows_direction else ORDINARY, np.uint8)
    modes[VERTICAL_HUES] = modes[0] = ORDINARY
    modes[GREEN_HUES] = EXTRAORDINARY
    codes = np.arange(2**16, dtype=np.uint16).view(np.uint8).reshape(1, -1, 2)
    return modes[hue(cv2.cvtColor(codes, cv2.COLOR_BGR5652RGB))[0]]


def named_modes(keys: list[tuple[str, int]]) -> Pixels | None:
    """Return the polarisation of each hue, given the name and hue of a legend's keys. It must name both modes."""
    modes = [
        ORDINARY if _ORDINARY_NAME.fullmatch(name) else EXTRAORDINARY if _EXTRAORDINARY_NAME.fullmatch(name) else 0
        for name, _ in keys
    ]
    if not {ORDINARY, EXTRAORDINARY} <= set(modes):
        return None
    distances = np.array([hue_distance(np.arange(180), key) for _, key in keys])
    # Of two keys with much the same hue, the one that names a mode counts.
    nearest = (distances + 3 * (np.array(modes) == 0)[:, None]).argmin(axis=0)
    return np.array(modes, np.uint8)[nearest] * (distances.min(axis=0) <= 12)


def red_and_green_modes(hues: Pixels, columns: Pixels) -> Pixels | None:
    """Return the polarisation of each hue in a plot of red and green echoes, as SAO Explorer draws O and X.

    Some programs exchange the two colours, so the green echoes must also lie at the higher frequencies.
    """
    modes = np.zeros(180, np.uint8)
    modes[VERTICAL_HUES] = modes[:8] = ORDINARY
    modes[GREEN_HUES] = EXTRAORDINARY
    red, green = (columns[modes[hues] == mode] for mode in (ORDINARY, EXTRAORDINARY))
    if red.size + green.size < 0.7 * hues.size or min(red.size, green.size) <= 0.05 * hues.size:
        return None
    return modes if np.median(green) > np.median(red) else None
