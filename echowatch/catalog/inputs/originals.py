"""The original files of observations: finding them, and keeping a copy of those that were reviewed."""

import hashlib
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import stored
from echowatch.catalog.queries.stored import OriginalFile
from echowatch.core.atomic import atomic_write
from echowatch.core.records import Window
from echowatch.core.times import SLACK_S

log = logging.getLogger(__name__)

ORIGINALS = "originals"
# Larger files are not single soundings, and would fill the disk.
MAX_KEPT_BYTES = 64 * 2**20


def with_originals(db: Connection, home: Path, stream: str, window: Window) -> Window:
    """Give each sounding of a window its original file, if that can still be read."""
    files = stored.sounding_files(db, stream, window.site, window.start, window.end)
    paths = {(file.time, file.payload_bytes): path for file in files if (path := find_original(home, file))}
    observations = [replace(each, original=paths.get((each.start, len(each.payload)))) for each in window.observations]
    return replace(window, observations=observations)


def find_original(home: Path, file: OriginalFile) -> Path | None:
    """Return where an input's file can still be read: as a kept copy, or unchanged in its own place."""
    from echowatch.ingest.sources.folder import file_identity

    if (kept := _kept_path(home, file)).is_file():
        return kept
    is_unchanged = file.path and file.path.is_file() and file.identity in (None, file_identity(file.path))
    return file.path if is_unchanged else None


def keep_originals(db: Connection, home: Path, review_ids: Iterable[int]) -> None:
    """Copy the files of the soundings under these reviews to `originals/`. A failure is logged, and stops nothing."""
    for review_id in review_ids:
        stream, site, start, end = stored.review_place(db, review_id)
        for file in stored.sounding_files(db, stream, site, start - SLACK_S, end + SLACK_S):
            try:
                _keep(home, file)
            except OSError as error:
                log.warning("no copy of the reviewed file %s is kept: %s", file.name, error)


def _keep(home: Path, file: OriginalFile) -> None:
    kept = _kept_path(home, file)
    if kept.exists() or not (file.path and file.path.is_file()) or file.path.stat().st_size > MAX_KEPT_BYTES:
        return
    content = file.path.read_bytes()
    if hashlib.sha256(content).hexdigest() == file.sha256:
        with atomic_write(kept) as copy:
            copy.write(content)


def _kept_path(home: Path, file: OriginalFile) -> Path:
    return home / ORIGINALS / file.sha256[:2] / file.sha256[2:16] / file.name
