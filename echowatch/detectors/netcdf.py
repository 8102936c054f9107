"""Writing a height-time result as CF netCDF."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Array

GRID = ("time", "altitude")


class Variable(NamedTuple):
    dimensions: tuple[str, ...]
    values: Array
    attributes: Mapping[str, object]


def flags(dimensions: tuple[str, ...], values: Array, name: str, meanings: str) -> Variable:
    codes = np.arange(len(meanings.split()), dtype=np.int8)
    return Variable(
        dimensions, values.astype(np.int8), {"long_name": name, "flag_values": codes, "flag_meanings": meanings}
    )


def quantity(values: Array, name: str, units: str, dimensions: tuple[str, ...] = GRID) -> Variable:
    return Variable(
        dimensions, values.astype(np.float32), {"long_name": name, "units": units, "_FillValue": np.float32("nan")}
    )


def time_axis(start: Array, end: Array, judged: Array) -> dict[str, Variable]:
    time = {"standard_name": "time", "units": "seconds since 1970-01-01 00:00:00", "bounds": "time_bounds"}
    return {
        "time": Variable(("time",), (start + end) / 2, time),
        "time_bounds": Variable(("time", "edge"), np.stack([start, end], axis=1), {}),
        "judged": flags(("time",), judged, "whether the time was usable", "not_judged judged"),
    }


def axes(start: Array, end: Array, judged: Array, altitude_m: Array, standard_name: str) -> dict[str, Variable]:
    """`standard_name` is CF's "altitude" above sea level, or "height" above ground."""
    vertical = {"standard_name": standard_name, "units": "m", "positive": "up"}
    return time_axis(start, end, judged) | {
        "altitude": Variable(("altitude",), np.round(altitude_m.astype(float), 1), vertical)
    }


def write_netcdf(
    stem: Path, title: str, variables: Mapping[str, Variable], notes: Mapping[str, object] | None = None
) -> None:
    from scipy.io import netcdf_file  # slow to import

    sizes = {name: size for v in variables.values() for name, size in zip(v.dimensions, v.values.shape, strict=True)}
    # SciPy closes the file that it is given, so it gets a second handle.
    with (
        atomic_write(stem.with_name(f"{stem.name}.nc")) as file,
        netcdf_file(os.fdopen(file.fileno(), "wb", closefd=False), "w", version=2) as dataset,
    ):
        dataset.Conventions, dataset.title, dataset.source = "CF-1.8", title, "echowatch"
        for name, note in (notes or {}).items():
            if note not in (None, ""):
                setattr(dataset, name, note.encode() if isinstance(note, str) else np.float64(note))  # type: ignore[arg-type]
        for name, size in sizes.items():
            dataset.createDimension(name, size)
        for name, (dimensions, values, attributes) in variables.items():
            variable = dataset.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
