"""Writing results as CF netCDF."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.engines.bundle import Array
from echowatch.ingest.netcdf import NETCDF_LOCK, OWN_SOURCE

GRID = ("time", "altitude")
"""The dimensions of values by altitude above sea level."""
HEIGHT_GRID = ("time", "height")
"""The dimensions of values by height above ground."""
_VERTICAL_AXES = {"altitude": "altitude above sea level", "height": "height above ground"}


class Variable(NamedTuple):
    """A netCDF variable to write."""

    dimensions: tuple[str, ...]
    values: Array
    attributes: Mapping[str, object]
    fill: float | None = None


def flags(dimensions: tuple[str, ...], values: Array, name: str, meanings: str) -> Variable:
    """Make a variable of codes from 0, which `meanings` names in order."""
    codes = np.arange(len(meanings.split()), dtype=np.int8)
    return Variable(
        dimensions, values.astype(np.int8), {"long_name": name, "flag_values": codes, "flag_meanings": meanings}
    )


def quantity(values: Array, name: str, units: str, dimensions: tuple[str, ...] = GRID) -> Variable:
    """Make a variable for a physical quantity, with NaN for missing values."""
    return Variable(dimensions, values.astype(np.float32), {"long_name": name, "units": units}, np.nan)


def time_axis(start: Array, end: Array, usable: Array) -> dict[str, Variable]:
    """Make the variables that give each record's time and whether it was usable."""
    time = {"standard_name": "time", "units": "seconds since 1970-01-01 00:00:00", "bounds": "time_bounds"}
    time |= {"calendar": "standard", "axis": "T"}
    return {
        "time": Variable(("time",), (start + end) / 2, time),
        "time_bounds": Variable(("time", "edge"), np.stack([start, end], axis=1), {}),
        "judged": flags(("time",), usable, "whether the time was usable", "not_judged judged"),
    }


def axes(start: Array, end: Array, usable: Array, levels_m: Array, name: str) -> dict[str, Variable]:
    """Make the time and vertical variables. `name` is "altitude" above sea level, or "height" above ground."""
    vertical = {"standard_name": name, "long_name": _VERTICAL_AXES[name], "units": "m", "positive": "up", "axis": "Z"}
    return time_axis(start, end, usable) | {name: Variable((name,), np.round(levels_m.astype(float), 1), vertical)}


def write_netcdf(
    stem: Path, title: str, variables: Mapping[str, Variable], notes: Mapping[str, str | float | None] | None = None
) -> None:
    """Write the variables to `<stem>.nc`. Each note that is not empty becomes a global attribute."""
    from netCDF4 import Dataset  # slow to import

    attributes: dict[str, object] = {"Conventions": "CF-1.8", "title": title, "source": OWN_SOURCE}
    attributes["history"] = f"echowatch {version('echowatch')}"
    for name, note in (notes or {}).items():
        if note is not None and note != "":
            attributes[name] = note if isinstance(note, str) else float(note)
    sizes = {name: size for v in variables.values() for name, size in zip(v.dimensions, v.values.shape, strict=True)}
    with NETCDF_LOCK:
        dataset = Dataset("in memory", "w", format="NETCDF3_64BIT_OFFSET", memory=1)
        try:
            dataset.setncatts(attributes)
            for name, size in sizes.items():
                dataset.createDimension(name, size)
            for name, variable in variables.items():
                created = dataset.createVariable(
                    name, variable.values.dtype, variable.dimensions, fill_value=variable.fill
                )
                created.setncatts(variable.attributes)
                created[:] = variable.values
        finally:
            content = dataset.close()
    with atomic_write(stem.with_name(f"{stem.name}.nc")) as file:
        file.write(content)
