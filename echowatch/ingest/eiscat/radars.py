"""Which radar a result is from, and when it was analysed, as each format spells them."""

import re
from contextlib import suppress
from datetime import UTC, datetime

INSTRUMENT_CODES = {"TRO-VHF": 74, "TRO-UHF": 72, "ESR": 95, "KIR-UHF": 71, "SOD-UHF": 73, "KIR-VHF": 75, "SOD-VHF": 76}
_SITE_LETTERS = {"V": "TRO-VHF", "T": "TRO-UHF", "L": "ESR", "K": "KIR-UHF", "S": "SOD-UHF"}
_ANTENNAS = {"vhf": "TRO-VHF", "uhf": "TRO-UHF", "32m": "ESR", "42m": "ESR", "kir": "KIR-UHF", "sod": "SOD-UHF"}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_MONTH, _CLOCK = f"(?P<month>{'|'.join(_MONTHS)})", r"(?P<clock>\d\d:\d\d:\d\d)"
_ANALYSIS_DATES = (
    re.compile(rf"(?P<day>\d\d)-{_MONTH}-(?P<year>\d{{4}}) {_CLOCK}"),
    re.compile(rf"CANDATE +\w+ {_MONTH} +(?P<day>\d+) {_CLOCK} (?P<year>\d{{4}})"),
)


def site_from_names(antenna: str, letter: str = "") -> str | None:
    return _ANTENNAS.get(antenna[:3].lower()) or _SITE_LETTERS.get(letter)


def site_from_instrument(code: int) -> str | None:
    return next((site for site, known in INSTRUMENT_CODES.items() if known == code), None)


def analysis_time(text: str) -> float:
    """From GUISDAP's signature or Madrigal's notes; 0 if there is none."""
    for pattern in _ANALYSIS_DATES:
        if match := pattern.search(text):
            stamp = f"{match['year']}-{_MONTHS.index(match['month']) + 1:02}-{int(match['day']):02}T{match['clock']}"
            with suppress(ValueError):
                return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    return 0.0
