"""The insect stream's reader: tells the forms apart by content and returns observations."""

from dataclasses import replace
from pathlib import Path

from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE, station_in_name
from echowatch.errors import BadInput
from echowatch.ingest.insects.cloudnet import is_cloudnet, read_cloudnet
from echowatch.ingest.insects.matrix import CountMatrix, matrix_observations
from echowatch.ingest.insects.matrix_netcdf import read_matrices
from echowatch.ingest.insects.scans import to_observations
from echowatch.ingest.insects.settings import input_of
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, HDF5_SIGNATURE, location_of, open_netcdf, site_altitude_m
from echowatch.ingest.reading import (
    NO_SITE,
    Increment,
    Reading,
    Site,
    choose_site,
    is_web_page,
    joined_notes,
    plausible_position,
)

MAX_FILE_BYTES = 8 * 2**30
MAX_MATRIX_CSV_BYTES = 64 * 2**20
VPTS_SUFFIX = ".vpts.csv"


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a plot, a log or echowatch's own VPTS file, which are not read."""
    return name.lower().endswith((".png", ".jpg", ".pdf", ".log", VPTS_SUFFIX))


def follow_targets(path: Path, site: Site, bookmark: str | None) -> Increment | None:
    """Read what a list of targets has gained since `bookmark`. Return None if the file is not such a list."""
    if _is_netcdf(path):
        return None
    # These bring in Arrow: 60 MB that a daemon without CSV never needs.
    from echowatch.ingest.insects import matrix_csv, table, target_list

    site, note = _filed_under(path, site)
    with path.open("rb") as file:
        layout = table.detect_layout(file, site)
        if matrix_csv.is_matrix(layout):
            return None
        increment = target_list.read_target_list(file, layout, site, bookmark)
    observations = [replace(each, note=note) for each in increment.reading.observations]
    return increment._replace(reading=Reading(observations, increment.reading.note))


def read_matrix(path: Path, site: Site = NO_SITE) -> list[Observation]:
    """Read a count matrix, as CSV or netCDF, or a Cloudnet product."""
    if not _is_netcdf(path):
        site, note = _filed_under(path, site)
        return matrix_observations(site, _read_csv_matrices(path, site), note)
    with open_netcdf(path, site.takes_exports) as dataset:
        named, latitude, longitude = location_of(dataset)
        (site, note), position = _filed_under(path, site, named), plausible_position(latitude, longitude)
        if site.latitude is None or site.longitude is None:
            site = site._replace(latitude=latitude, longitude=longitude)
        if is_cloudnet(dataset):
            scans = read_cloudnet(dataset, site)
            noted = replace(scans, note=joined_notes(note, scans.note))
            return to_observations(site.code or UNKNOWN_SITE, noted, position)
        if (settings := input_of(site)).altitude_m is None:
            site = site._replace(input=settings.model_copy(update={"altitude_m": site_altitude_m(dataset)}))
        by_radar = read_matrices(dataset, site)
    return matrix_observations(site, by_radar, note, position)


def _read_csv_matrices(path: Path, site: Site) -> dict[str, CountMatrix]:
    from echowatch.ingest.insects import matrix_csv, table

    if path.stat().st_size > MAX_MATRIX_CSV_BYTES:
        raise BadInput(f"it is over {MAX_MATRIX_CSV_BYTES:,} bytes, the limit for a matrix as CSV: use netCDF")
    with path.open("rb") as file:
        layout = table.detect_layout(file, site)
        file.seek(layout.header_bytes)
        return matrix_csv.read_matrices(layout, file.read())


def _filed_under(path: Path, site: Site, named: str | None = None) -> tuple[Site, str | None]:
    """Return the site that a file belongs to, and a note if that is not its folder's.

    The shipped stations are not insect radars, so only a configured site is looked for in the file's name.
    """
    code, note = choose_site(site, named, station_in_name(path.name, site.time_zones, shipped=False))
    return site._replace(code=code, latitude=None, longitude=None) if note else site._replace(code=code), note


def _is_netcdf(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    if is_web_page(head):
        raise BadInput("it is an HTML page, probably a server's error message, not insect data")
    return head.startswith((HDF5_SIGNATURE, *CLASSIC_SIGNATURES))
