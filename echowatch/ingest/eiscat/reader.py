"""The PMSE stream's reader: tells the formats apart by content and returns observations."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from echowatch.core.records import Observation
from echowatch.core.stations import find_station, site_code, station_in_name
from echowatch.errors import BadInput
from echowatch.ingest.eiscat import guisdap, level3, madrigal
from echowatch.ingest.eiscat.beams import by_beam
from echowatch.ingest.eiscat.gates import Gates, to_records, with_usable_times
from echowatch.ingest.eiscat.grids import read_grids
from echowatch.ingest.eiscat.profiles import INSTRUMENT_CODES, OTHER_INSTRUMENT, ProfileRecords, joined, to_observations
from echowatch.ingest.eiscat.radars import MADRIGAL_LATITUDES, MADRIGAL_PREFIX, OTHER_RADARS, site_from_names, with_dish
from echowatch.ingest.eiscat.settings import is_part_of, season_at, settings_of
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, HDF5_SIGNATURE
from echowatch.ingest.reading import (
    NO_SITE,
    InputFiles,
    Position,
    Site,
    choose_site,
    is_web_page,
    joined_notes,
    plausible_position,
)
from echowatch.ingest.text_table import decode_text

MAX_FILE_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 256 * 2**20
# What GUISDAP leaves beside its results: plots, settings, notes, and copies in the old NCAR format.
# Madrigal's NCAR_*.bin.hdf5 and its text are results.
_BY_PRODUCTS = re.compile(
    r"(\.(png|pdf|eps|gup|m)|^notes.*\.txt|^filelist\.dat|^(NCAR|latest)_.*\.(asc|bin))$", re.IGNORECASE
)
_TAR_NAME = re.compile(r"\.(tar|tgz|tbz2?)(\.|$)")
NO_POSITION = "it gives no position, so the northern season is assumed: for a southern radar, set the site's latitude"


class _Origin(NamedTuple):
    """Where some records come from, and where they are filed."""

    code: str
    instrument: int
    season: tuple[int, ...]
    position: Position | None
    note: str | None


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a file that GUISDAP writes beside its results."""
    return _BY_PRODUCTS.search(name) is not None


def read_eiscat(path: Path, site: Site = NO_SITE) -> list[Observation]:
    """Read an EISCAT result, or another radar's profiles, in any supported format.

    The radar is named by the content, or else by the file's name. See `choose_site` for the part of `site`.
    """
    named = station_in_name(path.name, (*site.time_zones, *OTHER_RADARS), shipped=False)
    by_site: dict[str, tuple[_Origin, list[ProfileRecords]]] = {}
    for gates in _read_gates(path, settings_of(site.input or {}, site.code, named).variable):
        origin = _origin(gates, site, site_from_names(path.name.partition("@")[2], "", gates.time) or named, path)
        by_site.setdefault(origin.code, (origin, []))[1].append(to_records(gates))
    if not by_site:
        raise BadInput("the archive holds no GUISDAP results")
    return [each for origin, parts in by_site.values() for each in _observations(origin, joined(parts))]


def group_files(paths: list[Path], named: Collection[Path]) -> list[InputFiles]:
    """Group files into inputs. The GUISDAP results in one folder form one input, since each is one record."""
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        in_result_folder = guisdap.is_result_name(path.name) and path not in named
        groups.setdefault(path.parent if in_result_folder else path, []).append(path)
    return [InputFiles(path, files) for path, files in groups.items()]


def _origin(gates: Gates, site: Site, named: str | None, path: Path) -> _Origin:
    radar = with_dish(site_code(gates.site or "") or named, path.name)
    code, note = _choose_site(site, radar, named)
    settings = settings_of(site.input or {}, code, site.code)
    station = find_station(radar or "") or find_station(code)
    latitudes = (
        gates.latitude if gates.latitude and abs(gates.latitude) <= 90 else None,
        MADRIGAL_LATITUDES.get(radar or ""),
        settings.latitude,
        station and station.latitude,
        site.latitude,
    )
    latitude = next((each for each in latitudes if each is not None), None)
    if latitude is None and radar and radar.startswith(MADRIGAL_PREFIX):
        raise BadInput(f"the position of its radar, {radar}, is not known: give its site a latitude in the settings")
    note = joined_notes(note, gates.note, NO_POSITION if latitude is None and not settings.season else None)
    instrument = INSTRUMENT_CODES.get(radar or code, OTHER_INSTRUMENT)
    position = plausible_position(gates.latitude, gates.longitude)
    return _Origin(code, instrument, season_at(latitude, settings.season), position, note)


def _choose_site(site: Site, radar: str | None, named: str | None) -> tuple[str, str | None]:
    """Choose as all readers do, except that a folder may be for one beam of the radar, or for both its dishes."""
    if radar and site.code and is_part_of(site.code, radar):
        return site.code, None
    if radar and site.code and is_part_of(radar, site.code):
        return radar, None
    # A netCDF file may name its town, and the station of that name is an ionosonde.
    is_radar = radar in (*INSTRUMENT_CODES, *OTHER_RADARS, *site.time_zones) or not find_station(radar or "")
    return choose_site(site, radar if is_radar or not (site.code or named) else None, named)


def _observations(origin: _Origin, records: ProfileRecords) -> list[Observation]:
    records["instrument"], records["season"] = origin.instrument, origin.season
    records, fault = with_usable_times(records)
    beams = by_beam(origin.code, records)
    parted = f"it has {len(beams)} beams, which are filed under {', '.join(beams)}" if len(beams) > 1 else None
    note = joined_notes(origin.note, fault, parted)
    return [each for code, own in beams.items() for each in to_observations(code, own, origin.position, note)]


def _read_gates(path: Path, variable: str | None) -> Iterable[Gates]:
    with path.open("rb") as file:
        head = file.read(512)
        file.seek(0)
        if head.startswith(HDF5_SIGNATURE):
            return _read_hdf5(path) or read_grids(path, variable)
        if head.startswith(CLASSIC_SIGNATURES):
            return read_grids(path, variable)
        if head.startswith(b"\x1f\x8b") or head[257:262] == b"ustar" or _TAR_NAME.search(path.name):
            return guisdap.read_archive(path)
        if is_web_page(head):
            raise BadInput("it is an HTML page, probably a server's error message, not an EISCAT result")
        # Raw dumps are in MATLAB's version 4 format, which has no signature.
        if head.startswith((b"MATLAB", b"BZh")) or path.suffix == ".mat":
            return [guisdap.read_result(file)]
        if b"ut1_unix" in file.read(4096).lower():
            if path.stat().st_size > MAX_TEXT_BYTES:
                raise BadInput(f"the text is over the limit of {MAX_TEXT_BYTES:,} bytes: use Madrigal's HDF5")
            if gates := madrigal.read_madrigal_text(decode_text(path.read_bytes())):
                return gates
    raise BadInput("it is none of the known forms: GUISDAP result or archive, level-3 HDF5, Madrigal, or netCDF")


def _read_hdf5(path: Path) -> list[Gates]:
    """Read a Madrigal or level-3 file. Return nothing for any other, which may be netCDF."""
    import h5py  # a tenth of a second and 15 MB that a daemon with only ionograms never needs

    try:
        with h5py.File(path, "r", locking=False) as file:
            if madrigal.TABLE in file:
                return madrigal.read_madrigal(file)
            if level3.TIMES in file:
                return [level3.read_level3(file)]
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise BadInput(f"the HDF5 file is cut short or damaged ({error})") from error
    return []
