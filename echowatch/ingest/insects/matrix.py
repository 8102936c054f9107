"""A ready matrix of counts, whatever held it."""

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Floats, Scans, usable_rows, whole_scans
from echowatch.ingest.insects.settings import counting_instrument, input_of
from echowatch.ingest.reading import Site


def count_matrix(site: Site, start: Floats, heights_m: Floats, counts: Floats) -> Scans:
    """`counts` is scan by height."""
    if np.nanmax(heights_m) < 20:
        raise BadInput(f"its heights reach only {np.nanmax(heights_m):g} m: set the site's input.length_unit")
    rows, duration = usable_rows(heights_m), scan_length(start, input_of(site).scan_seconds)
    return whole_scans(counting_instrument(site, heights_m[rows].round(2).tolist()), start, duration, counts[:, rows])


def scan_length(times: Floats, expected_s: float) -> float:
    """The expected length, unless the file's own spacing is clearly another."""
    steps = np.diff(np.unique(times))
    usual = float(np.quantile(steps, 0.25, method="lower")) if len(steps) else expected_s
    return expected_s if abs(usual - expected_s) < 0.05 * expected_s else round(usual, 1)
