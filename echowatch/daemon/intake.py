"""Finding out what a queued file is: a new input, a repeat, a reject, or not ready."""

import hashlib
import os
import time
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from echowatch.catalog import ledger
from echowatch.catalog.connection import Catalog
from echowatch.catalog.ledger import InputKey, QueuedFile
from echowatch.daemon.reading import check_size, explaining_faults
from echowatch.daemon.streams import Stream
from echowatch.errors import BadInput, NotReady
from echowatch.ingest.reading import Reading, Site
from echowatch.ingest.sources.folder import file_state, walk_files
from echowatch.records import Observation
from echowatch.times import DAY_S, iso


@dataclass(frozen=True)
class Arrival:
    file: QueuedFile
    key: InputKey
    observations: list[Observation] = field(default_factory=list)
    """Empty for a repeat of an input that is already in the catalogue."""
    rejection: str | None = None
    may_recover: bool = False
    """The fault may pass without the file changing, so each scan tries it again."""
    note: str | None = None
    bookmark: str | None = None
    """For a file that grows: where its next reading starts."""


def take_in(stream: Stream, catalog: Catalog, file: QueuedFile, site: Site) -> Arrival:
    key = InputKey(stream.name, file.site, os.fsencode(file.path.name).decode(errors="backslashreplace"), "")
    bookmark = None
    try:
        check_size(stream, file.path)
        with explaining_faults(file.path):
            if stream.follow and (increment := stream.follow(file.path, site, file.bookmark)):
                reading, offset, sha256, bookmark = increment
                key = key._replace(name=f"{key.name}@{offset}" if offset else key.name, sha256=sha256)
            else:
                key = key._replace(
                    sha256=_scene_sha256(file.path, file.signature) if stream.maps_areas else _sha256(file.path)
                )
                reading = Reading([] if _is_done(catalog, key) else stream.read(file.path, site))
        if not all(each.dated for each in reading.observations):
            raise BadInput("neither it nor its name gives a date and time: name it like STATION_20130316_2200")
    except BadInput as error:
        return Arrival(file, key, rejection=str(error), may_recover=isinstance(error, NotReady))
    except OSError as error:
        return Arrival(file, key, rejection=f"it cannot be read: {error.strerror or error}", may_recover=True)
    # One such file would make a dead feed look fresh for ever. But it may be this box's clock that is wrong.
    if (latest := max((each.end for each in reading.observations), default=0)) > time.time() + DAY_S:
        return Arrival(file, key, rejection=f"it is dated {iso(latest)}, which is in the future", may_recover=True)
    is_repeat = bookmark and _is_done(catalog, key)
    return Arrival(file, key, [] if is_repeat else reading.observations, note=reading.note, bookmark=bookmark)


def _sha256(path: Path) -> str:
    with path.open("rb", buffering=0) as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@lru_cache(4096)
def _scene_sha256(path: Path, _signature: str) -> str:
    """Remembered, since a scene that waits for its DEM is tried again and again. A folder's is that of its listing."""
    if not path.is_dir():
        return _sha256(path)
    files = filter(file_state, walk_files(path, lambda _: None))
    return hashlib.sha256(
        os.fsencode("".join(f"{_sha256(file)}  {file.relative_to(path)}\n" for file in files))
    ).hexdigest()


def _is_done(catalog: Catalog, key: InputKey) -> bool:
    with catalog.read() as db:
        return ledger.input_state(db, key) == "done"
