"""How much echo the whole column holds in each scan, and at which heights."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from echowatch.core.columns import Column
from echowatch.core.records import Coverage
from echowatch.detectors.measuring.arrays import RECORD_TIMES, Arrays
from echowatch.detectors.measuring.profiles import CoveredProfiles, Profiles
from echowatch.ingest.reading import Floats

OK, PARTIAL, MISSING = "ok", "partial", "missing"
# A scan with data in less than this share of the column is marked, since its sums are too low.
MIN_MEASURED_SHARE = 0.9
PERCENTILES = (10, 25, 50, 75, 90)
STATUS_COLUMNS = (
    *RECORD_TIMES,
    Column("status", "text", "Either ok, partial, missing, or why the scan is unusable, such as rain or saturated."),
    Column("reason", "text", "More about an unusable scan."),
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
    depths_m, measured = np.diff(profiles.edges_m), profiles.measured
    measured_m = np.isfinite(profiles.amount) @ depths_m
    middle = (profiles.start + profiles.end) / 2
    stretch = np.searchsorted([each.start for each in coverage[1:]], middle, "right")
    outcome, reason = (
        np.array([getattr(c, name) for c in coverage], object)[stretch] for name in ("outcome", "reason")
    )
    is_whole = measured_m >= MIN_MEASURED_SHARE * depths_m.sum()
    status = np.select([profiles.usable & is_whole, profiles.usable, measured_m > 0], [OK, PARTIAL, outcome], MISSING)
    sums = {
        name: np.where(profiles.usable, np.sum(cells, 1, float, where=measured), np.nan)
        for name, cells in profiles.totals.items()
    }
    heights = _quantiles(np.where(measured, profiles.amount, 0), profiles.edges_m)
    return {
        "start": profiles.start,
        "end": profiles.end,
        "status": status,
        "reason": np.where(reason == status, np.array(None), reason),
        "measured_m": measured_m,
        **sums,
        **dict(zip((each.name for each in QUANTILE_COLUMNS), heights, strict=True)),
    }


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
    gap: dict[str, NDArray[np.floating] | str | float | None] = {"status": MISSING, "reason": None, "measured_m": 0}
    gap |= {"start": last_end[places], "end": scans["start"][places]}
    return {name: np.insert(values, places, np.array(gap.get(name, np.nan))) for name, values in scans.items()}
