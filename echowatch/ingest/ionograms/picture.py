"""Ionogram pictures: decode one, find its plot, and separate the echoes from the grid, text and curves."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.axis_labels import read_axes
from echowatch.ingest.ionograms.ips42 import read_ips42
from echowatch.ingest.ionograms.plot_frame import Frame, Pixels, find_frame
from echowatch.ingest.ionograms.sounding import Echoes, echoes_of_mask

MAX_PIXELS = 25_000_000
MIN_SIDE = 100
FORMATS = ("PNG", "GIF", "JPEG", "BMP", "TIFF", "WEBP")
_SIGNATURES = (b"\x89PNG", b"GIF8", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"RIFF")

# Pictures are small and come many at a time, so the parallelism is across them.
cv2.setNumThreads(1)
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is stricter

MIN_CHROMA = 56
MIN_CONTRAST = 60
# Against a colour map's lowest colour, the next few colours are still noise.
MIN_COLOUR_MAP_CONTRAST = 110
BACKGROUND_TOLERANCE = 20
MIN_BACKGROUND_SHARE = {"framed": 0.3, "bare": 0.7}
RULED_SHARE = 0.8
# SAO Explorer draws its cursors, fitted traces and remarks in yellow: red and green above this, blue not.
YELLOW_LEVEL = 70


def is_picture(data: bytes) -> bool:
    """Return whether the data starts like a picture in a supported format."""
    return data.startswith(_SIGNATURES)


def read_picture(data: bytes) -> Echoes:
    """Decode an ionogram picture and extract its echoes."""
    return picture_echoes(_decode(data))


def picture_echoes(pixels: Pixels) -> Echoes:
    """Extract the echoes and axes from grey or RGB pixels, top row first."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if echoes := read_ips42(grey) or read_ips42(_without_white_margin(grey)):
        return echoes
    frame = find_frame(grey)
    return echoes_of_mask(cv2.flip(echo_pixels(pixels, frame), 0), *(read_axes(grey, frame) if frame else ()))


def _without_white_margin(grey: Pixels) -> Pixels:
    if grey[0, 0] < 250:
        return grey
    left, top, width, height = cv2.boundingRect(cv2.compare(grey, 128, cv2.CMP_LT))
    return grey[top : top + height, left : left + width] if height else grey


def _decode(data: bytes) -> Pixels:
    """Decode a picture to 8-bit grey or RGB, on a white background if it is transparent."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size)
            image.verify()  # decoding alone ignores a PNG's checksums; the image must then be opened again
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.has_transparency_data:
                page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
                return np.asarray(page.convert("RGB"))
            if image.mode.startswith("I;16"):
                return (np.asarray(image) >> 8).astype(np.uint8)
            mode = "L" if image.mode in ("1", "L") else "RGB"
            return np.asarray(image if image.mode == mode else image.convert(mode))
    except Image.DecompressionBombError as error:
        raise BadInput(f"the picture has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise BadInput("the picture's header is cut short or damaged") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError) as error:
        raise BadInput(f"the picture is cut short or damaged ({error})") from error


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadInput(f"the picture is {width} x {height}, more than the limit of {MAX_PIXELS:,} pixels")
    if min(width, height) < MIN_SIDE:
        raise BadInput(f"the picture is {width} x {height}, too small to hold an ionogram")


def echo_pixels(page: Pixels, frame: Frame | None) -> Pixels:
    """Return a mask over the plot that is 255 at echoes and 0 elsewhere. With no frame, the plot is the page."""
    plot = page[frame.inside] if frame else page
    planes = _planes(plot)
    background, share = _background(plot)
    if share < MIN_BACKGROUND_SHARE["framed" if frame else "bare"]:
        raise BadInput("no ionogram plot was found in the picture: it has no plain background")
    if np.ptp(background) >= MIN_CHROMA / 2:
        lit = _contrast(planes, background) > MIN_COLOUR_MAP_CONTRAST
    elif _has_colour(page):
        # In a coloured plot the grid, the text and the density profile are black, white or grey.
        lit = _chroma(planes) > MIN_CHROMA
    else:
        lit = _monochrome_echoes(_contrast(planes, background))
    mask = lit.view(np.uint8) * np.uint8(255)
    had_cursors = _erase_ruled_lines(mask)
    if had_cursors and plot.ndim == 3:
        _erase_yellow_strokes(mask, planes)
    return mask


def _background(plot: Pixels) -> tuple[Pixels, float]:
    """The commonest colour, and the share of the plot that is close to it."""
    samples = np.atleast_3d(plot)[3::13, 3::11].transpose(2, 0, 1)
    samples = samples.astype(np.int16, order="C").reshape(len(samples), -1)
    keys = sum((channel >> 4) << shift for channel, shift in zip(samples, (8, 4, 0), strict=False))
    colour = samples.compress(keys == np.bincount(keys).argmax(), axis=1).mean(axis=1).round()
    return colour, float((np.abs(samples - colour[:, None]) <= BACKGROUND_TOLERANCE).all(axis=0).mean())


def _has_colour(page: Pixels) -> bool:
    if page.ndim == 2:
        return False
    samples = cv2.resize(page, None, fx=0.2, fy=0.2, interpolation=cv2.INTER_NEAREST)
    return bool(np.count_nonzero(_chroma(_planes(samples)) > MIN_CHROMA) > 3)


def _planes(pixels: Pixels) -> list[Pixels]:
    """Split the colour channels. This is several times quicker in one long row."""
    shape = pixels.shape[:2]
    return [pixels] if pixels.ndim == 2 else [plane.reshape(shape) for plane in cv2.split(pixels.reshape(1, -1, 3))]


def _chroma(planes: list[Pixels]) -> Pixels:
    red, green, blue = planes
    return cv2.subtract(cv2.max(cv2.max(blue, green), red), cv2.min(cv2.min(blue, green), red))


def _contrast(planes: list[Pixels], background: Pixels) -> Pixels:
    pairs = zip(planes, background, strict=True)
    return np.maximum.reduce([cv2.absdiff(plane, np.full_like(plane, level)) for plane, level in pairs])


def _monochrome_echoes(contrast: Pixels) -> Pixels:
    """Find the echoes in a grey plot. In a grey copy of a coloured one, they are the mid-tones."""
    lit = contrast > MIN_CONTRAST
    ink = contrast > 235
    mid_tones = cv2.erode((lit & ~ink).view(np.uint8), np.ones((2, 2), np.uint8))
    return lit & ~ink if np.count_nonzero(mid_tones) > np.count_nonzero(ink) / 8 else lit


def _erase_ruled_lines(mask: Pixels) -> bool:
    """Clear rows and columns that are lit from end to end, and say whether any column was."""
    ruled = [cv2.reduce(mask, axis, cv2.REDUCE_AVG).ravel() > 255 * RULED_SHARE for axis in (0, 1)]
    for view, lines in zip((mask.T, mask), ruled, strict=True):
        # Resampling smears a line over its neighbours.
        erased = np.convolve(lines, (1, 1, 1), "same") > 0
        if erased.any() and (kept := np.flatnonzero(~erased)).size:
            # Where echoes lie on both sides, they lay under the line too.
            after = np.searchsorted(kept, np.flatnonzero(erased))
            view[erased] = view[kept[np.maximum(after - 1, 0)]] & view[kept[np.minimum(after, kept.size - 1)]]
    return bool(ruled[0].any())


def _erase_yellow_strokes(mask: Pixels, planes: list[Pixels]) -> None:
    """Erase SAO Explorer's yellow curves. Yellow echoes are kept, since they are dots and patches."""
    red, green, blue = planes
    yellow = ((cv2.min(red, green) >= YELLOW_LEVEL) & (blue <= YELLOW_LEVEL)).view(np.uint8) & mask
    outlines, _ = cv2.findContours(yellow, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # A stroke's outline runs along it and back, and encloses next to nothing.
    strokes = [line for line in outlines if len(line) > 40 and cv2.contourArea(line) < 0.5 * len(line)]
    cv2.drawContours(mask, strokes, -1, (0,), cv2.FILLED)
