"""What rates need to count nights in place of hours, and to split them by an index."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.catalog.events.night_summary import MIN_USABLE_SHARE
from echowatch.catalog.queries.selection import Binning, Selection

# A night's indices are all rounded to this.
INDEX_STEP = 0.1
Numbers = NDArray[Any]


def counted_nights(
    usable: tuple[Numbers, Numbers],
    unusable_hours: Numbers,
    usable_nights: list[int],
    selection: Selection,
    by: Binning,
) -> tuple[Numbers, Numbers]:
    """Return an hour that stands for each night with data, and whether that was usable, detected and unusable.

    `usable` holds hours with their observed and detected parts. A night counts only if enough of it was usable, even if
    it had a detection: otherwise poorly observed nights could only raise the rate. With bins or filters for hours,
    only those hours of the night are judged.
    """
    by_hour = by in (Binning.HOUR, Binning.CLIMATOLOGY)
    hour = np.concatenate([usable[0], unusable_hours])
    first_hours, index = np.unique(hour if by_hour else (hour - 12) // 24 * 24 + 12, return_inverse=True)
    observed_h, detected_h = (np.bincount(index[: len(row)], row, len(first_hours)) for row in usable[1])
    if by_hour or selection.hours:
        is_enough = observed_h / (1 if by_hour else len(selection.hours)) >= MIN_USABLE_SHARE - 1e-6
    else:
        is_enough = np.isin(first_hours // 24, usable_nights)
    return first_hours, np.array([is_enough, is_enough & (detected_h > 0), ~is_enough], float)


def index_groups(selection: Selection) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Yield the name of each range into which the selection is split, with the filters that select it."""
    if not selection.split:
        yield None, {}
        return
    name, limits = selection.split
    for low, high in pairwise((None, *limits, None)):
        filters = {}
        if low is not None:
            filters[f"min_{name}"] = max(round(low + INDEX_STEP, 1), getattr(selection, f"min_{name}") or 0)
        if high is not None:
            given = getattr(selection, f"max_{name}")
            filters[f"max_{name}"] = high if given is None else min(high, given)
        yield _range_name(name, low, high), filters


def _range_name(name: str, low: float | None, high: float | None) -> str:
    if high is None:
        return f"{name}>{low:g}"
    return ("" if low is None else f"{low:g}<") + f"{name}<={high:g}"
