"""Writing a file so that a crash leaves either all of it or none."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

PRIVATE = 0o600


@contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Write a file under a hidden name, which folder watchers ignore, and rename it when it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with open(partial, "w+b", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        _sync_folder(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def remove_orphans(folder: Path) -> None:
    """Delete the partial files below `folder` whose writers were killed."""
    for path in folder.rglob(".*.part"):
        if (named := re.fullmatch(r"\..+\.(\d{1,9})\.part", path.name)) and not _is_alive(int(named[1])):
            path.unlink(missing_ok=True)


def _sync_folder(folder: Path) -> None:
    """Flush a folder to disk, so that a power cut cannot undo a rename. Some file systems do not allow this."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True
