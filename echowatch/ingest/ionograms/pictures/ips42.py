"""Frames from KEL IPS-42 ionosondes: one bit deep, on fixed axes, with markings burnt in."""

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.plot_frame import Pixels
from echowatch.ingest.ionograms.sounding import FULL_CELL, Axis, Echoes

WIDTH, HEIGHT = 576, 512
HEIGHT_KM = Axis(0.0, 800.0)
FREQUENCY_MHZ = Axis(1.0, 2 ** (WIDTH / 128), logarithmic=True)
# Every frame has these ticks hanging from its top edge; hourly frames have more.
TICK_COLUMNS = np.array([256, 320, 384, 448])
# The top ticks, the date, the side ticks, and the noise curve.
MARKINGS = (np.s_[:18], np.s_[:66, :258], np.s_[:, :10], np.s_[:, -10:], np.s_[476:])
# The left, top, right and bottom of what lies between them, as fractions of the frame.
PLOT = (10 / WIDTH, 66 / HEIGHT, 1 - 10 / WIDTH, 476 / HEIGHT)


def read_ips42(grey: Pixels) -> Echoes | None:
    """Read a frame, even if rescaled or inverted, or return None if the picture is not one."""
    height, width = grey.shape
    if abs(width / height - WIDTH / HEIGHT) > 0.01:
        return None
    if width != WIDTH:
        grey = cv2.resize(grey, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
    on_white = grey[::16, ::16].mean() > 127
    lit = cv2.compare(grey, 160, cv2.CMP_LT) if on_white else cv2.compare(grey, 95, cv2.CMP_GT)
    top = lit[4:14].mean(axis=0) > 200
    if not (top[TICK_COLUMNS - 1] | top[TICK_COLUMNS] | top[TICK_COLUMNS + 1]).all() or top.mean() > 0.2:
        return None
    for marking in MARKINGS:
        lit[marking] = 0
    return Echoes(cv2.flip(lit, 0) & FULL_CELL, HEIGHT_KM, FREQUENCY_MHZ)
