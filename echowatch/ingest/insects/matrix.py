"""Turning a ready-made grid of counts by time and height into scans, whatever file it came from."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.errors import BadInput
from echowatch.ingest.insects.count_checks import checked_counts
from echowatch.ingest.insects.grids import on_grids
from echowatch.ingest.insects.heights import HeightReference
from echowatch.ingest.insects.radars import SHARED_TIMES, radar_site
from echowatch.ingest.insects.scans import HIGHEST_M, Scans, to_observations, usable_rows, whole_scans
from echowatch.ingest.insects.settings import InsectInput, counting_instrument, input_of
from echowatch.ingest.reading import Floats, Position, Site, joined_notes

MAX_SCAN_S = 3600
FIRST_STEPS = 8
MAX_CONFLICTING_SHARE = 0.2


class CountMatrix(NamedTuple):
    """One radar's counts as a file gives them."""

    start: Floats
    """A scan whose start is NaN is left out."""
    heights_m: Floats
    """For all scans, or in the shape of `counts` for each one."""
    counts: Floats
    """With the axes (scan, height)."""
    reference: HeightReference
    note: str | None = None
    fault: str | None = None
    """Why it is unusable, if that is known from the file's form."""


def matrix_observations(
    site: Site, by_radar: Mapping[str, CountMatrix], note: str | None, position: Position | None = None
) -> list[Observation]:
    """Return the observations of each radar in a file."""
    observations = []
    for radar, matrix in by_radar.items():
        own = radar_site(site, radar, by_radar)
        for scans in _scans(own, matrix) if np.isfinite(matrix.start).any() else ():
            noted = replace(scans, note=joined_notes(note, matrix.note, scans.note))
            observations += to_observations(own.code or UNKNOWN_SITE, noted, position)
    return observations


def _scans(site: Site, matrix: CountMatrix) -> list[Scans]:
    settings = input_of(site)
    order = np.argsort(matrix.start, kind="stable")[: np.isfinite(matrix.start).sum()]
    start, counts = matrix.start[order], matrix.counts[order]
    heights_m = _above_ground(matrix._replace(heights_m=_own_heights(matrix, order)), settings)
    _check_one_radar(start, counts)
    duration, found = scan_lengths(start, settings.scan_seconds), []
    grids = [each for each in on_grids(heights_m, counts) if _rows_in_reach(each.heights_m) > 1]
    if not grids:
        raise BadInput(f"it needs two or more distinct heights between 0 and {HIGHEST_M} m above ground")
    for scans, grid_m, values in grids:
        rows = usable_rows(grid_m)
        values, fault, note = checked_counts(start[scans], values.take(rows, axis=1))
        instrument = counting_instrument(site, grid_m[rows].round(2).tolist(), settings.is_beam, float(duration[0]))
        instrument = replace(instrument, fault=matrix.fault or fault)
        found.append(replace(whole_scans(instrument, start[scans], duration[scans], values), note=note))
    return found


def _own_heights(matrix: CountMatrix, scans: np.ndarray) -> Floats:
    return matrix.heights_m if matrix.heights_m.ndim == 1 else matrix.heights_m[scans]


def _above_ground(matrix: CountMatrix, settings: InsectInput) -> Floats:
    known = np.unique(matrix.heights_m[np.isfinite(matrix.heights_m)])
    if len(known) > 1 and known[0] in (0, 1) and (np.diff(known) == 1).all() and len(known) > 20:
        raise BadInput("its heights are the numbers of the rows: give each row's height")
    if len(known) and known[-1] < 20:
        raise BadInput(f"its heights reach only {known[-1]:g} m: set the site's input.length_unit")
    if len(known) and not matrix.fault:
        matrix.reference.check(settings, known[0])
    return matrix.heights_m - matrix.reference.ground_m(settings)


def _rows_in_reach(heights_m: Floats) -> int:
    return int(np.count_nonzero((heights_m >= 0) & (heights_m <= HIGHEST_M)))


def _check_one_radar(start: Floats, counts: Floats) -> None:
    """A few scans may be written twice, as after a restart. The fuller one is then used."""
    twice = np.flatnonzero(np.diff(start) == 0)
    differ = (np.nan_to_num(counts[twice]) != np.nan_to_num(counts[twice + 1])).any(axis=1).sum()
    if differ > max(MAX_CONFLICTING_SHARE * len(start), 2):
        raise BadInput(f"{differ:,} of its scans have the time of another, but other counts: {SHARED_TIMES}")


def scan_lengths(times: Floats, expected_s: float) -> Floats:
    """Return the length of each scan in seconds: the expected one, unless the times clearly have another spacing.

    After the first few scans, the spacing comes only from earlier ones, so it stays the same when the file grows.
    """
    distinct, place = np.unique(times, return_inverse=True)
    steps, lengths = np.diff(distinct), np.full(len(distinct), float(expected_s))
    first, count, usual = 0, FIRST_STEPS, expected_s
    while len(steps) and first <= len(steps):
        usual = float(np.sort(steps[:count])[(len(steps[:count]) - 1) // 4])  # the lower quartile
        if abs(usual - expected_s) >= 0.05 * expected_s and usual <= MAX_SCAN_S:
            lengths[first : 2 * count] = round(usual, 1)
        first = count = 2 * count
    if usual > MAX_SCAN_S:
        raise BadInput(f"its scans are {usual:.0f} s apart, over the limit of {MAX_SCAN_S}")
    return lengths[place]
