"""An insect layer, as counts, as targets and as a cloud radar sees it."""

from dataclasses import replace

import numpy as np

from echowatch.simulate.insects.files import TARGET_HEADER, netcdf_file, target_rows
from tests.contract.sky import Sky
from tests.insects.nights import EVENING, Z, hours, hours_of, layer, night
from tests.support.matrices import (
    cell_rows,
    columns_text,
    count_variables,
    height_rows,
    netcdf,
    scan_rows,
    stamps,
    target_times_and_heights,
    text,
)

T = hours(1.5)
LAYER = night(layer(T, 0, 2, 900, 100, peak=4))
COUNTS = LAYER.values
TIMES, HEIGHTS = target_times_and_heights(COUNTS)
BEARING = np.random.default_rng(0).uniform(0, 2 * np.pi, len(TIMES))
X, Y = (700 * np.sin(BEARING)).round(1), (700 * np.cos(BEARING)).round(1)
RANGE, ELEVATION = np.hypot(700, HEIGHTS).round(2), np.arctan2(HEIGHTS, 700).round(5)


def layer_in(report):
    """Hours are weighted so that one tolerance suits them and metres."""
    found = report["detections"]
    return [each["kind"] for each in found], [
        [each["mean_height_m"], *np.multiply(hours_of(each), 100)] for each in found
    ]


def timed(units, values):
    return netcdf(count_variables(COUNTS) | {"time": (("time",), values, {"units": units})})


SINCE, SECONDS = stamps(1)[0], 66.0 * np.arange(len(T))
COUNTED = Sky(
    "insects",
    "night",
    lambda: COUNTS,
    formats={
        "netCDF": lambda counts: netcdf_file(replace(LAYER, values=counts)),
        "classic netCDF": lambda counts: netcdf(count_variables(counts)),
        "a row per scan": lambda counts: text(scan_rows(counts)),
        "a row per height": lambda counts: text(height_rows(counts)),
        "a row per cell": lambda counts: text(cell_rows(counts)),
    },
    senseless={
        "ones": np.ones_like,
        "logarithms": lambda counts: np.log10(counts + 1),
        "decibels": lambda counts: 10 * np.log10(np.where(counts > 0, counts, np.nan)),
        "densities": lambda counts: counts * 55,
        "densities per cubic metre": lambda counts: counts * 5.5e-8,
        "shares of the column": lambda counts: counts / counts.sum(axis=1, keepdims=True),
        "running totals": lambda counts: counts.cumsum(axis=0),
        "one scan repeated": lambda counts: counts[:1].repeat(len(counts), axis=0),
    },
    equivalents={
        "ARM's time": lambda: timed(f"seconds since {SINCE} 0:00", SECONDS),
        "days": lambda: timed("d since 1970-1-1", (EVENING + SECONDS) / 86_400),
        "km from the top": lambda: netcdf(count_variables(COUNTS[:, ::-1], Z[::-1] / 1000, "z", {"units": "km"})),
        "above sea level": lambda: netcdf(count_variables(COUNTS, Z + 680, about={"units": "m a.s.l."}), altitude=680),
        "last scan first": lambda: text(scan_rows(COUNTS)[:1] + scan_rows(COUNTS)[:0:-1]),
        "cells by height": lambda: text(cell_rows(COUNTS)[:1] + sorted(cell_rows(COUNTS)[1:], key=lambda row: -row[1])),
        "feet": lambda: text(height_rows(COUNTS, Z / 0.3048, "Height [ft]"), ";"),
    },
    doubtful={
        "km unsaid": (lambda: text(scan_rows(COUNTS, Z / 1000)), "length_unit"),
        "cm unsaid": (lambda: netcdf(count_variables(COUNTS, Z * 100)), "heights"),
        "sea level unknown": (lambda: text(height_rows(COUNTS, Z + 680, "altitude_msl")), "altitude_m"),
        "time without an epoch": (lambda: timed("seconds", SECONDS), "no date"),
    },
    answer=layer_in,
    tolerance=10,
)

LISTED = Sky(
    "insects",
    "night",
    lambda: HEIGHTS,
    formats={
        "x, y and z": lambda z: columns_text(time=TIMES, x=X, y=Y, z=z),
        "heights alone": lambda z: columns_text(time=TIMES, height=z),
        "a vertical beam": lambda z: columns_text(time=TIMES, range=z, elevation=90),
        "BirdScan": lambda z: columns_text(time_stamp=TIMES, **{"feature1.altitude_AGL": z, "class": "insect"}),
    },
    senseless={
        "one height": lambda z: np.full_like(z, 500),
        "logarithms": np.log10,
        "km": lambda z: z / 1000,
        "mm": lambda z: z * 1000,
        "depths": np.negative,
    },
    equivalents={
        "simulated": lambda: TARGET_HEADER + target_rows(np.random.default_rng(0), LAYER),
        "polar": lambda: columns_text(time=TIMES, range_km=RANGE / 1000, elevation_rad=ELEVATION),
        "last target first": lambda: columns_text(Z=HEIGHTS[::-1], North=Y[::-1], East=X[::-1], Timestamp=TIMES[::-1]),
    },
    doubtful={
        "UTM": (lambda: columns_text(time=TIMES, x=X + 645_000, y=Y + 4_130_000, z=HEIGHTS), "UTM"),
        "degrees": (lambda: columns_text(time=TIMES, x=118.6 + X / 9e4, y=37.3 + Y / 1e5, z=HEIGHTS), "ring_m"),
        "km along the ground": (lambda: columns_text(time=TIMES, x=X / 1000, y=Y / 1000, z=HEIGHTS), "length_unit"),
        "radians unsaid": (lambda: columns_text(time=TIMES, range=RANGE, elevation=ELEVATION), "angle_unit"),
        "no position": (lambda: columns_text(time=TIMES, x=-9999, y=-9999, z=HEIGHTS), "ring_m"),
    },
    answer=layer_in,
    tolerance=10,
)

GATES = Z[::4]
PRESENT = night(layer(T, 0, 2, 900, 140, peak=2) - 0.5 * np.exp(-Z / 700)).values[:, ::4] > 0
DBZ = np.where(PRESENT, np.random.default_rng(0).normal(-25, 4, PRESENT.shape), np.nan)


def cloudnet(name, values, dbz=None, heights=(GATES + 90, {"units": "m"}), time=None, transposed=False):
    grid = ("height", "time") if transposed else ("time", "height")
    time = time or ((SECONDS + 33) / 3600, {"units": f"hours since {SINCE} +00:00"})
    variables = {"time": (("time",), *time), "height": (("height",), *heights), "altitude": ((), 90.0, {})}
    variables[name] = (grid, values.T if transposed else values, {})
    if dbz is not None:
        variables["Z"] = (grid, dbz[0].T if transposed else dbz[0], {"units": dbz[1]})
    return netcdf(variables, year=2021, month=8, day=15)


def classified(classes=9 * PRESENT, **changes):
    return cloudnet("target_classification", classes, **changes)


def categorized(bits=32 * PRESENT, dbz=(DBZ, "dBZ"), **changes):
    return cloudnet("category_bits", bits, dbz, **changes)


def other_forms(write):
    midnight = ((EVENING % 86_400 + SECONDS + 33) / 3600, {"units": "decimal hours since midnight"})
    return {
        "height by time": lambda: write(transposed=True),
        "km": lambda: write(heights=((GATES + 90) / 1000, {"units": "km"})),
        "above ground": lambda: write(heights=(GATES, {"long_name": "Height above ground level"})),
        "since midnight": lambda: write(time=midnight),
    }


CLASSIFIED = Sky(
    "insects",
    "day.nc",
    lambda: 9.0 * PRESENT,
    formats={"classification": classified},
    senseless={"all insects": lambda classes: np.full_like(classes, 9), "probabilities": lambda classes: classes / 10},
    equivalents=other_forms(classified),
    doubtful={"km unsaid": (lambda: classified(heights=((GATES + 90) / 1000, {})), "heights")},
    answer=layer_in,
    tolerance=20,
    cannot_hold={"classification": {"zeros"}},  # class 0 is clear sky
)

CATEGORIZED = Sky(
    "insects",
    "day.nc",
    lambda: DBZ,
    formats={"categorize": lambda dbz: categorized(dbz=(dbz, "dBZ"))},
    senseless={"linear": lambda dbz: 10 ** (dbz / 10), "hundredths": lambda dbz: 100 * dbz},
    equivalents=other_forms(categorized),
    doubtful={
        "linear": (lambda: categorized(dbz=(10 ** (DBZ / 10), "mm6 m-3")), "dBZ"),
        "no bits": (lambda: categorized(np.zeros(PRESENT.shape, int)), "."),
    },
    answer=layer_in,
    tolerance=20,
)
