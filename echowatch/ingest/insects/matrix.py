"""Ready-made grids of time by height: count matrices, and Cloudnet classifications in netCDF."""

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import numpy as np
from dateutil import parser as dates

from echowatch.core.stations import site_code
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Floats, Instrument, Scans, usable_rows, whole_scans
from echowatch.ingest.insects.settings import counting_instrument, input_of
from echowatch.ingest.netcdf import physical_values, text
from echowatch.ingest.reading import Site

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

COUNT_NAMES = ("counts", "count", "insect_counts", "insect_count", "n_targets", "targets", "n")
HEIGHT_NAMES = ("height", "altitude", "z", "range")
CLASSES = "target_classification"
INSECT_CLASSES, CLEAR_CLASSES, RAIN_CLASSES = (9, 10), (0, 8), (2, 3)
CLOUDNET_SCAN_S = 30.0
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


def read_dataset(dataset: "Dataset", site: Site) -> tuple[str | None, Scans]:
    """Read a count matrix or a Cloudnet classification.

    Return the site that it names, if any, and its scans. The file's position is used unless the settings give one.
    """
    if site.latitude is None or site.longitude is None:
        latitude, longitude = (_scalar(dataset, name) for name in ("latitude", "longitude"))
        site = site._replace(latitude=latitude, longitude=longitude and (longitude + 180) % 360 - 180)
    named = next(
        (site_code(text(getattr(dataset, key))) for key in ("location", "site") if hasattr(dataset, key)), None
    )
    if CLASSES in dataset.variables:
        return named, _read_cloudnet(dataset, site)
    columns = input_of(site).columns
    counts = _find(dataset, columns.get("count"), COUNT_NAMES, dimensions=2)
    time, height = _find(dataset, columns.get("time"), ("time",)), _find(dataset, columns.get("z"), HEIGHT_NAMES)
    start, heights_m, values = _seconds(dataset, time), _metres(height, site), physical_values(counts)
    # A square matrix shows its order only in the names of its dimensions.
    if values.shape != (len(start), len(heights_m)) or counts.dimensions[1:] == (columns.get("time", "time"),):
        values = values.T
    if values.shape != (len(start), len(heights_m)):
        raise BadInput("its counts are not time by height")
    return named, count_matrix(site, start, heights_m, values)


def _read_cloudnet(dataset: "Dataset", site: Site) -> Scans:
    if (ground_m := _scalar(dataset, "altitude")) is None:
        raise BadInput("the Cloudnet file does not give the site's altitude")
    heights_m = physical_values(_find(dataset, None, ("height",))) - ground_m
    middle, rows = _seconds(dataset, _find(dataset, None, ("time",))).round(), usable_rows(heights_m)
    classes = physical_values(dataset[CLASSES])[:, rows]
    is_insect, is_wet = np.isin(classes, INSECT_CLASSES), np.isin(classes, RAIN_CLASSES)
    instrument = Instrument(tuple(heights_m[rows].round(2).tolist()), True, None, site.latitude, site.longitude)
    duration = scan_length(middle, CLOUDNET_SCAN_S)
    scans = whole_scans(
        instrument,
        middle - duration / 2,
        duration,
        np.where(is_insect | np.isin(classes, CLEAR_CLASSES), is_insect, np.nan),
    )
    parts = (is_wet[:, :LOWEST_GATES], is_wet[:, : max(np.searchsorted(instrument.heights, RAIN_COLUMN_M), 1)])
    scans.records["rain"] = np.any([part.mean(axis=1) >= RAIN_SHARE for part in parts], axis=0)
    return scans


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


def _seconds(dataset: "Dataset", time: "Variable[Any]") -> Floats:
    units = text(getattr(time, "units", ""))
    match = re.fullmatch(rf"(?:decimal )?({'|'.join(UNIT_SECONDS)})s? since (.+)", units, re.IGNORECASE)
    try:
        if match and match[2].startswith("midnight"):
            year, month, day = (int(np.ravel(getattr(dataset, key))[0]) for key in ("year", "month", "day"))
            epoch = datetime(year, month, day, tzinfo=UTC)
        else:
            epoch = dates.parse(match[2] if match else "", default=datetime(1, 1, 1, tzinfo=UTC))
    except (ValueError, AttributeError, OverflowError) as error:
        raise BadInput(f"its time is in {units[:60]!r}, which gives no date") from error
    return epoch.timestamp() + physical_values(time) * UNIT_SECONDS[match[1].lower() if match else "second"]


def count_matrix(site: Site, start: Floats, heights_m: Floats, counts: Floats) -> Scans:
    """Make scans from counts with the axes (scan, height)."""
    if np.nanmax(heights_m) < 20:
        raise BadInput(f"its heights reach only {np.nanmax(heights_m):g} m: set the site's input.length_unit")
    rows, duration = usable_rows(heights_m), scan_length(start, input_of(site).scan_seconds)
    return whole_scans(counting_instrument(site, heights_m[rows].round(2).tolist()), start, duration, counts[:, rows])


def scan_length(times: Floats, expected_s: float) -> float:
    """Return the length of a scan in seconds: the expected one, unless the times clearly have another spacing."""
    steps = np.diff(np.unique(times))
    usual = float(np.quantile(steps, 0.25, method="lower")) if len(steps) else expected_s
    return expected_s if abs(usual - expected_s) < 0.05 * expected_s else round(usual, 1)
