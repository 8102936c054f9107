"""Inputs that are compressed with gzip or bzip2, which is told from their content."""

import bz2
import gzip
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO

from echowatch.core.host import scratch_folder
from echowatch.core.progress import advance
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput

SUFFIXES = (".gz", ".bz2")
CHUNK_BYTES = 2**20
# A large file that shrinks more than this is not a measurement. Waiting for a limit of gigabytes would take minutes.
MAX_RATIO, ANY_RATIO_BYTES = 200, 128 * 2**20
_SUFFIX = re.compile(r"(?<=.)\.(gz|gzip|bz2|bzip2)$", re.IGNORECASE)
_SIGNATURE = re.compile(rb"\x1f\x8b|BZh[1-9]")
_FOLDER_PREFIX = "echowatch-unpacked-"


class TooLarge(BadInput):
    """A compressed file unpacks to more than is allowed."""


def plain_name(name: str) -> str:
    """Return a file's name without the suffix that compression adds."""
    return _SUFFIX.sub("", name)


def is_compressed(head: bytes) -> bool:
    """Return whether the data starts like a gzip or bzip2 file."""
    return _SIGNATURE.match(head) is not None


def unpacked_chunks(file: IO[bytes], max_bytes: int) -> Iterator[bytes]:
    """Yield the content of a compressed file. Raise BadInput if it is damaged or unpacks past a limit."""
    file.seek(0)
    form, opener = ("bzip2", bz2.open) if file.read(1) == b"B" else ("gzip", gzip.open)
    file.seek(0)
    size = 0
    try:
        with opener(file) as content:
            while chunk := content.read(CHUNK_BYTES):
                advance()
                size += len(chunk)
                if size > max_bytes:
                    raise TooLarge(f"it unpacks to more than the limit of {max_bytes:,} bytes")
                if size > max(ANY_RATIO_BYTES, MAX_RATIO * file.tell()):
                    raise TooLarge(f"it unpacks to more than the limit of {MAX_RATIO} times its size: unpack it first")
                yield chunk
    except EOFError as error:
        raise BadInput(f"the {form} file is cut short") from error
    except (OSError, zlib.error) as error:
        # The libraries report bad data as an OSError without a number.
        if getattr(error, "errno", None):
            raise
        raise BadInput(f"the {form} file is damaged ({error})") from error


@contextmanager
def unpacked(path: Path, max_bytes: int) -> Iterator[Path]:
    """Give a path to a file's plain content under its plain name. It may be temporary, and last only for the block."""
    if path.is_dir():
        yield path
        return
    with path.open("rb", buffering=0) as file:
        is_packed, name = is_compressed(file.read(4)), plain_name(path.name)
    if not is_packed and name == path.name:
        yield path
        return
    _delete_leftovers()
    with tempfile.TemporaryDirectory(prefix=_FOLDER_PREFIX, dir=scratch_folder()) as folder:
        plain = Path(folder, name)
        if is_packed:
            with path.open("rb") as source, plain.open("wb") as sink:
                sink.writelines(unpacked_chunks(source, max_bytes))
            if not plain.stat().st_size:
                raise BadInput("the file is empty once it is unpacked")
        else:
            # A browser or a server may unpack a file and leave its name as it was.
            plain.symlink_to(path.absolute())
        yield plain


@cache
def _delete_leftovers() -> None:
    """Delete, once in each process, what readers that were killed long ago had unpacked."""
    for folder in Path(scratch_folder()).glob(f"{_FOLDER_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_mtime < time.time() - DAY_S:
                shutil.rmtree(folder)
