"""The input of a model that sees an ionogram's own picture, as the paper's networks do."""

from collections.abc import Mapping
from typing import Any, Literal

import cv2
import numpy as np

from echowatch.detectors.spread_f.planes import PLANES
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.pictures.picture import decode_picture
from echowatch.ingest.ionograms.sounding import GRID_SIZE, Picture, Sounding

Framing = Literal["whole", "cropped"]
# A model that sees pictures has this key in its card.
FRAMING = "framing"
# The paper's size.
SIDE = 300
# A network has one input, so each colour of the picture is folded into four more planes of the grid's size.
INPUT_SHAPE = (len(PLANES) + 3 * 4, GRID_SIZE, GRID_SIZE)
PICTURE, PLOT = "picture", "plot"


def with_picture(planes: Array, picture: Picture | None, framing: Framing) -> Array:
    """Add a picture to a sounding's planes. Without one the new planes are zero, and the network draws the echoes."""
    square = np.zeros((2 * GRID_SIZE, 2 * GRID_SIZE, 3), np.uint8)
    if picture:
        square[:SIDE, :SIDE] = np.atleast_3d(_framed(picture, framing))
    folded = square.reshape(GRID_SIZE, 2, GRID_SIZE, 2, 3).transpose(4, 1, 3, 0, 2)
    return np.concatenate([planes, folded.reshape(-1, GRID_SIZE, GRID_SIZE)])


def picture_in(planes: Array) -> Array | None:
    """Return the RGB picture in a network's input, or None if it has none."""
    if not (folded := planes[len(PLANES) :]).any():
        return None
    square = folded.reshape(3, 2, 2, GRID_SIZE, GRID_SIZE).transpose(3, 1, 4, 2, 0)
    return square.reshape(2 * GRID_SIZE, 2 * GRID_SIZE, 3)[:SIDE, :SIDE]


def _framed(picture: Picture, framing: Framing) -> Array:
    pixels = decode_picture(picture.content)
    if framing == "cropped":
        left, top, right, bottom = np.rint(np.multiply(picture.plot, pixels.shape[1::-1] * 2)).astype(int)
        pixels = pixels[top:bottom, left:right]
    return cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def picture_arrays(sounding: Sounding) -> dict[str, Array]:
    """Return what a sample keeps of a picture. It is empty for a raw sounding, and absent if the picture is lost."""
    if not sounding.picture and sounding.form == "picture":
        return {}
    content, plot = sounding.picture or (b"", ())
    return {PICTURE: np.frombuffer(content, np.uint8), PLOT: np.array(plot, np.float64)}


def sample_input(card: Mapping[str, Any], arrays: Mapping[str, Array]) -> Array:
    """Return a sample's input for the model with this card."""
    if FRAMING not in card:
        return arrays["input"]
    if PICTURE not in arrays:
        raise BadInput("the model sees pictures, but the dataset lacks some: make it again from the ionograms' files")
    picture = Picture(arrays[PICTURE].tobytes(), tuple(arrays[PLOT])) if arrays[PICTURE].size else None
    return with_picture(arrays["input"], picture, card[FRAMING])
