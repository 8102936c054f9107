"""How much echo the whole column holds in each scan, and at which heights."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.records import Coverage
from echowatch.detectors.detector import UNUSABLE
from echowatch.detectors.measuring.arrays import RECORD_TIMES, Arrays
from echowatch.detectors.measuring.profiles import CoveredProfiles, Profiles
from echowatch.engines.bundle import Array
from echowatch.ingest.reading import Floats

OK, PARTIAL, SATURATED, MISSING = "ok", "partial", "saturated", "missing"
# A scan with data in less than this share of the column is marked, since its sums are too low.
MIN_MEASURED_SHARE = 0.9
PERCENTILES = (10, 25, 50, 75, 90)
STATUS_COLUMNS = (
    *RECORD_TIMES,
    Column("status", "text", "Either ok, partial, saturated, rain, unusable or missing."),
    Column("reason", "text", "Why the scan is unusable."),
    Column("measured_m", "integer", "How much of the column has data.", "m"),
)
QUANTILE_COLUMNS = tuple(
    Column(f"q{share}_m", "integer", f"The height below which {share}% of the echo lies.", "m") for share in PERCENTILES
)


def column_activity(windows: Iterable[CoveredProfiles]) -> Iterator[Arrays]:
    """Measure each scan of consecutive windows. A row that is marked as missing stands for each gap between scans."""
    previous_end = np.inf
    for profiles, coverage in windows:
        yield _with_gaps(_measure(profiles, coverage), previous_end)
        previous_end = profiles.end[-1]


def _measure(profiles: Profiles, coverage: Sequence[Coverage]) -> Arrays:
    depths_m, has_data = np.diff(profiles.edges_m), np.isfinite(profiles.amount)
    measured_m = has_data @ depths_m
    status, reason = _status(profiles, coverage, measured_m / depths_m.sum())
    has_values = np.isin(status, (OK, PARTIAL, SATURATED))
    totals = {name: np.sum(cells, 1, float, where=has_data) for name, cells in profiles.totals.items()}
    heights = _quantiles(np.where(has_data & has_values[:, None], profiles.amount * depths_m, 0), profiles.edges_m)
    return {
        **{"start": profiles.start, "end": profiles.end, "status": status, "reason": reason, "measured_m": measured_m},
        **{name: np.where(has_values, values, np.nan) for name, values in totals.items()},
        **dict(zip((each.name for each in QUANTILE_COLUMNS), heights, strict=True)),
    }


def _status(profiles: Profiles, coverage: Sequence[Coverage], measured_share: Floats) -> tuple[Array, Array]:
    """Return each scan's status, and the detector's reason where that says more."""
    stretch = np.searchsorted([each.start for each in coverage[1:]], (profiles.start + profiles.end) / 2, "right")
    outcome, reason = np.array([(each.outcome, each.reason) for each in coverage], object)[stretch].T
    status = np.select(
        [
            (outcome == UNUSABLE) & (measured_share == 0),
            ~profiles.usable,
            measured_share < MIN_MEASURED_SHARE,
        ],
        [MISSING, outcome, PARTIAL],
        OK,
    )
    return status, np.where(status == UNUSABLE, reason, np.array(None))


def _quantiles(amount: Floats, edges_m: Floats) -> Iterator[Floats]:
    """Yield the heights of `PERCENTILES`, taking the echo as even within a cell. An empty scan has none."""
    below = np.cumsum(np.pad(amount, ((0, 0), (1, 0))), axis=1, dtype=float)
    scans = np.arange(len(amount))
    for share in PERCENTILES:
        wanted = below[:, -1] * share / 100
        gate = (below[:, 1:] >= wanted[:, None]).argmax(axis=1)
        with np.errstate(invalid="ignore"):
            within = (wanted - below[scans, gate]) / amount[scans, gate]
        yield edges_m[gate] + within * np.diff(edges_m)[gate]


def _with_gaps(scans: Arrays, previous_end: float) -> Arrays:
    """Insert a row wherever there is room for over half a scan."""
    last_end = np.append(previous_end, scans["end"][:-1])
    places = np.flatnonzero(scans["start"] - last_end > (scans["end"] - scans["start"]) / 2)
    gap = {"start": last_end[places], "end": scans["start"][places], "status": MISSING, "reason": None, "measured_m": 0}
    return {name: np.insert(values, places, np.array(gap.get(name, np.nan))) for name, values in scans.items()}
