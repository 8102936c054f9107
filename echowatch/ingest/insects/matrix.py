"""Ready-made grids of counts by time and height."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Scans, usable_rows, whole_scans
from echowatch.ingest.insects.settings import counting_instrument, input_of, zone_of
from echowatch.ingest.netcdf import find_variable, physical_values, read_metres, read_times
from echowatch.ingest.reading import Floats, Site
from echowatch.ingest.timestamps import usable_times

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

COUNT_NAMES = ("counts", "count", "insect_counts", "insect_count", "n_targets", "targets", "n")
HEIGHT_NAMES = ("height", "altitude", "z", "range")
TIME_NAMES = ("time", "time_utc", "time_local", "local_time")
MAX_SCAN_S = 3600
FIRST_STEPS = 8


def read_dataset(dataset: "Dataset", site: Site) -> Scans:
    """Read a count matrix."""
    columns = input_of(site).columns
    counts = _find(dataset, columns.get("count"), COUNT_NAMES, dimensions=2)
    time, height = _find(dataset, columns.get("time"), TIME_NAMES), _find(dataset, columns.get("z"), HEIGHT_NAMES)
    start, note = usable_times(read_times(dataset, time, zone_of(site)))
    heights_m, values = read_metres(height, input_of(site).length_unit or "m"), physical_values(counts)
    # A square matrix shows its order only in the names of its dimensions.
    if values.shape != (len(start), len(heights_m)) or counts.dimensions[1:] == (time.name,):
        values = values.T
    if values.shape != (len(start), len(heights_m)):
        raise BadInput("its counts are not time by height")
    return replace(count_matrix(site, start, heights_m, values), note=note or None)


def _find(dataset: "Dataset", given: str | None, usual: tuple[str, ...], dimensions: int = 1) -> "Variable[Any]":
    if (variable := find_variable(dataset, [given] if given else usual, dimensions)) is None:
        raise BadInput(
            f"it is neither a Cloudnet classification nor a count matrix: it has no variable {given or usual[0]!r}"
        )
    return variable


def count_matrix(site: Site, start: Floats, heights_m: Floats, counts: Floats) -> Scans:
    """Make scans from counts with the axes (scan, height). A scan whose start is NaN is left out."""
    if np.nanmax(heights_m) < 20:
        raise BadInput(f"its heights reach only {np.nanmax(heights_m):g} m: set the site's input.length_unit")
    rows, kept = usable_rows(heights_m), np.isfinite(start)
    instrument = counting_instrument(site, heights_m[rows].round(2).tolist())
    duration = scan_lengths(start[kept], input_of(site).scan_seconds)
    return whole_scans(instrument, start[kept], duration, counts[np.ix_(kept, rows)])


def scan_lengths(times: Floats, expected_s: float) -> Floats:
    """Return the length of each scan in seconds: the expected one, unless the times clearly have another spacing.

    After the first few scans, the spacing comes only from earlier ones, so it stays the same when the file grows.
    """
    distinct, place = np.unique(times, return_inverse=True)
    steps, lengths = np.diff(distinct), np.full(len(distinct), float(expected_s))
    first, count, usual = 0, FIRST_STEPS, expected_s
    while len(steps) and first <= len(steps):
        usual = float(np.quantile(steps[:count], 0.25, method="lower"))
        if abs(usual - expected_s) >= 0.05 * expected_s and usual <= MAX_SCAN_S:
            lengths[first : 2 * count] = round(usual, 1)
        first = count = 2 * count
    if usual > MAX_SCAN_S:
        raise BadInput(f"its scans are {usual:.0f} s apart, over the limit of {MAX_SCAN_S}")
    return lengths[place]
