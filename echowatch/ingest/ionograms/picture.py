"""Ionogram pictures: decode, find the plot, and keep its echoes."""

import io
import warnings

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.axis_labels import read_axes
from echowatch.ingest.ionograms.echo_pixels import echo_pixels
from echowatch.ingest.ionograms.ips42 import read_ips42
from echowatch.ingest.ionograms.plot_frame import Pixels, find_frame
from echowatch.ingest.ionograms.sounding import Echoes, to_grid

MAX_PIXELS = 25_000_000
MIN_SIDE = 100
FORMATS = ("PNG", "GIF", "JPEG", "BMP", "TIFF", "WEBP")
_SIGNATURES = (b"\x89PNG", b"GIF8", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"RIFF")

# Pictures are small and come many at a time, so the parallelism is across them.
cv2.setNumThreads(1)
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is stricter


def is_picture(data: bytes) -> bool:
    return data.startswith(_SIGNATURES)


def read_picture(data: bytes) -> Echoes:
    return picture_echoes(_decode(data))


def picture_echoes(pixels: Pixels) -> Echoes:
    """`pixels` is grey or RGB, top row first."""
    grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if echoes := read_ips42(grey) or read_ips42(_without_white_margin(grey)):
        return echoes
    frame = find_frame(grey)
    grid = to_grid(cv2.flip(echo_pixels(pixels, frame), 0))
    return Echoes(grid, *read_axes(grey, frame)) if frame else Echoes(grid)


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
