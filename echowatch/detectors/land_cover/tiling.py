"""Classifying a raster of any size from overlapping tiles, which fade into each other so that no seam shows."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import TILE, Levels
from echowatch.engines.engine import Engine
from echowatch.errors import EngineError

OUTPUT = "probability"
STRIDE, OVERLAP = 192, 64
# A tile's outermost pixels have too little around them, and count for nothing.
RIM = 8
# Enlarging the coarsest output takes this many pixels beyond those wanted.
HALO = 4
LEAD = 32 + HALO
MIN_CONFIDENCE = 0.5
CHUNK_COLUMNS = 1024

Probabilities = NDArray[np.float32]
Read = Callable[[range, range], Levels]
"""Gives these rows and columns, with zeros where there is no data."""


class Strip(NamedTuple):
    """Some whole rows of a classified raster."""

    top: int
    levels: Levels
    classes: NDArray[np.uint8]
    confidence: Probabilities
    probabilities: Probabilities | None = None
    """Of each class, if they were asked for."""


def classify(
    read: Read,
    shape: tuple[int, int],
    engine: Engine,
    map_function: Callable[..., Iterator[Any]] = map,
    with_probabilities: bool = False,
) -> Iterator[Strip]:
    """Classify a raster in strips, from the top down. Give a pool's `map` to use more than one core."""
    height, width = shape
    scale = _output_scale(engine)
    lefts = range(0, width + LEAD + HALO - RIM, STRIDE)
    carried = np.zeros((len(CLASSES), OVERLAP // scale, (lefts[-1] + TILE) // scale), np.float32)
    for top in range(-LEAD, height - HALO, STRIDE):
        levels = read(range(top, top + TILE), range(-LEAD, lefts[-1] + TILE - LEAD))
        sums = np.pad(carried, ((0, 0), (0, STRIDE // scale), (0, 0)))
        filled = [left for left in lefts if levels[0, :, left : left + TILE].any()]
        batches = [filled[first : first + engine.batch_size] for first in range(0, len(filled), engine.batch_size)]
        for batch, outputs in zip(batches, map_function(partial(_run_tiles, engine, levels), batches), strict=True):
            for left, output in zip(batch, outputs, strict=True):
                sums[:, :, left // scale : (left + TILE) // scale] += output
        carried = sums[:, STRIDE // scale :]
        rows = slice(max(HALO, -top), min(HALO + STRIDE, height - top))
        own = levels[:, rows, LEAD : LEAD + width]
        strip = Strip(top + rows.start, own, np.zeros(own.shape[1:], np.uint8), np.zeros(own.shape[1:], np.float32))
        if with_probabilities:
            strip = strip._replace(probabilities=np.zeros((len(CLASSES), *own.shape[1:]), np.float32))
        list(map_function(partial(_choose_classes, sums, scale, rows, strip), range(0, width, CHUNK_COLUMNS)))
        yield strip


def classify_whole(levels: Levels, engine: Engine) -> NDArray[np.uint8]:
    """Classify a raster that is in memory."""
    return np.vstack([strip.classes for strip in strips_of(levels, engine)])


def strips_of(levels: Levels, engine: Engine) -> Iterator[Strip]:
    """Classify a raster that is in memory, in strips."""
    padded = np.pad(levels, ((0, 0), (LEAD, 2 * TILE), (LEAD, 2 * TILE)))

    def read(rows: range, columns: range) -> Levels:
        return padded[:, rows.start + LEAD : rows.stop + LEAD, columns.start + LEAD : columns.stop + LEAD]

    return classify(read, levels[0].shape, engine)


def _output_scale(engine: Engine) -> int:
    output = engine.bundle.probe_outputs.get(OUTPUT, np.empty(()))
    for scale in (1, 2, 4):
        if output.shape[1:] == (len(CLASSES), TILE // scale, TILE // scale):
            return scale
    raise EngineError(f"{engine.bundle.folder}: the model does not give five probabilities at 256, 128 or 64 pixels")


def _run_tiles(engine: Engine, levels: Levels, lefts: list[int]) -> Probabilities:
    """Return each tile's probabilities, faded towards its edges."""
    probability = engine.run(np.stack([levels[:, :, left : left + TILE] for left in lefts]))[OUTPUT]
    centres = (np.arange(probability.shape[-1], dtype=np.float32) + 0.5) * TILE / probability.shape[-1]
    fade = np.clip((np.minimum(centres, TILE - centres) - RIM) / (OVERLAP - 2 * RIM), 0, 1)
    return probability * np.outer(fade, fade)


def _choose_classes(sums: Probabilities, scale: int, rows: slice, strip: Strip, first: int) -> None:
    """Fill in one chunk of the strip's columns."""
    columns = slice(first, first + CHUNK_COLUMNS)
    if not (valid := strip.levels[0, :, columns] > 0).any():
        return
    left = first + LEAD - HALO
    near = sums[:, : (STRIDE + 2 * HALO) // scale, left // scale : (left + CHUNK_COLUMNS + 2 * HALO) // scale]
    shares = near / np.maximum(near.sum(axis=0), 1e-6)
    planes = [cv2.resize(share, None, fx=scale, fy=scale)[rows, HALO : HALO + valid.shape[1]] for share in shares]
    # Only one class can have more than half.
    classes = sum((plane > MIN_CONFIDENCE) * np.uint8(code) for code, plane in enumerate(planes, 1))
    strip.classes[:, columns] = classes * valid
    strip.confidence[:, columns] = reduce(np.maximum, planes)
    if strip.probabilities is not None:
        strip.probabilities[:, :, columns] = planes
