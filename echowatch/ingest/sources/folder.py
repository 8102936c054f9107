"""Folders: which files count, how to tell that one has changed, and how to keep downloads within a size."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from echowatch.ingest.sources.settings import HomePath, Settings

TEMPORARY_ENDINGS = ("~", ".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", ".swp", "thumbs.db")
GB = 10**9


class FolderSource(Settings):
    """Settings for watching a folder."""

    type: Literal["folder"]
    path: HomePath

    @property
    def name(self) -> str:
        """Return the name under which the source is reported."""
        return str(self.path)


class FileState(NamedTuple):
    """A file's signature, and the time since it last changed."""

    signature: str
    """Differs whenever the content or the permissions may have."""
    age_s: float


def file_state(path: Path) -> FileState | None:
    """Return the state of a regular file, or None for anything else. Opening a pipe could block for ever."""
    try:
        status = path.stat()
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileState(f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}", abs(time.time() - status.st_ctime))


def file_identity(path: Path) -> int | None:
    """Return a number that a file keeps when it is renamed, but not when it is changed. A missing file has none."""
    try:
        status = path.stat()
    except OSError:
        return None
    digest = hashlib.blake2b(f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}".encode(), digest_size=7)
    return int.from_bytes(digest.digest())


def input_state(path: Path, companions: Sequence[Path] = ()) -> FileState | None:
    """Return the state of a file with the companions that are read with it, or of a folder that is one input."""
    if not companions and ((own := file_state(path)) or not path.is_dir()):
        return own
    files = [path, *companions] if companions else walk_files(path, lambda _: None)
    states = [state for file in files if (state := file_state(file))]
    signature = hashlib.sha256(" ".join(state.signature for state in states).encode()).hexdigest()
    return FileState(signature, min(state.age_s for state in states)) if states else None


def is_temporary(name: str) -> bool:
    """Return whether the name is hidden, or is one used during a transfer or by an editor."""
    return name.startswith((".", "~$")) or name.lower().endswith(TEMPORARY_ENDINGS)


def walk_files(root: Path, on_error: Callable[[OSError], None], skip: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield every file below `root` that is not temporary, in sorted order, except in the folders of `skip`.

    Links are followed, and each folder is entered once. A link that leads to `root` or above it is a loop.
    """
    seen, real_root = set(map(os.path.realpath, skip)), Path(os.path.realpath(root))
    seen |= {str(each) for each in real_root.parents}
    for folder, subfolders, names in os.walk(root, onerror=on_error, followlinks=True):
        parent, real = Path(folder), os.path.realpath(folder)
        # A folder that is also reached without a link keeps that name, whichever comes first.
        is_second_name = Path(real).is_relative_to(real_root) and parent != root / Path(real).relative_to(real_root)
        if real in seen or is_second_name:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not is_temporary(name))
        yield from (parent / name for name in sorted(names) if not is_temporary(name))


def make_room(folder: Path, needed: int, budget: float, may_delete: Callable[[Path], bool]) -> bool:
    """Delete the oldest files that may be deleted until `needed` more bytes fit. Return whether they fit."""
    copies: dict[tuple[float, int, int], list[Path]] = {}
    for path in folder.rglob("*"):
        if path.is_file():
            status = path.stat()
            copies.setdefault((status.st_mtime, status.st_ino, status.st_size), []).append(path)
    excess = sum(size for _, _, size in copies) + needed - budget
    for (_, _, size), links in sorted(copies.items()):
        if excess > 0 and needed <= budget and all(map(may_delete, links)):
            excess -= size
            for link in links:
                link.unlink(missing_ok=True)
    return excess <= 0
