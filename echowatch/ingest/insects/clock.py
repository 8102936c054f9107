"""Converting times, as people write them in tables, to Unix seconds."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser as dates

from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Floats

_STAMP = (
    r"(?i)^(?P<date>.*?\d)[T ,_]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC?|GMT|[-+]\d\d(?::?\d\d)?)?$"
)
_YEAR_LAST = re.compile(r"(?<![\d./-])(\d\d?)([./-])(\d\d?)[./-]\d\d")
# As ranges of value: Unix seconds, Unix milliseconds, and a spreadsheet's days, which are in local time.
_SECONDS, _MILLISECONDS, _SPREADSHEET_DAYS = (3e8, 4e9), (3e11, 4e12), (36_526, 58_440)
_SPREADSHEET_EPOCH_DAYS = 25_569


@dataclass(frozen=True)
class TimeParser:
    """Converts a table's column of times to Unix seconds."""

    zone: ZoneInfo
    """The zone of times that do not give their own."""
    day_first: bool | None

    def seconds(self, texts: pa.Array) -> Floats:
        """Convert ISO, numeric or spelled-out times to Unix seconds. Text that is not a time becomes NaN."""
        if (zoned := _cast(texts, pa.timestamp("ns", "UTC"))) is not None:
            return _to_seconds(zoned)
        if (numbers := _cast(texts, pa.float64())) is not None:
            return self._from_number(numbers.to_numpy(zero_copy_only=False))
        # Arrow also takes a bare date, as midnight.
        has_clock = pc.min(pc.binary_length(texts)).as_py() > len("2000-01-01")
        if has_clock and (naive := _cast(texts, pa.timestamp("ns"))) is not None:
            return self._localised(_to_seconds(naive))
        distinct = pc.utf8_trim_whitespace(texts).dictionary_encode()
        return self._spelled_out(distinct.dictionary)[distinct.indices.to_numpy()]

    def _from_number(self, numbers: Floats) -> Floats:
        def within(limits: tuple[float, float]) -> np.ndarray:
            return (numbers > limits[0]) & (numbers < limits[1])

        if len(numbers) > 1 and within(_SPREADSHEET_DAYS).all() and np.ptp(numbers) < 31 and (numbers % 1).any():
            return self._localised(((numbers - _SPREADSHEET_EPOCH_DAYS) * DAY_S).round(3))
        return np.select([within(_SECONDS), within(_MILLISECONDS)], [numbers, numbers / 1000], np.nan)

    def _spelled_out(self, texts: pa.Array) -> Floats:
        parts = pc.extract_regex(texts, _STAMP)

        def each(name: str, convert: Callable[[str], float]) -> Floats:
            distinct = pc.struct_field(parts, name).fill_null("").dictionary_encode()
            return np.array([convert(text) for text in distinct.dictionary.to_pylist()], float)[
                distinct.indices.to_numpy()
            ]

        hour, minute, second = (
            each(name, lambda text: float(text.replace(",", ".") or 0)) for name in ("hour", "minute", "second")
        )
        half = each("half", lambda text: {"am": 0, "pm": 12}.get(text.lower(), np.nan))
        hour = np.where(np.isnan(half), hour, hour % 12 + half)
        written = each("date", self._midnight) + np.where(
            (hour < 24) & (minute < 60) & (second < 61), 3600 * hour + 60 * minute + second, np.nan
        )
        offset = each("zone", _offset_s)
        stamps = np.where(
            np.isnan(offset), self._localised(np.where(np.isnan(offset), written, np.nan)), written - offset
        )
        is_number = pc.match_substring_regex(texts, r"^\d+([.,]\d+)?$")
        numbers = pc.replace_substring(texts.filter(is_number), ",", ".").cast(pa.float64())
        stamps[is_number.to_numpy(zero_copy_only=False)] = self._from_number(numbers.to_numpy())
        return stamps

    def _midnight(self, text: str) -> float:
        short = _YEAR_LAST.match(text)
        if short and self.day_first is None and int(short[1]) != int(short[3]) <= 12 >= int(short[1]):
            raise BadInput(f"the date {text} could be day first or month first: set day_first, or write it year first")
        with suppress(ValueError, OverflowError):
            # Two different defaults expose a part that the text leaves out.
            days = {
                dates.parse(text, default=datetime(2000 + n, n, n, tzinfo=UTC), dayfirst=bool(short and self.day_first))
                for n in (1, 3)
            }
            return days.pop().timestamp() if len(days) == 1 else np.nan
        return np.nan

    def _localised(self, written: Floats) -> Floats:
        if self.zone.key == "UTC":
            return written
        quarters, which = np.unique(np.nan_to_num(written) // 900 * 900, return_inverse=True)
        return written - np.array([self._zone_offset_s(quarter) for quarter in quarters.tolist()])[which]

    def _zone_offset_s(self, written: float) -> float:
        time = datetime.fromtimestamp(written, UTC).replace(tzinfo=self.zone)
        if time.utcoffset() != time.replace(fold=1).utcoffset():
            raise BadInput(
                f"{time:%Y-%m-%d %H:%M} falls in a change of the clocks in {self.zone}: write UTC or an offset"
            )
        return written - time.timestamp()


def infer_day_first(texts: Iterable[str]) -> bool | None:
    """Return whether the dates put the day first, or None if they do not show it.

    Dates with dots are day first everywhere. Others show their order only once a number passes 12.
    """
    for match in filter(None, (_YEAR_LAST.search(text) for text in texts)):
        if match[2] == "." or int(match[1]) > 12:
            return True
        if int(match[3]) > 12:
            return False
    return None


def _offset_s(zone: str) -> float:
    if not zone or zone[0] not in "+-":
        return 0.0 if zone else np.nan
    return int(zone[0] + "1") * (3600 * int(zone[1:3]) + 60 * int(zone[3:].lstrip(":") or 0))


def _cast(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        texts[:1].cast(kind)  # failing on every row takes thirty times as long as succeeding
        return texts.cast(kind)
    except pa.ArrowInvalid:
        return None


def _to_seconds(stamps: pa.Array) -> Floats:
    return stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) // 1000 / 1e6
