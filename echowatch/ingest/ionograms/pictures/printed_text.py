"""Reading a line of printed text with a very small network, which `scripts/train_text_reader.py` makes."""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from echowatch.ingest.ionograms.pictures.plot_frame import Pixels

WEIGHTS = Path(__file__).with_name("printed_text.npz")
# The first entry stands for no character. Case is not told apart, and "^" comes before a raised number.
ALPHABET = "_ 0123456789abcdefghijklmnopqrstuvwxyz.,:-+/()[]^"
TEXT_HEIGHT, MARGIN, GAP = 16, 2, 8
MAX_WIDTH = 1600
# The network gives one answer for this many columns.
STEP = 2


class Reading(NamedTuple):
    """A line of text in lower case, and how probable its characters are."""

    text: str
    confidence: float
    """The probability of the most doubtful character."""
    mean_confidence: float


def read_line(ink: Pixels) -> Reading:
    """Read a picture of one word or line, as ink that is bright on a ground of 0."""
    return _read(ink.tobytes(), ink.shape)


@lru_cache(1024)
def _read(pixels: bytes, shape: tuple[int, int]) -> Reading:
    """Cached, because a station prints the same words in every picture."""
    return _decode(_network(standard_strip(np.frombuffer(pixels, np.uint8).reshape(shape))))


def standard_strip(ink: Pixels) -> Pixels:
    """Crop text to its ink, and bring it to the height and brightness that the network takes."""
    peak = max(float(ink.max()), 1.0)
    left, top, width, height = cv2.boundingRect((ink >= min(0.4 * peak, ink.max())).view(np.uint8))
    size = (min(STEP * max(round(width * TEXT_HEIGHT / height / STEP), 1), MAX_WIDTH), TEXT_HEIGHT)
    text = ink[top : top + height, left : left + width].astype(np.float32) / peak
    text = cv2.resize(text, size, interpolation=cv2.INTER_AREA if height > TEXT_HEIGHT else cv2.INTER_LINEAR)
    return cv2.copyMakeBorder(text, MARGIN, MARGIN, GAP, GAP, cv2.BORDER_CONSTANT)


def ink_runs(has_ink: ArrayLike, max_gap: float = 0) -> list[slice]:
    """Return the runs of set flags in a row, bridging gaps of up to `max_gap`."""
    where = np.flatnonzero(has_ink)
    if not where.size:
        return []
    breaks = np.flatnonzero(np.diff(where) > max_gap + 1)
    starts, lasts = where[np.append(0, breaks + 1)].tolist(), where[np.append(breaks, -1)].tolist()
    return [slice(start, last + 1) for start, last in zip(starts, lasts, strict=True)]


def _network(strip: Pixels) -> Pixels:
    """Return the probability of each character at each step along the strip."""
    first, second, third, fourth, last = _layers()
    features = np.maximum(_convolve(strip[..., None], *first), 0)
    features = np.maximum(features[::2], features[1::2])
    features = np.maximum(_convolve(np.maximum(features[:, ::2], features[:, 1::2]), *second), 0)
    features = np.maximum(features[::2], features[1::2]).transpose(1, 2, 0).reshape(1, features.shape[1], -1)
    for layer in (third, fourth):
        features = np.maximum(_convolve(features, *layer), 0)
    scores = _convolve(features, *last)[0]
    scores = np.exp(scores - scores.max(axis=1, keepdims=True))
    return scores / scores.sum(axis=1, keepdims=True)


def _convolve(features: Pixels, kernel: Pixels, bias: Pixels) -> Pixels:
    rows, columns = kernel.shape[:2]
    padded = np.pad(features, ((rows // 2,) * 2, (columns // 2,) * 2, (0, 0)))
    return np.tensordot(sliding_window_view(padded, kernel.shape[:3])[:, :, 0], kernel, 3) + bias


@cache
def _layers() -> list[tuple[Pixels, Pixels]]:
    with np.load(WEIGHTS) as stored:
        arrays = [stored[name].astype(np.float32) for name in stored.files]
    return list(zip(arrays[::2], arrays[1::2], strict=True))


def _decode(scores: Pixels) -> Reading:
    """A run of steps with the same answer is one character."""
    best = scores.argmax(axis=1)
    starts = np.flatnonzero(np.diff(best, prepend=-1))
    peaks = np.maximum.reduceat(scores.max(axis=1), starts)
    text = "".join(ALPHABET[index] for index in best[starts] if index)
    peaks = peaks[best[starts] > 1]
    return Reading(" ".join(text.split()), float(peaks.min(initial=1)), float(peaks.mean()) if peaks.size else 1.0)
