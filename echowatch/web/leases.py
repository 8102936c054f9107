"""Giving different people different items of the review queue."""

import threading
import time
from collections.abc import Hashable, Sequence
from itertools import islice
from typing import TypeVar

LEASE_S = 600
MAX_HOLDERS = 50

Item = TypeVar("Item", bound=Hashable)


class Leases:
    """Remembers the one item that each browser was last shown. A lease ends by itself, since people just leave."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, tuple[Hashable, float]] = {}

    def take(self, holder: str, items: Sequence[Item], skip: int) -> tuple[Item | None, int]:
        """Lease the first item that nobody else holds, after `skip` such items. Also count those that others hold."""
        with self._lock:
            now = time.monotonic()
            others = [(name, lease) for name, lease in self._held.items() if name != holder and lease[1] > now]
            self._held = dict(others[1 - MAX_HOLDERS :])
            taken = {item for item, _ in self._held.values()}
            chosen = next(islice((item for item in items if item not in taken), skip, None), None)
            if chosen is not None:
                self._held[holder] = chosen, now + LEASE_S
            return chosen, len(taken.intersection(items))
