"""Reading a file with its stream's reader, for the daemon and the one-off commands alike."""

import logging
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from echowatch.daemon.streams import Stream
from echowatch.errors import BadInput, EchowatchError
from echowatch.ingest.reading import Reading, Site
from echowatch.progress import advance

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
