"""The spread-F stream's reader: tells the forms apart by content and returns observations."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NoReturn
from zoneinfo import ZoneInfo

from echowatch.core.records import Observation
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.compression import plain_name
from echowatch.ingest.ionograms.binary import is_digisonde, is_vipir, read_digisonde, read_vipir
from echowatch.ingest.ionograms.cadi import is_cadi, read_cadi
from echowatch.ingest.ionograms.echo_list import is_echo_list, read_echo_list
from echowatch.ingest.ionograms.names import day_from_name, stamp_from_name, station_from_name, time_from_name
from echowatch.ingest.ionograms.pictures.picture import (
    is_picture,
    read_and_keep_picture,
    read_picture,
    read_picture_header,
)
from echowatch.ingest.ionograms.sounding import ScaledValues, Sounding, SoundingHeader, encode
from echowatch.ingest.ionograms.text import is_sao, read_power_table, read_sao
from echowatch.ingest.reading import NO_SITE, InputFiles, Site, choose_site, is_web_page, joined_notes
from echowatch.ingest.text_table import decode_text, ends_in_cut_row

# A day of dense soundings in one echo list has about 100 MB.
MAX_FILE_BYTES = 160 * 2**20
# What Digisondes file beside their ionograms: density profiles, drift data and the like.
_BY_PRODUCTS = re.compile(r"(_EDP\.PNG|\.EDP|\.DFT|\.DVL|\.SKY|\.TLT|SAO\.XML)$", re.IGNORECASE)
# Shigaraki writes its tables in Japan Standard Time without saying so.
_USUAL_ZONES = {"SGK": "Asia/Tokyo"}


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a Digisonde product other than an ionogram."""
    return _BY_PRODUCTS.search(plain_name(name)) is not None


def read_ionogram(path: Path, site: Site = NO_SITE, keeps_picture: bool = False) -> list[Observation]:
    """Read an ionogram or an SAO file in any supported format, once it is unpacked.

    The station and time come from the content, or else from the name, or else from a picture's header.
    See `choose_site` for the part of `site`.
    """
    if is_by_product(path.name):
        raise BadInput("its name marks it as a density profile or other by-product, not an ionogram")
    named = station_from_name(path.name, site.time_zones)
    records, fault = _records(data := path.read_bytes(), keeps_picture)
    observations = []
    for header, record in records:
        written = header.time or time_from_name(path.name)
        if not (named and written) and is_picture(data):
            printed = read_picture_header(data, site.time_zones)
            named, written = named or printed.station, written or printed.time
        code, note = choose_site(site, header.station, named, None if site.code else header.usual_station)
        zone = site.time_zones.get(code)
        if zone is None and header.usual_station and code in _USUAL_ZONES:
            zone = ZoneInfo(_USUAL_ZONES[code])
        time, note = written.to_utc(zone) if written else 0.0, joined_notes(note, fault)
        observations.append(
            Observation(code, time, time, encode(record), written is not None, position=header.position, note=note)
        )
    return observations


def group_files(paths: list[Path], named: Collection[Path]) -> list[InputFiles]:
    """Make each file an input, with the SAO files of its station and day as companions."""
    scaled_in = cache(_scaled_files)
    inputs = []
    for path in paths:
        station, time = stamp_from_name(path.name)
        beside = [scaled_in(folder) for folder in (path.parent, path.parent.parent / "scaled")]
        keys = [_stem(path)]
        if time is not None:
            keys += [f"{station} {time // 60}", f"{station} day {time // DAY_S}"]
        elif (day := day_from_name(path.name)) is not None:
            keys += [f"{station} day {day // DAY_S}", f"{station} during {day // DAY_S}"]
        companions = {file for files in beside for key in keys for file in files.get(key, ())} - {path}
        inputs.append(InputFiles(path, [path], sorted(companions)))
    return inputs


def _scaled_files(folder: Path) -> dict[str, list[Path]]:
    """A folder's SAO files, by stem and by the minute or the day that their names give."""
    files: dict[str, list[Path]] = {}
    for path in folder.glob("*.[Ss][Aa][Oo]*"):
        if not plain_name(path.name).upper().endswith(".SAO"):
            continue
        station, time = stamp_from_name(path.name)
        files.setdefault(_stem(path), []).append(path)
        if time is not None:
            files.setdefault(f"{station} {time // 60}", []).append(path)
            files.setdefault(f"{station} during {time // DAY_S}", []).append(path)
        elif (day := day_from_name(path.name)) is not None:
            files.setdefault(f"{station} day {day // DAY_S}", []).append(path)
    return files


def _stem(path: Path) -> str:
    return Path(plain_name(path.name)).stem.upper()


def _records(
    data: bytes, keeps_picture: bool
) -> tuple[Sequence[tuple[SoundingHeader, Sounding | ScaledValues]], str | None]:
    """Return a file's records, and a note about any that were left out."""
    if is_picture(data):
        echoes, picture = read_and_keep_picture(data) if keeps_picture else (read_picture(data), None)
        return [(SoundingHeader(), Sounding("picture", echoes, len(data), picture))], None
    if is_cadi(data):
        return read_cadi(data)
    if is_digisonde(data):
        header, echoes = read_digisonde(data)
    elif is_vipir(data):
        header, echoes = read_vipir(data)
    else:
        text = decode_text(data)
        if is_sao(lines := text.splitlines()):
            return read_sao(lines)
        if is_echo_list(lines):
            return read_echo_list(text, lines)
        header, echoes = read_power_table(lines) or _refuse(data)
        if ends_in_cut_row(text):
            raise BadInput(f"the table is cut short: line {len(lines)} is incomplete")
    return [(header, Sounding("raw", echoes, len(data)))], None


def _refuse(data: bytes) -> NoReturn:
    if is_web_page(data):
        raise BadInput("it is an HTML page, probably a server's error message, not an ionogram")
    raise BadInput("it is none of the ionogram forms: picture, RSF, SBF, NGI, CADI, SAO or UTF-8 text table")
