"""The first stage: reading a file with its stream's reader, and identifying it by its hash."""

import hashlib
import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from echowatch.catalog.inputs.ledger import InputKey, QueuedFile, ReaderSpec
from echowatch.core.progress import advance
from echowatch.core.records import Observation
from echowatch.core.times import DAY_S, iso
from echowatch.errors import BadInput, EchowatchError, NotReady
from echowatch.ingest.compression import unpacked
from echowatch.ingest.reading import Increment, Reading, Site
from echowatch.ingest.sources.folder import file_identity, file_state, walk_files
from echowatch.streams.stream import Stream

log = logging.getLogger(__name__)

HASH_CHUNK_BYTES = 2**20
MAX_NOTES = 3


@dataclass(frozen=True)
class ReadResult:
    """What came of reading one queued file."""

    file: QueuedFile
    key: InputKey
    reader: ReaderSpec
    observations: list[Observation] = field(default_factory=list)
    rejection: str | None = None
    may_recover: bool = False
    """The fault may pass although the file does not change, so each scan tries the file again."""
    note: str | None = None
    bookmark: str | None = None
    """Where the next reading of a growing file starts."""
    is_part: bool = False
    """Only what the file has gained was read."""
    is_unchanged: bool = False
    """The file has the content that was read before in the same way, so it was not read again."""
    is_refused: bool = False
    """The reader itself rejected the content, and would do so again."""
    identity: int | None = None
    read_s: float = 0.0


def read_file(stream: Stream, path: Path, site: Site) -> Reading:
    """Read a whole file. This raises BadInput if its content is wrong, and OSError if it cannot be opened."""
    return _read_from(stream, path, site, None)[0]


def read_queued_file(stream: Stream, file: QueuedFile, site: Site, reader: ReaderSpec) -> ReadResult:
    """Read what is new in a queued file. A fault gives a result with a rejection, not an exception."""
    started, identity = time.perf_counter(), file_identity(file.path)
    read = _read_queued(stream, file, site, ReadResult(file, _key(stream, file), reader, identity=identity))
    return replace(read, read_s=time.perf_counter() - started)


def rejected_unread(stream: Stream, file: QueuedFile, reader: ReaderSpec, rejection: str) -> ReadResult:
    """Return the result for a file that no reader could finish."""
    return ReadResult(file, _key(stream, file), reader, rejection=rejection)


def rejection_for(error: BadInput | OSError) -> str:
    """Say why a file is rejected."""
    return f"it cannot be read: {error.strerror or error}" if isinstance(error, OSError) else str(error)


def _read_from(stream: Stream, path: Path, site: Site, bookmark: str | None) -> tuple[Reading, Increment | None]:
    _check_size(stream, path)
    with _as_bad_input(path), unpacked(path, stream.max_file_bytes) as plain:
        # A bookmark is a place in the file itself, so an unpacked copy is always read whole.
        if stream.follow and (increment := stream.follow(plain, site, bookmark if plain == path else None)):
            return increment.reading, increment
        return Reading(stream.read(plain, site)), None


def _read_queued(stream: Stream, file: QueuedFile, site: Site, unread: ReadResult) -> ReadResult:
    key, is_read_alike = unread.key, file.done_with == unread.reader
    try:
        if is_read_alike and not file.bookmark and not stream.follow:
            key = _with_hash(stream, file, key)
            if key.sha256 == file.done_sha256:
                return replace(unread, key=key, is_unchanged=True)
        reading, increment = _read_from(stream, file.path, site, file.bookmark if is_read_alike else None)
        if increment:
            name = f"{key.name}@{increment.offset}" if increment.offset else key.name
            key = key._replace(name=name, sha256=increment.sha256)
        key = key._replace(sha256=key.sha256 or _input_sha256(stream, file.path))
        if not all(each.dated for each in reading.observations):
            raise BadInput("neither it nor its name gives a date and time: name it like STATION_20130316_2200")
    except (NotReady, OSError) as error:
        # It will be tried again and again, and may be gigabytes long, so it is not hashed.
        return replace(unread, rejection=rejection_for(error), may_recover=True)
    except BadInput as error:
        return replace(unread, key=_with_hash(stream, file, key), rejection=str(error), is_refused=True)
    # One such file would make a dead feed look fresh for ever. But this machine's clock may be what is wrong.
    if (latest := max((each.end for each in reading.observations), default=0)) > time.time() + DAY_S:
        return replace(
            unread, key=key, rejection=f"it is dated {iso(latest)}, which is in the future", may_recover=True
        )
    notes = dict.fromkeys(filter(None, (reading.note, *(each.note for each in reading.observations))))
    return replace(
        unread,
        key=key,
        observations=reading.observations,
        note="; ".join(islice(notes, MAX_NOTES)) or None,
        bookmark=increment and increment.bookmark,
        is_part=bool(increment and increment.offset),
    )


def _key(stream: Stream, file: QueuedFile) -> InputKey:
    return InputKey(stream.name, file.site, os.fsencode(file.path.name).decode(errors="backslashreplace"), "")


def _with_hash(stream: Stream, file: QueuedFile, key: InputKey) -> InputKey:
    """A file that is too large, or cannot be opened, gets no hash."""
    try:
        _check_size(stream, file.path)
        return key._replace(sha256=key.sha256 or _input_sha256(stream, file.path))
    except (BadInput, OSError):
        return key


def _input_sha256(stream: Stream, path: Path) -> str:
    """The hash of a folder, or of a file with companions, is that of the listing that sha256sum would print."""
    if path.is_dir():
        folder, files = path, list(filter(file_state, walk_files(path, lambda _: None)))
    elif companions := stream.companions_of(path):
        folder, files = path.parent, [path, *companions]
    else:
        return _sha256(path)
    listing = "".join(f"{_sha256(file)}  {file.relative_to(folder)}\n" for file in files)
    return hashlib.sha256(os.fsencode(listing)).hexdigest()


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as content:
        while chunk := content.read(HASH_CHUNK_BYTES):
            digest.update(chunk)
            advance()
    return digest.hexdigest()


def _check_size(stream: Stream, path: Path) -> None:
    advance()
    if path.is_dir() and stream.input_of(path / "file") == path:
        return
    if not stat.S_ISREG((status := path.stat()).st_mode):
        raise BadInput("it is not a regular file")
    if not (size := status.st_size):
        raise BadInput("the file is empty")
    if size > stream.max_file_bytes:
        raise BadInput(f"it has {size:,} bytes, over the limit of {stream.max_file_bytes:,}")


@contextmanager
def _as_bad_input(path: Path) -> Iterator[None]:
    try:
        yield
    except (EchowatchError, OSError):
        raise
    except Exception as error:
        log.debug("reading %s", path, exc_info=True)
        raise BadInput(f"the file is damaged in a way that the reader did not expect: {error!r}") from error
