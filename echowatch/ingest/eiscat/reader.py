"""The PMSE stream's reader: tells the formats apart by content and returns observations."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

from echowatch.core.records import Observation
from echowatch.core.stations import station_in_name
from echowatch.errors import BadInput
from echowatch.ingest.eiscat import guisdap, tables
from echowatch.ingest.eiscat.profiles import (
    Gates,
    ProfileRecords,
    joined,
    site_from_names,
    to_observations,
    to_records,
    with_usable_times,
)
from echowatch.ingest.netcdf import HDF5_SIGNATURE
from echowatch.ingest.reading import NO_SITE, InputFiles, Position, Site, choose_site, is_web_page, joined_notes
from echowatch.ingest.text_table import decode_text

MAX_FILE_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 256 * 2**20
# What GUISDAP leaves beside its results: plots, settings and notes.
_BY_PRODUCTS = re.compile(r"(\.(png|pdf|eps|gup|m)|^notes.*\.txt|^filelist\.dat)$", re.IGNORECASE)
_TAR_NAME = re.compile(r"\.(tar|tgz|tbz2?)(\.|$)")


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a plot, note or settings file from GUISDAP."""
    return _BY_PRODUCTS.search(name) is not None


def read_eiscat(path: Path, site: Site = NO_SITE) -> list[Observation]:
    """Read an EISCAT result in any supported format.

    The radar is named by the content, or else by the file's name. See `choose_site` for the part of `site`.
    """
    named = site_from_names(path.name.partition("@")[2]) or station_in_name(path.name, site.time_zones, shipped=False)
    by_site: dict[str, list[ProfileRecords]] = {}
    remarks: dict[str, tuple[Position | None, str | None]] = {}
    for gates in _read_gates(path):
        code, note = choose_site(site, gates.site, named)
        by_site.setdefault(code, []).append(to_records(gates))
        remarks.setdefault(code, (gates.position, joined_notes(note, gates.note)))
    if not by_site:
        raise BadInput("the archive holds no GUISDAP results")
    observations = []
    for code, parts in by_site.items():
        (records, fault), (position, note) = with_usable_times(joined(parts)), remarks[code]
        observations += to_observations(code, records, position, joined_notes(note, fault))
    return observations


def group_files(paths: list[Path], named: Collection[Path]) -> list[InputFiles]:
    """Group files into inputs. The GUISDAP results in one folder form one input, since each is one record."""
    groups: dict[Path, list[Path]] = {}
    for path in paths:
        in_result_folder = guisdap.is_result_name(path.name) and path not in named
        groups.setdefault(path.parent if in_result_folder else path, []).append(path)
    return [InputFiles(path, files) for path, files in groups.items()]


def _read_gates(path: Path) -> Iterable[Gates]:
    with path.open("rb") as file:
        head = file.read(512)
        file.seek(0)
        if head.startswith(HDF5_SIGNATURE):
            return [_read_hdf5(path)]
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
            if gates := tables.read_madrigal_text(decode_text(path.read_bytes())):
                return [gates]
    raise BadInput("it is none of the EISCAT forms: GUISDAP result or archive, level-3 HDF5, or Madrigal HDF5 or text")


def _read_hdf5(path: Path) -> Gates:
    import h5py  # a tenth of a second and 15 MB that a daemon with only ionograms never needs

    try:
        with h5py.File(path, "r", locking=False) as file:
            if tables.MADRIGAL_TABLE in file:
                return tables.read_madrigal(file)
            if "data/utime" in file:
                return tables.read_level3(file)
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise BadInput(f"the HDF5 file is cut short or damaged ({error})") from error
    raise BadInput("the HDF5 file has neither Madrigal's layout nor that of an EISCAT result")
