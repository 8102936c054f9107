"""Reading a queued file, and finding out which input it is."""

import hashlib
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from echowatch.catalog.ledger import InputKey, QueuedFile
from echowatch.daemon.reading import check_size, explaining_faults, unreadable
from echowatch.daemon.streams import Stream
from echowatch.errors import BadInput, NotReady
from echowatch.ingest.reading import Reading, Site
from echowatch.ingest.sources.folder import file_state, walk_files
from echowatch.progress import advance
from echowatch.records import Observation
from echowatch.times import DAY_S, iso

HASH_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Arrival:
    file: QueuedFile
    key: InputKey
    observations: list[Observation] = field(default_factory=list)
    rejection: str | None = None
    may_recover: bool = False
    """The fault may pass without the file changing, so each scan tries it again."""
    note: str | None = None
    bookmark: str | None = None
    """For a file that grows: where its next reading starts."""
    replaces: int = 0
    """The input whose observations these take the place of, if any."""
    read_s: float = 0.0


def take_in(stream: Stream, file: QueuedFile, site: Site) -> Arrival:
    started = time.perf_counter()
    return replace(_read(stream, file, site), read_s=time.perf_counter() - started)


def unread(stream: Stream, file: QueuedFile, rejection: str) -> Arrival:
    return Arrival(file, _key(stream, file), rejection=rejection)


def _key(stream: Stream, file: QueuedFile) -> InputKey:
    return InputKey(stream.name, file.site, os.fsencode(file.path.name).decode(errors="backslashreplace"), "")


def _read(stream: Stream, file: QueuedFile, site: Site) -> Arrival:
    key, bookmark = _key(stream, file), None
    try:
        check_size(stream, file.path)
        with explaining_faults(file.path):
            if stream.follow and (increment := stream.follow(file.path, site, file.bookmark)):
                reading, offset, sha256, bookmark = increment
                key = key._replace(name=f"{key.name}@{offset}" if offset else key.name, sha256=sha256)
            elif (known := file.done_sha256 and _sha256(file.path)) and known == file.done_sha256:
                return Arrival(file, key._replace(sha256=file.done_sha256))
            else:
                reading = Reading(stream.read(file.path, site))
                key = key._replace(sha256=known or _sha256(file.path))
        if not all(each.dated for each in reading.observations):
            raise BadInput("neither it nor its name gives a date and time: name it like STATION_20130316_2200")
    except NotReady as error:
        # It is tried again and again, and may be gigabytes long, so it is not hashed.
        return Arrival(file, key, rejection=str(error), may_recover=True)
    except BadInput as error:
        return Arrival(file, _hashed(stream, file, key), rejection=str(error))
    except OSError as error:
        return Arrival(file, key, rejection=unreadable(error), may_recover=True)
    # One such file would make a dead feed look fresh for ever. But it may be this box's clock that is wrong.
    if (latest := max((each.end for each in reading.observations), default=0)) > time.time() + DAY_S:
        return Arrival(file, key, rejection=f"it is dated {iso(latest)}, which is in the future", may_recover=True)
    return Arrival(file, key, reading.observations, note=reading.note, bookmark=bookmark)


def _hashed(stream: Stream, file: QueuedFile, key: InputKey) -> InputKey:
    try:
        check_size(stream, file.path)
        return key._replace(sha256=key.sha256 or _sha256(file.path))
    except (BadInput, OSError):
        return key


def _sha256(path: Path) -> str:
    """A folder's is that of the listing that sha256sum would print for it."""
    if path.is_dir():
        files = filter(file_state, walk_files(path, lambda _: None))
        listing = "".join(f"{_sha256(file)}  {file.relative_to(path)}\n" for file in files)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as content:
        while chunk := content.read(HASH_CHUNK_BYTES):
            digest.update(chunk)
            advance()
    return digest.hexdigest()
