"""Finding out what a queued file is: a new input, a repeat, a reject, or not ready."""

import hashlib
import os
import time
from dataclasses import dataclass, field

from echowatch.catalog import ledger
from echowatch.catalog.connection import Catalog
from echowatch.catalog.ledger import InputKey, QueuedFile
from echowatch.daemon.reading import check_size, read_file
from echowatch.daemon.streams import Stream
from echowatch.errors import BadInput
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


def take_in(stream: Stream, catalog: Catalog, file: QueuedFile) -> Arrival:
    key = InputKey(stream.name, file.site, os.fsencode(file.path.name).decode(errors="backslashreplace"), "")
    try:
        check_size(stream, file.path)
        with file.path.open("rb") as content:
            key = key._replace(sha256=hashlib.file_digest(content, "sha256").hexdigest())
        with catalog.read() as db:
            if ledger.input_state(db, key) == "done":
                return Arrival(file, key)
        observations = read_file(stream, file.path, file.site or None)
        if not all(each.dated for each in observations):
            raise BadInput("neither it nor its name gives a date and time: name it like STATION_20130316_2200")
    except BadInput as error:
        return Arrival(file, key, rejection=str(error))
    except OSError as error:
        return Arrival(file, key, rejection=f"it cannot be read: {error.strerror or error}", may_recover=True)
    # One such file would make a dead feed look fresh for ever. But it may be this box's clock that is wrong.
    if (latest := max((each.end for each in observations), default=0)) > time.time() + DAY_S:
        return Arrival(file, key, rejection=f"it is dated {iso(latest)}, which is in the future", may_recover=True)
    return Arrival(file, key, observations)
