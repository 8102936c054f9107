"""Keeping a folder of downloads within a size."""

from collections.abc import Callable
from pathlib import Path

GB = 10**9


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
