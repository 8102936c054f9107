"""Whether the numbers in a matrix can be counts of insects."""

import re
from typing import NamedTuple

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.reading import Floats, joined_notes

# No cell holds as many as the first. The others are fill values if they repeat within a scan.
LARGEST_COUNT, SMALL_FILLS, REPEATS = 9998, (99, 255, 999), 5
MAX_FRACTIONAL_SHARE = 0.2
SCANS_TO_TELL, CELLS_TO_TELL = 10, 200
SILENCE_S, BUSY_SHARE = 3600, 1 / 3
ASK_FOR_COUNTS = "give the number of targets in each cell"
_OTHER_QUANTITY = re.compile(
    r"dens(ity|ities)?(?![a-z])|concentration|(?<![a-z])((log(arithm\w*)?|ln)(?![a-z])|db|k?m\W{0,2}[23]|k?m[⁻²³])|%",
    re.IGNORECASE,
)


class CheckedCounts(NamedTuple):
    """Counts with NaN in place of what cannot be a measurement."""

    values: Floats
    fault: str | None
    """Why all of them are unusable, if they are."""
    note: str | None


def is_other_quantity(description: str) -> bool:
    """Return whether a name or unit is that of a density, a logarithm or the like."""
    return _OTHER_QUANTITY.search(description) is not None


def checked_counts(start: Floats, counts: Floats) -> CheckedCounts:
    """Check counts with the axes (scan, row), in time order. Raise BadInput if they are some other quantity."""
    if (counts < 0).any():
        raise BadInput(
            "it holds negative counts: mark missing cells as empty or NaN, or declare a fill value. "
            f"If they are logarithms, {ASK_FOR_COUNTS}"
        )
    counts, fill_note = _without_fills(counts)
    _check_whole(counts)
    totals = np.fmax(counts, 0).sum(axis=1)
    if fault := _stuck(counts, totals):
        return CheckedCounts(counts, fault, fill_note)
    if (is_silent := _silences(start, counts, totals)).any():
        silence = f"{is_silent.sum():,} scans are left out, since their sudden zeros suggest a stopped radar"
        return CheckedCounts(np.where(is_silent[:, None], np.nan, counts), None, joined_notes(fill_note, silence))
    return CheckedCounts(counts, None, fill_note)


def _without_fills(counts: Floats) -> tuple[Floats, str | None]:
    if not (counts >= min(SMALL_FILLS)).any():
        return counts, None
    is_fill, largest = counts > LARGEST_COUNT, np.fmax.reduce(counts, axis=1, keepdims=True)
    is_largest = (counts == largest) & np.isin(largest, SMALL_FILLS)
    is_fill |= is_largest & (is_largest.sum(axis=1, keepdims=True) >= REPEATS)
    if not is_fill.any():
        return counts, None
    note = f"{is_fill.sum():,} cells with a fill value, such as {counts[is_fill][0]:g}, are taken as missing"
    return np.where(is_fill, np.nan, counts), note


def _check_whole(counts: Floats) -> None:
    if (counts == 1).any() and not (counts > np.floor(counts)).any():
        return
    positive = counts[counts > 0]
    is_fractional = np.abs(positive - np.rint(positive)) > 0.05 * np.minimum(positive, 1)
    if is_fractional.sum() > MAX_FRACTIONAL_SHARE * len(positive):
        raise BadInput(
            f"its values, such as {positive[is_fractional][0]:.4g}, are not whole numbers, "
            f"so they may be densities, means or logarithms: {ASK_FOR_COUNTS}"
        )
    if len(positive) >= CELLS_TO_TELL and positive.min() > 1:
        steps = np.diff(np.unique(positive))
        if len(steps) >= 3 and steps.min() >= 2:
            raise BadInput(f"its values come in steps of {steps.min():g}, so they may be densities: {ASK_FOR_COUNTS}")


def _stuck(counts: Floats, totals: Floats) -> str | None:
    """Real counts rise and fall, and even an empty sky gives a false alarm now and then."""
    is_measured = np.isfinite(counts).any(axis=1)
    if not is_measured.any():
        return "every count is missing or a fill value" if len(counts) >= SCANS_TO_TELL else None
    if is_measured.sum() < SCANS_TO_TELL:
        return None
    if not totals.any():
        return "every count is zero, so the radar may not have been working"
    if (np.diff(totals[is_measured]) < 0).any() or (np.diff(counts[is_measured], axis=0) < 0).any():
        return None
    return "its counts never fall from one scan to the next, so they are stuck, or are running totals"


def _silences(start: Floats, counts: Floats, totals: Floats) -> np.ndarray:
    """Flag each hour or more without a single target, if the column was busy just before or just after it."""
    is_silent = np.zeros(len(start), bool)
    changes = np.flatnonzero(np.diff(totals == 0, prepend=False, append=False))
    for first, last in changes.reshape(-1, 2).tolist():
        if start[last - 1] - start[first] >= SILENCE_S and last - first >= SCANS_TO_TELL:
            sides = counts[max(first - SCANS_TO_TELL, 0) : first], counts[last : last + SCANS_TO_TELL]
            is_silent[first:last] = any((side > 0).any(axis=0).mean() > BUSY_SHARE for side in sides)
    is_silent[is_silent] = np.isfinite(counts[is_silent]).any(axis=1)
    return is_silent
