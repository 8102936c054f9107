"""Keeping apart the radars or beams that share one file."""

import unicodedata
import zlib
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from echowatch.core.stations import MAX_CODE_LENGTH, UNKNOWN_SITE, site_code
from echowatch.errors import BadInput
from echowatch.ingest.reading import Site

MAX_RADARS = 16
RADAR_NAMES = ("radar", "radarid", "radarname", "site", "siteid", "sitecode", "station", "stationid", "instrument")
BEAM_NAMES = ("beam", "beamid", "antenna", "sensor")
SHARED_TIMES = "if it holds several radars or beams, name the column that tells them apart in input.columns.radar"


def rows_by_radar(labels: Sequence[str]) -> dict[str, NDArray[np.intp]]:
    """Return the indices of each radar's rows, by a code made from its label."""
    if labels and not any(labels):
        return {"": np.arange(len(labels))}
    distinct, which = np.unique(np.asarray(labels, str), return_inverse=True)
    check_radar_count(len(distinct))
    codes = np.array([_code(label) for label in distinct.tolist()], str)
    return {code: np.flatnonzero((codes == code)[which]) for code in dict.fromkeys(codes.tolist())}


def check_radar_count(count: int) -> None:
    """Raise BadInput if there are too many for the labels to be those of radars."""
    if count > MAX_RADARS:
        raise BadInput(
            f'it names over {MAX_RADARS} radars or beams: if they are one, set the site\'s input.columns.radar to ""'
        )


def radar_site(site: Site, radar: str, radars: Collection[str]) -> Site:
    """Return the site for one of a file's radars: the configured site that it names, or else one of its own."""
    code = site.code or UNKNOWN_SITE
    if radar != code and radar in site.time_zones:
        return site._replace(code=radar, latitude=None, longitude=None)
    if radar in ("", code) or len(set(radars) - {""}) < 2:
        return site._replace(code=code)
    is_name = code == UNKNOWN_SITE and len(radar) > 3
    return site._replace(
        code=radar if is_name else f"{code[: max(MAX_CODE_LENGTH - len(radar) - 1, 0)]}-{radar}".strip("-")
    )


def _code(label: str) -> str:
    label = unicodedata.normalize("NFC", label.strip())
    if label.upper() in ("NA", "NAN"):
        return ""
    # Labels in another script would all lose their letters, and become one.
    is_foreign = any(letter.isalpha() and not site_code(letter) for letter in label)
    return f"{site_code(label)[:20]}{zlib.crc32(label.encode()) % 2**16:04X}" if is_foreign else site_code(label)
