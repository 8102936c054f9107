"""Ionogram pictures: decode one, find its plot, and read it in the way that its kind needs."""

import io
import warnings
from collections.abc import Iterable

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.pictures.colour_scale import find_colour_scale
from echowatch.ingest.ionograms.pictures.colours import brightness
from echowatch.ingest.ionograms.pictures.ips42 import PLOT, read_ips42
from echowatch.ingest.ionograms.pictures.legends import digisonde_legend
from echowatch.ingest.ionograms.pictures.page_header import read_page_header
from echowatch.ingest.ionograms.pictures.panels import Panel, find_ionogram
from echowatch.ingest.ionograms.pictures.plot_axes import read_axes
from echowatch.ingest.ionograms.pictures.plot_echoes import digisonde_echoes, drawn_echoes, power_echoes
from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels, find_frame
from echowatch.ingest.ionograms.sounding import Echoes, Picture, SoundingHeader

MAX_PIXELS = 25_000_000
MIN_SIDE = 100
# A larger picture shows no more of the sounding, and only takes longer.
MAX_WORKING_SIDE = 2000
# A larger file is kept as a JPEG of this side, which is over three times what a network sees.
MAX_KEPT_BYTES, KEPT_SIDE = 256 * 2**10, 1000
FORMATS = ("PNG", "GIF", "JPEG", "BMP", "TIFF", "WEBP")
_SIGNATURES = (b"\x89PNG", b"GIF8", b"\xff\xd8\xff", b"BM", b"II*\0", b"MM\0*", b"RIFF")

# Pictures are small and come many at a time, so the parallelism is across them.
cv2.setNumThreads(1)
warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_PIXELS is stricter

# A plot that takes this much of the picture's width and height leaves no room for another like it.
MIN_SINGLE_PLOT_SHARE = 0.5


def is_picture(data: bytes) -> bool:
    """Return whether the data starts like a picture in a supported format."""
    return data.startswith(_SIGNATURES)


def read_picture(data: bytes) -> Echoes:
    """Decode an ionogram picture and extract its echoes."""
    return picture_echoes(decode_picture(data))


def read_picture_header(data: bytes, configured: Iterable[str] = ()) -> SoundingHeader:
    """Decode a picture and read the station and time above its plot. `configured` are the user's own stations."""
    return read_page_header(_reduced(decode_picture(data)), configured)


def read_and_keep_picture(data: bytes) -> tuple[Echoes, Picture]:
    """Extract a picture's echoes, and return them with the picture in the form in which it is stored."""
    pixels = _reduced(decode_picture(data))
    echoes, plot = _echoes_and_plot(pixels)
    if len(data) > MAX_KEPT_BYTES:
        scale, file = min(KEPT_SIDE / max(pixels.shape), 1), io.BytesIO()
        size = [max(round(side * scale), MIN_SIDE) for side in pixels.shape[1::-1]]
        Image.fromarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)).save(
            file, "JPEG", quality=90, subsampling=0
        )
        data = file.getvalue()
    return echoes, Picture(data, tuple(np.divide(plot, pixels.shape[1::-1] * 2).tolist()))


def picture_echoes(pixels: Pixels) -> Echoes:
    """Extract the echoes and axes from grey or RGB pixels, top row first."""
    return _echoes_and_plot(_reduced(pixels))[0]


def _echoes_and_plot(pixels: Pixels) -> tuple[Echoes, Frame]:
    grey = brightness(pixels)
    for page in (Frame(0, 0, *grey.shape[::-1]), _inside_white_margin(grey)):
        if page and (echoes := read_ips42(grey[page.inside])):
            edges = np.rint(np.multiply(PLOT, (page.width, page.height) * 2)).astype(int)
            return echoes, Frame(*edges).moved(page.left, page.top)
    panel = _digisonde_plot(pixels, grey) or find_ionogram(pixels, grey)
    return _panel_echoes(pixels, grey, panel), panel.frame


def _panel_echoes(pixels: Pixels, grey: Pixels, panel: Panel) -> Echoes:
    plot = np.ascontiguousarray(pixels[panel.frame.inside])
    if legend := digisonde_legend(pixels, panel.frame):
        return digisonde_echoes(plot, panel.axes, legend)
    if scale := find_colour_scale(pixels, grey, panel):
        return power_echoes(plot, panel.axes, scale)
    return drawn_echoes(plot, panel)


def _reduced(pixels: Pixels) -> Pixels:
    if (factor := -(-max(pixels.shape) // MAX_WORKING_SIDE)) == 1 or min(pixels.shape[:2]) < factor * MIN_SIDE:
        return pixels
    return cv2.resize(pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)


def _digisonde_plot(pixels: Pixels, grey: Pixels) -> Panel | None:
    """Find the plot of a Digisonde's page. Most pictures are such pages, and need no search for panels."""
    frame = find_frame(grey)
    if not frame or min(frame.height / len(grey), frame.width / grey.shape[1]) <= MIN_SINGLE_PLOT_SHARE:
        return None
    return Panel(frame, read_axes(grey, frame, is_digisonde=True)) if digisonde_legend(pixels, frame) else None


def _inside_white_margin(grey: Pixels) -> Frame | None:
    if grey[0, 0] < 250:
        return None
    left, top, width, height = cv2.boundingRect(cv2.compare(grey, 128, cv2.CMP_LT))
    return Frame(left, top, left + width, top + height) if height else None


def decode_picture(data: bytes) -> Pixels:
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
