"""The spread-F stream's reader: tells the forms apart by content and returns observations."""

import re
from collections.abc import Collection
from functools import cache
from pathlib import Path
from typing import NoReturn

from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE, site_code
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.binary import is_digisonde, is_vipir, read_digisonde, read_vipir
from echowatch.ingest.ionograms.names import day_from_name, stamp_from_name
from echowatch.ingest.ionograms.picture import is_picture, read_picture
from echowatch.ingest.ionograms.sounding import ScaledValues, Sounding, Stamp, encode
from echowatch.ingest.ionograms.text import is_sao, read_sao, read_text_ionogram
from echowatch.ingest.reading import NO_SITE, InputFiles, Site, is_web_page
from echowatch.ingest.text_table import decode_text

MAX_FILE_BYTES = 64 * 2**20
# What Digisondes file beside their ionograms: density profiles, drift data and the like.
_BY_PRODUCTS = re.compile(r"(_EDP\.PNG|\.EDP|\.DFT|\.DVL|\.SKY|\.TLT|SAO\.XML)$", re.IGNORECASE)


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a Digisonde product other than an ionogram."""
    return _BY_PRODUCTS.search(name) is not None


def read_ionogram(path: Path, site: Site = NO_SITE) -> list[Observation]:
    """Read an ionogram or an SAO file in any supported format.

    The station and time come from the content, or else from the name. The last choice for the station is `site`.
    """
    if is_by_product(path.name):
        raise BadInput("its name marks it as a density profile or other by-product, not an ionogram")
    named = stamp_from_name(path.name)
    observations = []
    for stamp, record in _records(path.read_bytes()):
        stations = (stamp.station, named.station, site.code)
        code = next((code for name in stations if name and (code := site_code(name))), UNKNOWN_SITE)
        time = named.time if stamp.time is None else stamp.time
        observations.append(Observation(code, time or 0.0, time or 0.0, encode(record), time is not None))
    return observations


def group_files(paths: list[Path], named: Collection[Path]) -> list[InputFiles]:
    """Make each file an input, with the SAO files of its station and day as companions."""
    scaled_in = cache(_scaled_files)
    inputs = []
    for path in paths:
        station, time = stamp_from_name(path.name)
        beside = [scaled_in(folder) for folder in (path.parent, path.parent.parent / "scaled")]
        keys = [path.stem.upper()]
        if time is not None:
            keys += [f"{station} {time // 60}", f"{station} day {time // DAY_S}"]
        companions = {file for files in beside for key in keys for file in files.get(key, ())} - {path}
        inputs.append(InputFiles(path, [path], sorted(companions)))
    return inputs


def _scaled_files(folder: Path) -> dict[str, list[Path]]:
    """A folder's SAO files, by stem and by the minute or the day that their names give."""
    files: dict[str, list[Path]] = {}
    for path in folder.glob("*.[Ss][Aa][Oo]"):
        station, time = stamp_from_name(path.name)
        files.setdefault(path.stem.upper(), []).append(path)
        if time is not None:
            files.setdefault(f"{station} {time // 60}", []).append(path)
        elif (day := day_from_name(path.name)) is not None:
            files.setdefault(f"{station} day {day // DAY_S}", []).append(path)
    return files


def _records(data: bytes) -> list[tuple[Stamp, Sounding | ScaledValues]]:
    if is_picture(data):
        return [(Stamp(None, None), Sounding("picture", read_picture(data), len(data)))]
    if is_digisonde(data):
        stamp, echoes = read_digisonde(data)
    elif is_vipir(data):
        stamp, echoes = read_vipir(data)
    else:
        lines = decode_text(data).splitlines()
        if is_sao(lines):
            return list(read_sao(lines))
        stamp, echoes = read_text_ionogram(lines) or _refuse(data)
    return [(stamp, Sounding("raw", echoes, len(data)))]


def _refuse(data: bytes) -> NoReturn:
    if is_web_page(data):
        raise BadInput("it is an HTML page, probably a server's error message, not an ionogram")
    raise BadInput("it is none of the ionogram forms: picture, RSF, SBF, NGI, SAO or UTF-8 text table")
