"""Reading a file with its stream's reader, for the daemon and the one-off commands alike."""

import logging
import os
from pathlib import Path

from echowatch.daemon.streams import Stream
from echowatch.errors import BadInput
from echowatch.records import Observation

log = logging.getLogger(__name__)

CPU_COUNT = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def check_size(stream: Stream, path: Path) -> None:
    if not path.is_file():
        raise BadInput("it is not a regular file" if path.exists() else "there is no such file")
    if (size := path.stat().st_size) > stream.max_file_bytes:
        raise BadInput(f"it has {size:,} bytes, over the limit of {stream.max_file_bytes:,}")


def read_file(stream: Stream, path: Path, site: str | None) -> list[Observation]:
    """Raises BadInput for anything wrong with the content, and OSError if there is no getting at it."""
    check_size(stream, path)
    if not path.stat().st_size:
        raise BadInput("the file is empty")
    try:
        return stream.read(path, site)
    except (BadInput, OSError):
        raise
    except Exception as error:
        log.debug("reading %s", path, exc_info=True)
        raise BadInput(f"the file is damaged in a way that the reader did not expect: {error!r}") from error
