"""Raw files of the Canadian Advanced Digital Ionosonde (CADI), with one sounding or an hour of them.

A header and the list of frequencies come first. A sounding is then its minute and second, a group for each frequency,
and a closing flag. A group has a gain flag, the noise, and the Doppler lines of each height that passed a threshold.
"""

import re
import struct
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np

from echowatch.core.times import MONTHS
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, Sounding, SoundingHeader
from echowatch.ingest.ionograms.sweep import ECHO_THRESHOLD_DB, MAX_SOUNDINGS, MIN_STEPS, sweep_echoes
from echowatch.ingest.reading import Floats
from echowatch.ingest.timestamps import WrittenTime

# The site, the time, the count of frequencies and of Doppler lines, the lowest and highest range, and the receivers.
HEADER = struct.Struct("<3s22sxHBHH11xB11x")
# The file does not state this.
RANGE_STEP_KM = 3
MAX_FREQUENCIES = 4096
# Bytes from here up are flags. A higher range than HIGH_RANGES is marked by the top bit of its count of lines.
FIRST_FLAG, END_FLAG, HIGH_RANGES = 224, 255, 200
_START = re.compile(rb"[ -~]{3} ([A-Za-z]{3}) ([ \d]\d) ([ \d]\d):(\d\d):(\d\d) (\d{4})")


class _Settings(NamedTuple):
    site: str
    start: datetime
    frequencies_mhz: Floats
    ranges: range
    doppler_lines: int
    receivers: int


def is_cadi(data: bytes) -> bool:
    """Return whether the data starts like a CADI file. The zero byte tells it from text that starts with a date."""
    return _START.match(data) is not None and (len(data) < HEADER.size or 0 in data[: HEADER.size])


def read_cadi(data: bytes) -> tuple[list[tuple[SoundingHeader, Sounding]], str | None]:
    """Read the soundings in a CADI file. Return the whole ones, and a note if the file breaks off after them."""
    settings = _settings(data)
    records: list[tuple[SoundingHeader, Sounding]] = []
    offset = HEADER.size + 4 * settings.frequencies_mhz.size
    while not records or (offset < len(data) and data[offset] != END_FLAG):
        if len(records) == MAX_SOUNDINGS:
            raise BadInput(f"it has more than the limit of {MAX_SOUNDINGS:,} soundings")
        try:
            time = _sounding_time(settings.start, data[offset], data[offset + 1])
            echoes, end = _read_echoes(data, offset + 2, settings)
        except (IndexError, ValueError) as error:
            fault = f"the CADI file is {'cut short' if isinstance(error, IndexError) else 'damaged'}"
            if not records:
                raise BadInput(fault) from error
            return records, f"{fault} after sounding {len(records)}, so the rest is left out"
        records.append((SoundingHeader(settings.site, WrittenTime(time, "")), Sounding("raw", echoes, end - offset)))
        offset = end
    return records, None


def _settings(data: bytes) -> _Settings:
    if len(data) < HEADER.size:
        raise BadInput("the CADI file is cut short")
    site, _, count, doppler_lines, low_km, high_km, receivers = HEADER.unpack_from(data)
    if not (count <= MAX_FREQUENCIES and doppler_lines and receivers and low_km < high_km):
        raise BadInput("the CADI header is damaged")
    if len(data) < HEADER.size + 4 * count:
        raise BadInput("the CADI file is cut short")
    frequencies = np.frombuffer(data, "<f4", count, HEADER.size) / np.float64(1e6)
    if (distinct := np.unique(frequencies).size) < MIN_STEPS:
        raise BadInput(f"it is a CADI drift file of {distinct} fixed frequencies, not an ionogram")
    ranges = range(low_km // RANGE_STEP_KM, min(high_km // RANGE_STEP_KM + 1, HIGH_RANGES + FIRST_FLAG))
    return _Settings(site.decode().strip(), _start_time(data), frequencies, ranges, doppler_lines, receivers)


def _start_time(data: bytes) -> datetime:
    month, *numbers = _START.findall(data[: HEADER.size])[0]
    day, hour, minute, second, year = map(int, numbers)
    try:
        return datetime(year, MONTHS.index(month.decode().lower()) + 1, day, hour, minute, second, tzinfo=UTC)
    except ValueError as error:
        raise BadInput(f"the CADI header has an impossible time: {data[4:24].decode()}") from error


def _sounding_time(start: datetime, minute: int, second: int) -> float:
    """A file that was opened at the very end of an hour holds soundings of the next."""
    time = start.replace(minute=minute, second=second)
    return (time + timedelta(hours=start - time > timedelta(minutes=50))).timestamp()


def _read_echoes(data: bytes, offset: int, settings: _Settings) -> tuple[Echoes, int]:
    """Return a sounding's echoes and where it ends. Raise IndexError if it is cut short, or ValueError if damaged."""
    line_bytes, noise, lines = 1 + 2 * settings.receivers, [], []
    for column in range(settings.frequencies_mhz.size):
        if data[offset] < FIRST_FLAG:
            raise ValueError("a frequency has no gain flag")
        noise.append((data[offset + 2] + 256 * data[offset + 3]) / 10)
        offset += 4
        group_end = offset + len(settings.ranges) * (2 + settings.doppler_lines * line_bytes)
        while (row := data[offset]) < FIRST_FLAG:
            is_high, count = divmod(data[offset + 1], 128)
            first, offset = offset + 2, offset + 2 + count * line_bytes
            if count > settings.doppler_lines or offset > group_end:
                raise ValueError("a frequency has more echoes than its settings allow")
            lines += [(row + is_high * HIGH_RANGES, column, start) for start in range(first, offset, line_bytes)]
    rows, columns, starts = np.array(lines, np.intp).reshape(-1, 3).T
    samples = np.frombuffer(data, np.int8)[starts[:, None] + np.arange(1, line_bytes)].astype(np.float32)
    # Some stations connect only one receiver. The noise is that of all Doppler lines together.
    power = (samples[:, ::2] ** 2 + samples[:, 1::2] ** 2).max(axis=1)
    ratio = power.clip(1) * settings.doppler_lines / np.maximum(noise, 0.1)[columns]
    snr_db = np.zeros((HIGH_RANGES + FIRST_FLAG, len(noise)), np.float32)
    # The sounder has applied a threshold already, so every line that it saved is an echo.
    np.maximum.at(snr_db, (rows, columns), np.maximum(10 * np.log10(ratio), ECHO_THRESHOLD_DB))
    ranges = np.array(settings.ranges)
    return sweep_echoes(snr_db[ranges], ranges * float(RANGE_STEP_KM), settings.frequencies_mhz), offset + 1
