"""The class that the network gives each echo, and the small form in which the catalogue keeps it."""

import zlib
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.planes import Indices
from echowatch.engines.bundle import Outputs
from echowatch.ingest.ionograms.sounding import GRID_SIZE, EchoGrid

MAP_SIZE = GRID_SIZE // 2


class LabelMap(NamedTuple):
    """The network's labels, on a square that covers the sounding. Row 0 is the lowest height."""

    classes: EchoGrid
    """The EchoClass of each cell. Empty cells count as noise."""
    extraordinary: NDArray[np.bool_]
    """Where the F trace has only its extraordinary mode."""


def label_map(outputs: Outputs) -> LabelMap:
    """Read the labels from the network's outputs. The models of echowatch 0.2 mark only the F trace, and coarsely."""
    if "echo_maps" not in outputs:
        trace = _resized((outputs["trace_map"][0] > 0.5) * np.uint8(EchoClass.F_REGION), (MAP_SIZE, MAP_SIZE))
        return LabelMap(trace, np.zeros(trace.shape, bool))
    *chances, extraordinary = outputs["echo_maps"]
    classes, best = np.zeros(extraordinary.shape, np.uint8), chances[0]
    for index, chance in enumerate(chances[1:], 1):
        classes[chance > best] = index
        best = np.maximum(best, chance)
    return LabelMap(classes, extraordinary > 0.5)


def map_cells(rows: Indices, columns: Indices, shape: tuple[int, ...]) -> Indices:
    """Return the flat index of the map's cell that holds each of these cells of a grid."""
    return (MAP_SIZE * _places(shape[0])).take(rows) + _places(shape[1]).take(columns)


@lru_cache(256)
def _places(size: int) -> Indices:
    return (2 * np.arange(size) + 1) * MAP_SIZE // (2 * size)


def pack_labels(labels: LabelMap) -> bytes:
    """Compress the classes to a few hundred bytes."""
    return zlib.compress(labels.classes.tobytes(), 3)


def unpack_labels(packed: bytes, shape: tuple[int, ...]) -> EchoGrid:
    """Return the EchoClass of each cell of a sounding's grid. It means nothing where the grid has no echo."""
    return _resized(np.frombuffer(zlib.decompress(packed), np.uint8).reshape(MAP_SIZE, MAP_SIZE), shape)


def _resized(classes: EchoGrid, shape: tuple[int, ...]) -> EchoGrid:
    return cv2.resize(classes, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
