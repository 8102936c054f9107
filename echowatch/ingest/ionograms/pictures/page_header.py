"""The station and time that a Digisonde prints above its plot, as in `AUSTIN 2017 Mar01 060 000005`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from difflib import get_close_matches

import cv2
import numpy as np

from echowatch.core.stations import known_stations, station_in_name
from echowatch.core.times import MONTHS
from echowatch.ingest.ionograms.pictures.colours import MIN_CHROMA, background, brightness, chroma, contrast
from echowatch.ingest.ionograms.pictures.plot_frame import Pixels, find_frame
from echowatch.ingest.ionograms.pictures.printed_text import ink_runs, read_line
from echowatch.ingest.ionograms.sounding import SoundingHeader
from echowatch.ingest.timestamps import WrittenTime

MIN_TEXT_HEIGHT = 7
MIN_CONFIDENCE = 0.9
MAX_WORDS = 30
MIN_NAME_LIKENESS = 0.87
# Gaps between words, for the height of the text. Fixed-width type needs the first.
WORD_GAPS = (0.7, 0.55, 0.4)
# A word counts only if it reads the same when drawn this much narrower and wider.
STRETCHES = (1, 0.87, 1.15)
_STAMP = re.compile(r"(.*?) ?\b((?:19|20)\d\d) (\S{2,4})(\d\d) (\d{3}) (\d\d)(\d\d)(\d\d)?( |$)")


def read_page_header(pixels: Pixels, configured: Iterable[str] = ()) -> SoundingHeader:
    """Read a known station and the time in UT. Whatever is in doubt is left out."""
    grey = brightness(pixels)
    if not (frame := find_frame(grey)) or frame.top <= 2 * MIN_TEXT_HEIGHT:
        return SoundingHeader()
    above = np.s_[max(frame.top - frame.height // 6, 0) : frame.top - 3, frame.left : frame.right + frame.width // 20]
    ink = contrast(grey[above], background(grey[above])[0])
    if pixels.ndim == 3:
        ink[cv2.dilate(chroma(pixels[above]), np.ones((3, 3), np.uint8)) > 2 * MIN_CHROMA] = 0
    lit = ink > max(0.45 * ink.max(), 40)
    for line in ink_runs(lit.any(axis=1))[::-1]:
        if (height := line.stop - line.start) < MIN_TEXT_HEIGHT:
            continue
        for gap in WORD_GAPS:
            words = [
                _certain_text(ink[line, word]) for word in ink_runs(lit[line].any(axis=0), gap * height)[:MAX_WORDS]
            ]
            if (match := _STAMP.match(" ".join(words))) and (time := _time(match)):
                return SoundingHeader(_station(match[1], configured), time)
    return SoundingHeader()


def _certain_text(word: Pixels) -> str:
    """Return a word's text, or a question mark. Letters may be less sure than digits, since they are checked."""
    sizes = [(max(round(word.shape[1] * stretch * 2), 1), 2 * len(word)) for stretch in STRETCHES]
    readings = [read_line(cv2.resize(word, size, interpolation=cv2.INTER_CUBIC)) for size in sizes]
    text, confidence, _ = max(readings, key=lambda reading: reading.confidence)
    if text.isdigit() and (confidence < MIN_CONFIDENCE or any(reading.text != text for reading in readings)):
        return "?"
    return text.replace(" ", "") or "?"


def _station(text: str, configured: Iterable[str]) -> str | None:
    """Find a known station, allowing for letters that look like digits and for one slip in a long name."""
    name = text.translate(str.maketrans("01", "oi"))
    if code := station_in_name(f"{text} {name}", configured):
        return code
    codes = {station.name.lower(): station.code for station in known_stations() if station.name}
    close = get_close_matches(name, codes, 2, MIN_NAME_LIKENESS)
    return codes[close[0]] if len(close) == 1 and len(close[0]) == len(name) else None


def _time(match: re.Match[str]) -> WrittenTime | None:
    """The page gives the day twice, by month and by number, and both must agree."""
    year, day, ordinal, hour, minute, second = (int(match[group] or 0) for group in (2, 4, 5, 6, 7, 8))
    for month, name in enumerate(MONTHS, 1):
        with suppress(ValueError):
            time = datetime(year, month, day, hour, minute, second, tzinfo=UTC)
            if time.timetuple().tm_yday == ordinal and len(set(name) & set(match[3])) >= 2:
                return WrittenTime(time.timestamp(), "UT")
    return None
