"""Reading a queued file, and finding out which input it is."""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from echowatch.catalog.inputs.ledger import InputKey, QueuedFile
from echowatch.core.progress import advance
from echowatch.core.records import Observation
from echowatch.core.times import DAY_S, iso
from echowatch.errors import BadInput, EchowatchError, NotReady
from echowatch.ingest.reading import Reading, Site
from echowatch.ingest.sources.folder import file_state, walk_files
from echowatch.streams.stream import Stream

HASH_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class ReadResult:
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


def take_in(stream: Stream, file: QueuedFile, site: Site) -> ReadResult:
    started = time.perf_counter()
    return replace(_read(stream, file, site), read_s=time.perf_counter() - started)


def unread(stream: Stream, file: QueuedFile, rejection: str) -> ReadResult:
    return ReadResult(file, _key(stream, file), rejection=rejection)


def _key(stream: Stream, file: QueuedFile) -> InputKey:
    return InputKey(stream.name, file.site, os.fsencode(file.path.name).decode(errors="backslashreplace"), "")


def _read(stream: Stream, file: QueuedFile, site: Site) -> ReadResult:
    key, bookmark = _key(stream, file), None
    try:
        check_size(stream, file.path)
        with explaining_faults(file.path):
            if stream.follow and (increment := stream.follow(file.path, site, file.bookmark)):
                reading, offset, sha256, bookmark = increment
                key = key._replace(name=f"{key.name}@{offset}" if offset else key.name, sha256=sha256)
            elif (known := file.done_sha256 and _sha256(file.path)) and known == file.done_sha256:
                return ReadResult(file, key._replace(sha256=file.done_sha256))
            else:
                reading = Reading(stream.read(file.path, site))
                key = key._replace(sha256=known or _sha256(file.path))
        if not all(each.dated for each in reading.observations):
            raise BadInput("neither it nor its name gives a date and time: name it like STATION_20130316_2200")
    except NotReady as error:
        # It is tried again and again, and may be gigabytes long, so it is not hashed.
        return ReadResult(file, key, rejection=str(error), may_recover=True)
    except BadInput as error:
        return ReadResult(file, _hashed(stream, file, key), rejection=str(error))
    except OSError as error:
        return ReadResult(file, key, rejection=unreadable(error), may_recover=True)
    # One such file would make a dead feed look fresh for ever. But it may be this box's clock that is wrong.
    if (latest := max((each.end for each in reading.observations), default=0)) > time.time() + DAY_S:
        return ReadResult(file, key, rejection=f"it is dated {iso(latest)}, which is in the future", may_recover=True)
    return ReadResult(file, key, reading.observations, note=reading.note, bookmark=bookmark)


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


log = logging.getLogger(__name__)


def check_size(stream: Stream, path: Path) -> None:
    advance()
    if path.is_dir() and stream.input_of(path / "file") == path:
        return
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise BadInput("it is not a regular file")
    if not 0 < (size := status.st_size) <= stream.max_file_bytes:
        raise BadInput(
            f"it has {size:,} bytes, over the limit of {stream.max_file_bytes:,}" if size else "the file is empty"
        )


def read_file(stream: Stream, path: Path, site: Site) -> Reading:
    """All of it. Raises BadInput for anything wrong with the content, and OSError if there is no getting at it."""
    check_size(stream, path)
    with explaining_faults(path):
        increment = stream.follow and stream.follow(path, site, None)
        return increment.reading if increment else Reading(stream.read(path, site))


def unreadable(error: OSError) -> str:
    return f"it cannot be read: {error.strerror or error}"


@contextmanager
def explaining_faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (EchowatchError, OSError):
        raise
    except Exception as error:
        log.debug("reading %s", path, exc_info=True)
        raise BadInput(f"the file is damaged in a way that the reader did not expect: {error!r}") from error
