"""Counts of insects, written in the ways that people write them."""

from datetime import UTC, datetime

import netCDF4
import numpy as np

from tests.insects.nights import EVENING, Z


def stamps(scans, form="%Y-%m-%d %H:%M:%S"):
    return [f"{datetime.fromtimestamp(EVENING + 66 * scan, UTC):{form}}" for scan in range(scans)]


def text(rows, separator=","):
    def cell(value):
        return value if isinstance(value, str) else "NA" if np.isnan(value) else f"{value:.10g}"

    return "".join(separator.join(map(cell, row)) + "\n" for row in rows)


def scan_rows(counts, heights=Z):
    return [["time", *heights], *([time, *scan] for time, scan in zip(stamps(len(counts)), counts, strict=True))]


def height_rows(counts, heights=Z, heading="height"):
    return [[heading, *stamps(len(counts))], *([z, *row] for z, row in zip(heights, counts.T, strict=True))]


def cell_rows(counts, heights=Z, header=("time", "height", "count")):
    """`heights` may differ from scan to scan. A cell whose height is NaN is not listed."""
    scans = zip(stamps(len(counts)), np.broadcast_to(heights, counts.shape).tolist(), counts.tolist(), strict=True)
    return [list(header), *([t, z, n] for t, zs, ns in scans for z, n in zip(zs, ns, strict=True) if not np.isnan(z))]


def target_times_and_heights(counts, heights=Z, spread=3.9):
    """One target for each count, somewhere in its cell."""
    rng = np.random.default_rng(0)
    scan, row = np.divmod(np.repeat(np.arange(counts.size), counts.astype(int).ravel()), counts.shape[1])
    times = EVENING + 66 * (scan + rng.uniform(0.01, 0.99, len(scan)))
    order = np.argsort(times)
    return times[order].round(3), (heights[row] + rng.uniform(-spread, spread, len(row)))[order].round(1)


def columns_text(**columns):
    cells = np.broadcast_arrays(*(np.asarray(each).astype(str) for each in columns.values()))
    return "\n".join(map(",".join, [list(columns), *np.stack(cells, axis=1).tolist()])) + "\n"


def netcdf(variables, **attributes):
    """Each variable is its dimensions, its values and its attributes."""
    file = netCDF4.Dataset("made", "w", format="NETCDF3_64BIT_OFFSET", memory=1)
    file.setncatts(attributes)
    for name, (axes, values, about) in variables.items():
        values = np.asarray(values, np.int32 if np.asarray(values).dtype == int else None)
        for axis, size in zip(axes, values.shape, strict=True):
            if axis not in file.dimensions:
                file.createDimension(axis, size)
        variable = file.createVariable(name, values.dtype, axes)
        variable[...] = values
        variable.setncatts(about)
    return bytes(file.close())


def count_variables(counts, heights=Z, name="height", about=None, counts_about=None):
    time = (("time",), 66.0 * np.arange(counts.shape[-2]), {"units": f"seconds since {stamps(1)[0]}"})
    axes = ("beam", "time", "gate")[-counts.ndim :]
    return {
        "time": time,
        name: (axes[-heights.ndim :], heights, about or {}),
        "counts": (axes, counts, counts_about or {}),
    }
