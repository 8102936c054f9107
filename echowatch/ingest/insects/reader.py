"""The insect stream's reader: tells the forms apart by content and returns observations."""

from pathlib import Path

from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.errors import BadInput
from echowatch.ingest.insects.matrix import read_dataset
from echowatch.ingest.insects.scans import to_observations
from echowatch.ingest.insects.settings import input_of
from echowatch.ingest.netcdf import CLASSIC_SIGNATURES, HDF5_SIGNATURE, open_netcdf
from echowatch.ingest.reading import NO_SITE, Increment, Site, is_web_page

MAX_FILE_BYTES = 8 * 2**30
MAX_MATRIX_CSV_BYTES = 64 * 2**20


def is_by_product(name: str) -> bool:
    """Return whether the name is that of a plot or a log, which is not read."""
    return name.lower().endswith((".png", ".jpg", ".pdf", ".log"))


def follow_targets(path: Path, site: Site, bookmark: str | None) -> Increment | None:
    """Read what a list of targets has gained since `bookmark`. Return None if the file is not such a list."""
    if _is_netcdf(path):
        return None
    # These bring in Arrow: 60 MB that a daemon without CSV never needs.
    from echowatch.ingest.insects import matrix_csv, table, target_list

    with path.open("rb") as file:
        layout = table.detect_layout(file, input_of(site))
        return None if matrix_csv.is_matrix(layout) else target_list.read_target_list(file, layout, site, bookmark)


def read_matrix(path: Path, site: Site = NO_SITE) -> list[Observation]:
    """Read a count matrix, as CSV or netCDF, or a Cloudnet classification."""
    if _is_netcdf(path):
        with open_netcdf(path) as dataset:
            named, scans = read_dataset(dataset, site)
        return to_observations(named or site.code or UNKNOWN_SITE, scans)
    from echowatch.ingest.insects import matrix_csv, table

    if path.stat().st_size > MAX_MATRIX_CSV_BYTES:
        raise BadInput(f"it is over {MAX_MATRIX_CSV_BYTES:,} bytes, the limit for a matrix as CSV: use netCDF")
    with path.open("rb") as file:
        layout = table.detect_layout(file, input_of(site))
        file.seek(layout.header_bytes)
        return to_observations(site.code or UNKNOWN_SITE, matrix_csv.read_matrix(layout, file.read(), site))


def _is_netcdf(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(512)
    if is_web_page(head):
        raise BadInput("it is an HTML page, probably a server's error message, not insect data")
    return head.startswith((HDF5_SIGNATURE, *CLASSIC_SIGNATURES))
