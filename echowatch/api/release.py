"""Writing a data release: one site's tables for a period, with all that is needed to cite and to check them.

Nothing in it depends on when or where it is written, so the same catalogue gives the same bytes.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from echowatch.api import formats, release_text
from echowatch.api.night_tables import SiteNights, night_table, site_nights, sounding_table
from echowatch.api.release_text import COVERAGE_COLUMNS, Terms
from echowatch.api.table_netcdf import write_table_netcdf
from echowatch.api.tables import Table, write_table
from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.origins import INPUT_COLUMNS, Origins, one_snapshot
from echowatch.catalog.queries.runs import runs
from echowatch.catalog.queries.selection import Selection, select
from echowatch.catalog.queries.soundings import sounding_sites
from echowatch.core.columns import Column
from echowatch.core.host import echowatch_version
from echowatch.core.times import iso
from echowatch.errors import EchowatchError


def write_release(db: Connection, selection: Selection, folder: Path, terms: Terms) -> SiteNights:
    """Write the selected nights of one site into a new folder, which appears only when it is complete."""
    with one_snapshot(db):
        nights = site_nights(db, selection)
        origins = Origins(db, nights.stream, nights.station.code, *nights.span)
        provenance, credits = _provenance(nights, origins), release_text.credits(nights, origins.archives(), terms)
        with _new_folder(folder) as partial:
            columns: dict[str, Sequence[Column]] = {}
            notes = {
                "comment": "README.md describes these data.",
                "acknowledgement": " ".join(credits),
                "license": terms.licence,
            }
            for name, table in _tables(db, nights).items():
                columns[name] = _write_csv(table(), partial / f"{name}.csv")
                title = f"{name.capitalize()} for {nights.stream} at {nights.place}, {nights.dates}"
                write_table_netcdf(table(), partial / name, title, nights.station, notes)
            columns["inputs"] = _write_csv(Table(INPUT_COLUMNS, origins.inputs()), partial / "inputs.csv")
            (partial / "provenance.json").write_text(json.dumps(provenance, indent=2) + "\n", "utf-8")
            (partial / "README.md").write_text(
                release_text.readme(nights, columns, provenance, credits, terms), "utf-8"
            )
            _write_checksums(partial)
    return nights


def _tables(db: Connection, nights: SiteNights) -> dict[str, Callable[[], Table]]:
    """Return a function for each table that reads it afresh, so that a long one is never held whole."""
    stream, site = nights.stream, nights.station.code
    since, until = (nights.records[end]["night"] for end in (0, -1))
    selection = select(stream=stream, site=site, since=since, until=until, whole_nights=True)
    coverage = [
        (iso(start), iso(end), round(end - start, 3), *rest)
        for start, end, *rest in runs(db, stream, site, *nights.span)
    ]
    tables = {"soundings": lambda: sounding_table(db, selection)} if sounding_sites(db, selection) else {}
    return tables | {
        "nights": lambda: night_table(db, selection),
        "events": lambda: _events(db, selection),
        "coverage": lambda: Table(COVERAGE_COLUMNS, coverage),
    }


def _events(db: Connection, selection: Selection) -> Table:
    columns, batches = formats.typed_events(event_list.batches(db, selection), event_list.detail_types(db, selection))
    return Table(
        list(map(release_text.described, columns)), (row for batch in batches for row in zip(*batch, strict=True))
    )


def _provenance(nights: SiteNights, origins: Origins) -> Record:
    return {
        "echowatch": echowatch_version(),
        "stream": nights.stream,
        "site": nights.station._asdict(),
        "start": iso(nights.span[0]),
        "end": iso(nights.span[1]),
        "joining_rule": origins.joining_rule(),
        "reviews": origins.review_count(),
        "readers": origins.readers(),
        "models": origins.models(),
    }


def _write_csv(table: Table, path: Path) -> Sequence[Column]:
    with path.open("w", encoding="utf-8", newline="") as file:
        write_table(table, "csv", file)
    return table.columns


def _write_checksums(folder: Path) -> None:
    lines = []
    for path in sorted(folder.iterdir()):
        with path.open("rb") as file:
            lines.append(f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}\n")
    (folder / "SHA256SUMS").write_text("".join(lines), "utf-8")


@contextmanager
def _new_folder(folder: Path) -> Iterator[Path]:
    """Give a hidden folder to write in, and rename it at the end. A release is never written over other files."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise EchowatchError(f"{folder} exists already, and was left as it is: name a new or empty folder")
    (parent := folder.resolve().parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".release-", dir=parent) as scratch:
        (partial := Path(scratch, "release")).mkdir()
        yield partial
        partial.replace(folder.resolve())
