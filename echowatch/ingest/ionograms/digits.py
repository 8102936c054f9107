"""Reading a short printed number by comparing its digits with templates."""

from functools import cache

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from echowatch.ingest.ionograms.plot_frame import Pixels

CELL = (12, 16)
INK = 110
# A digit with its spacing is about this wide for its height, in the faces that plots use.
DIGIT_ASPECT = 0.78


def ink_runs(has_ink: Pixels, max_gap: int = 0) -> list[slice]:
    """The stretches of a row of flags that are set, bridging gaps up to `max_gap`."""
    where = np.flatnonzero(has_ink)
    parts = np.split(where, np.flatnonzero(np.diff(where) > max_gap + 1) + 1) if where.size else []
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]


def read_number(word: Pixels) -> float | None:
    """`word` is ink from 0 to 255, cropped to the number. Misreadings happen, so check the result."""
    height, text = len(word), ""
    for run in ink_runs(word.max(axis=0) > INK):
        glyph = word[:, run]
        if glyph[: height * 2 // 3].max() <= INK:
            text += "."
            continue
        touching = max(1, round(glyph.shape[1] / height / DIGIT_ASPECT))
        for digit in np.array_split(glyph, touching, axis=1):
            text += str(int((_templates() @ _features(digit)).argmax()) % 10)
    return float(text) if text.replace(".", "", 1).isdigit() else None


def _features(glyph: Pixels) -> Pixels:
    """Blurred and of unit length, so that weight and serifs matter little."""
    # A 1 keeps its slimness; stretched to the cell, it would look like any other blot.
    margin = max(0, round(0.3 * len(glyph) - glyph.shape[1] / 2))
    cell = cv2.resize(np.pad(glyph, ((0, 0), (margin, margin))).astype(np.float32), CELL, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(cell, (0, 0), 0.9, borderType=cv2.BORDER_CONSTANT).ravel()
    centred = blurred - blurred.mean()
    return centred / max(float(np.linalg.norm(centred)), 1e-6)


@cache
def _templates() -> Pixels:
    """0 to 9 in several weights, from the font that Pillow carries, plain and with a footed 1."""
    rows, font = [], ImageFont.load_default(40)
    for weight, footed in ((0, False), (1, True), (2, False), (3, True)):
        for digit in "0123456789":
            image = Image.new("L", (60, 60))
            draw = ImageDraw.Draw(image)
            draw.text((15, 5), digit, 255, font, stroke_width=weight)
            if digit == "1" and footed and (box := image.getbbox()):
                draw.rectangle((box[0], box[3] - 3, box[2] + 6, box[3] - 1), 255)
            rows.append(_features(np.asarray(image.crop(image.getbbox()))))
    return np.array(rows)
