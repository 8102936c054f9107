"""Measures of colour that the readers of pictures share. Pixels are grey or RGB."""

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.plot_frame import Pixels

MIN_CHROMA = 56
BACKGROUND_TOLERANCE = 20


def background(pixels: Pixels) -> tuple[Pixels, float]:
    """Return the commonest colour, and the share of the pixels that are close to it."""
    samples = np.atleast_3d(pixels)[3::13, 3::11].transpose(2, 0, 1)
    samples = samples.astype(np.int16, order="C").reshape(len(samples), -1)
    keys = sum((channel >> 4) << shift for channel, shift in zip(samples, (8, 4, 0), strict=False))
    colour = samples.compress(keys == np.bincount(keys).argmax(), axis=1).mean(axis=1).round()
    return colour, float((np.abs(samples - colour[:, None]) <= BACKGROUND_TOLERANCE).all(axis=0).mean())


def brightness(pixels: Pixels) -> Pixels:
    """Return the pixels in grey."""
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def chroma(pixels: Pixels) -> Pixels:
    """Return how far each RGB pixel is from grey."""
    red, green, blue = planes(pixels)
    return cv2.subtract(cv2.max(cv2.max(blue, green), red), cv2.min(cv2.min(blue, green), red))


def contrast(pixels: Pixels, colour: Pixels) -> Pixels:
    """Return how far each pixel is from a colour, in the channel that differs most."""
    pairs = zip(planes(pixels), colour, strict=True)
    return np.maximum.reduce([cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in pairs])


def hue(colours: Pixels) -> Pixels:
    """Return the hue of each RGB colour in units of 2 degrees, from red at 0 through green at 60 and blue at 120."""
    if not colours.size:
        return np.zeros(colours.shape[:-1], np.uint8)
    return cv2.cvtColor(colours.reshape(1, -1, 3), cv2.COLOR_RGB2HSV)[0, :, 0].reshape(colours.shape[:-1])


def hue_distance(hues: Pixels, other: int) -> Pixels:
    """Return how far hues are from another, the short way round."""
    return np.abs((hues.astype(np.int16) - other + 90) % 180 - 90)


def planes(pixels: Pixels) -> list[Pixels]:
    """Split the colour channels. This is several times quicker in one long row."""
    shape = pixels.shape[:2]
    return [pixels] if pixels.ndim == 2 else [plane.reshape(shape) for plane in cv2.split(pixels.reshape(1, -1, 3))]
