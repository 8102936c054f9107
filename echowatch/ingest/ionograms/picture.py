"""Ionogram pictures: decode, find the plot, and keep its echoes."""

import io
import warnings

import cv2
import imagecodecs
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
_PNG_BIT_DEPTH, _PNG_HEADER_BYTES = 24, 33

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
    """Pillow checks every picture. Colour PNG, the archives' form, goes to libspng: quicker, and free of the GIL."""
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            _check_size(*image.size)
            if image.has_transparency_data:
                page = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
                return np.asarray(page.convert("RGB"))
            if (image.format, image.mode) == ("PNG", "RGB") and data[_PNG_BIT_DEPTH] == 8:
                image.verify()
                return imagecodecs.spng_decode(data) if image.info.get("interlace") else _decode_rgb(data, *image.size)
            if image.mode.startswith("I;16"):
                return (np.asarray(image) >> 8).astype(np.uint8)
            return np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    except Image.DecompressionBombError as error:
        raise BadInput(f"the picture has more than the limit of {MAX_PIXELS:,} pixels") from error
    except UnidentifiedImageError as error:
        raise BadInput("the picture's header is cut short or damaged") from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise BadInput(f"the picture is cut short or damaged ({error})") from error


def _decode_rgb(png: bytes, width: int, height: int) -> Pixels:
    """Inflating is half of decoding, and libdeflate does it far faster, so libspng only undoes the rows' filters."""
    parts, at = [], _PNG_HEADER_BYTES
    while png[at + 4 : at + 8] not in (b"IEND", b""):
        end = at + 8 + int.from_bytes(png[at : at + 4])
        parts += [png[at + 8 : end]] * (png[at + 4 : at + 8] == b"IDAT")
        at = end + 4
    try:
        rows = imagecodecs.deflate_decode(b"".join(parts), out=height * (1 + 3 * width))
    except imagecodecs.DeflateError:
        return imagecodecs.spng_decode(png)  # the more forgiving, and the better at saying what is wrong
    if rows[:: 1 + 3 * width] == bytes(height) and len(rows) == height * (1 + 3 * width):  # none has a filter
        return np.frombuffer(rows, np.uint8).reshape(height, -1)[:, 1:].reshape(height, width, 3).copy()
    chunk = b"IDAT" + imagecodecs.deflate_encode(rows, level=0)
    length, checksum = (number.to_bytes(4) for number in (len(chunk) - 4, imagecodecs.deflate_crc32(chunk)))
    return imagecodecs.spng_decode(b"".join([png[:_PNG_HEADER_BYTES], length, chunk, checksum, png[at : at + 12]]))


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadInput(f"the picture is {width} x {height}, more than the limit of {MAX_PIXELS:,} pixels")
    if min(width, height) < MIN_SIDE:
        raise BadInput(f"the picture is {width} x {height}, too small to hold an ionogram")
