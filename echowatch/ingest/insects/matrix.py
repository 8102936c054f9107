"""Ready-made grids of time by height: count matrices, and Cloudnet classifications in netCDF."""

import re
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

import numpy as np

from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Instrument, Scans, usable_rows, whole_scans
from echowatch.ingest.insects.settings import counting_instrument, input_of, zone_of
from echowatch.ingest.netcdf import physical_values, text
from echowatch.ingest.reading import Floats, Site, plausible_position
from echowatch.ingest.timestamps import WrittenTime, parse_time, possible_times, usable_times, zone_label

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

COUNT_NAMES = ("counts", "count", "insect_counts", "insect_count", "n_targets", "targets", "n")
HEIGHT_NAMES = ("height", "altitude", "z", "range")
CLASSES = "target_classification"
INSECT_CLASSES, CLEAR_CLASSES, RAIN_CLASSES = (9, 10), (0, 8), (2, 3)
CLOUDNET_SCAN_S = 30.0
MAX_SCAN_S = 3600
FIRST_STEPS = 8
TIME_NAMES = ("time", "time_utc", "time_local", "local_time")
# Rain reaches the lowest gates or fills the column. Other "drizzle" is mostly insects, and counts only as missing.
LOWEST_GATES, RAIN_COLUMN_M, RAIN_SHARE = 5, 1500, 0.6
UNIT_SECONDS = {
    "nanosecond": 1e-9,
    "microsecond": 1e-6,
    "millisecond": 1e-3,
    "second": 1,
    "minute": 60,
    "hour": 3600,
    "day": 86_400,
}


def location_of(dataset: "Dataset") -> tuple[str | None, float | None, float | None]:
    """Return the site that a file names, its latitude and its longitude, each None if it is not given."""
    named = next((text(getattr(dataset, key)) for key in ("location", "site") if hasattr(dataset, key)), None)
    latitude, longitude = (_scalar(dataset, name) for name in ("latitude", "longitude"))
    if longitude is None or plausible_position(latitude, longitude) is None:
        return named, None, None
    return named, latitude, (longitude + 180) % 360 - 180


def read_dataset(dataset: "Dataset", site: Site) -> Scans:
    """Read a count matrix or a Cloudnet classification."""
    if CLASSES in dataset.variables:
        return _read_cloudnet(dataset, site)
    columns = input_of(site).columns
    counts = _find(dataset, columns.get("count"), COUNT_NAMES, dimensions=2)
    time, height = _find(dataset, columns.get("time"), TIME_NAMES), _find(dataset, columns.get("z"), HEIGHT_NAMES)
    start, note = usable_times(_seconds(dataset, time, zone_of(site)))
    heights_m, values = _metres(height, site), physical_values(counts)
    # A square matrix shows its order only in the names of its dimensions.
    if values.shape != (len(start), len(heights_m)) or counts.dimensions[1:] == (time.name,):
        values = values.T
    if values.shape != (len(start), len(heights_m)):
        raise BadInput("its counts are not time by height")
    return replace(count_matrix(site, start, heights_m, values), note=note or None)


def _read_cloudnet(dataset: "Dataset", site: Site) -> Scans:
    if (ground_m := _scalar(dataset, "altitude")) is None:
        raise BadInput("the Cloudnet file does not give the site's altitude")
    heights_m = physical_values(_find(dataset, None, ("height",))) - ground_m
    times, note = usable_times(_seconds(dataset, _find(dataset, None, ("time",)), None))
    middle, rows = times[np.isfinite(times)].round(), usable_rows(heights_m)
    classes = physical_values(dataset[CLASSES])[:, rows][np.isfinite(times)]
    is_insect, is_wet = np.isin(classes, INSECT_CLASSES), np.isin(classes, RAIN_CLASSES)
    instrument = Instrument(tuple(heights_m[rows].round(2).tolist()), True, None, site.latitude, site.longitude)
    duration = scan_lengths(middle, CLOUDNET_SCAN_S)
    scans = whole_scans(
        instrument,
        middle - duration / 2,
        duration,
        np.where(is_insect | np.isin(classes, CLEAR_CLASSES), is_insect, np.nan),
    )
    parts = (is_wet[:, :LOWEST_GATES], is_wet[:, : max(np.searchsorted(instrument.heights, RAIN_COLUMN_M), 1)])
    scans.records["rain"] = np.any([part.mean(axis=1) >= RAIN_SHARE for part in parts], axis=0)
    return replace(scans, note=note or None)


def _find(dataset: "Dataset", given: str | None, usual: tuple[str, ...], dimensions: int = 1) -> "Variable[Any]":
    suitable = {name.lower(): v for name, v in dataset.variables.items() if v.ndim == dimensions}
    for name in [given.lower()] if given else usual:
        if name in suitable:
            return suitable[name]
    raise BadInput(
        f"it is neither a Cloudnet classification nor a count matrix: it has no variable {given or usual[0]!r}"
    )


def _scalar(dataset: "Dataset", name: str) -> float | None:
    """Read one number from a variable or an attribute. Newer Cloudnet files repeat the position for every profile."""
    values = (
        physical_values(dataset[name]) if name in dataset.variables else np.array(getattr(dataset, name, np.nan), float)
    )
    return round(float(values[known][0]), 4) if (known := np.isfinite(values)).any() else None


def _metres(height: "Variable[Any]", site: Site) -> Floats:
    unit = input_of(site).length_unit or text(getattr(height, "units", "m")).lower()
    return physical_values(height) * (1000 if unit.startswith("k") else 0.3048 if unit.startswith("f") else 1)


def _seconds(dataset: "Dataset", time: "Variable[Any]", zone: ZoneInfo | None) -> Floats:
    """Read a time variable as `possible_times` does."""
    units = text(getattr(time, "units", ""))
    match = re.fullmatch(rf"(?:decimal )?({'|'.join(UNIT_SECONDS)})s? since (.+)", units, re.IGNORECASE)
    try:
        if match and match[2].startswith("midnight"):
            year, month, day = (int(np.ravel(getattr(dataset, key))[0]) for key in ("year", "month", "day"))
            epoch, label = datetime(year, month, day, tzinfo=UTC).timestamp(), zone_label(match[2])
        else:
            epoch, label = parse_time(match[2] if match else "", datetime(1, 1, 1, tzinfo=UTC))
    except (ValueError, AttributeError, OverflowError) as error:
        raise BadInput(f"its time is in {units[:60]!r}, which gives no date") from error
    declared = (text(getattr(owner, key, "")) for owner in (time, dataset) for key in ("time_zone", "timezone"))
    label = label or next(filter(None, declared), "") or zone_label(f"{time.name} {getattr(time, 'long_name', '')}")
    elapsed = physical_values(time) * UNIT_SECONDS[match[1].lower() if match else "second"]
    if not epoch and not label:
        return elapsed  # Unix time
    if np.isfinite(elapsed).any() and abs(elapsed[np.isfinite(elapsed)][0]) > 2 * DAY_S:
        # Far from its epoch, a local time is a clock reading that was converted to a number.
        return possible_times(epoch + elapsed, label, zone)
    return WrittenTime(epoch, label).to_utc(zone) + elapsed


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
