"""Which radar a file comes from, and when it was analysed, from the names that GUISDAP and Madrigal use."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from echowatch.core.times import MONTHS
from echowatch.ingest.eiscat.profiles import INSTRUMENT_CODES

OTHER_RADARS = ("MAARSY", "ESRAD", "PFISR")
MADRIGAL_PREFIX = "MADRIGAL-"
# Madrigal's text gives no position, so these are the latitudes of its other incoherent scatter radars.
MADRIGAL_LATITUDES = {
    f"{MADRIGAL_PREFIX}{code}": latitude
    for latitude, codes in {
        -12: (10, 11),  # Jicamarca
        18: (20, 21, 22),  # Arecibo
        35: (25,),  # Shigaraki
        43: (30, 31, 32),  # Millstone Hill
        45: (40, 41),  # St. Santin
        53: (53,),  # Irkutsk
        65: (50, 61),  # Chatanika and Poker Flat
        67: (80,),  # Sondrestrom
        70: (70,),  # EISCAT's radars combined
        75: (91, 92),  # Resolute Bay
    }.items()
    for code in codes
}
# The receivers at Kiruna and Sodankylä were converted. GUISDAP gives them their VHF codes from 2013.
REMOTES_VHF_SINCE = datetime(2013, 1, 1, tzinfo=UTC).timestamp()

_REMOTES = {"K": "KIR", "S": "SOD", "kir": "KIR", "sod": "SOD"}
_ANTENNAS = {"vhf": "TRO-VHF", "uhf": "TRO-UHF", "32m": "ESR-32M", "42m": "ESR-42M", "esr": "ESR"}
_SITE_LETTERS = {"V": "TRO-VHF", "T": "TRO-UHF", "L": "ESR"}
_MONTH, _CLOCK = f"(?P<month>{'|'.join(MONTHS).title()})", r"(?P<clock>\d\d:\d\d:\d\d)"
_ANALYSIS_DATES = (
    re.compile(rf"(?P<day>\d\d)-{_MONTH}-(?P<year>\d{{4}}) {_CLOCK}"),
    re.compile(rf"CANDATE +\w+ {_MONTH} +(?P<day>\d+) {_CLOCK} (?P<year>\d{{4}})"),
)


def site_from_names(antenna: str, letter: str, time: float) -> str | None:
    """Return the site code for GUISDAP's antenna name or site letter at a time, if it is known."""
    antenna = antenna[:3].lower()
    if remote := _REMOTES.get(letter) or _REMOTES.get(antenna):
        return f"{remote}-{'VHF' if time >= REMOTES_VHF_SINCE else 'UHF'}"
    return _ANTENNAS.get(antenna) or _SITE_LETTERS.get(letter)


def site_from_instrument(code: int) -> str:
    """Return the site code for a Madrigal instrument code."""
    return next((site for site, known in INSTRUMENT_CODES.items() if known == code), f"{MADRIGAL_PREFIX}{code}")


def with_dish(site: str | None, text: str) -> str | None:
    """Complete Svalbard's code with the dish that the text names. Madrigal has one code for both."""
    dishes = set(re.findall(r"(?<![\d.])([34]2) ?m", text.lower())) if site == "ESR" else ()
    return f"ESR-{min(dishes)}M" if len(dishes) == 1 else site


def analysis_time(text: str) -> float:
    """Find the time of analysis in GUISDAP's signature or Madrigal's notes. Return 0 if there is none."""
    for pattern in _ANALYSIS_DATES:
        if match := pattern.search(text):
            stamp = (
                f"{match['year']}-{MONTHS.index(match['month'].lower()) + 1:02}-{int(match['day']):02}T{match['clock']}"
            )
            with suppress(ValueError):
                return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    return 0.0
