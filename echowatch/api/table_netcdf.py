"""Writing a table as CF netCDF, with a variable for each column."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.api.tables import Table
from echowatch.core.columns import Column
from echowatch.core.stations import Station
from echowatch.detectors.netcdf import Variable, flags, write_netcdf
from echowatch.engines.bundle import Array

ROW = "row"
MISSING_INTEGER, MISSING_FLAG = -(2**31) + 1, -127
_TIME = {"standard_name": "time", "units": "seconds since 1970-01-01 00:00:00", "calendar": "standard"}


def write_table_netcdf(table: Table, stem: Path, title: str, station: Station, notes: Mapping[str, str]) -> None:
    """Write one site's table to `<stem>.nc`. Dates and local times stay text, since CF's times are in UTC."""
    parts: list[list[Array]] = [[_array(column, [])] for column in table.columns]
    for batch in table.batches():
        for own, column, values in zip(parts, table.columns, batch, strict=True):
            own.append(_array(column, values))
    position, variables = _position(station), {}
    for column, own in zip(table.columns, parts, strict=True):
        variable = _variable(column, np.concatenate(own))
        attributes = {**variable.attributes, "long_name": column.name.replace("_", " "), "comment": column.meaning}
        variables[column.name] = variable._replace(
            attributes=attributes | ({"coordinates": " ".join(position)} if position else {})
        )
    write_netcdf(stem, title, position | variables, notes)


def _array(column: Column, values: Sequence[Any]) -> Array:
    if column.type == "time":
        times = np.array([value.removesuffix("Z") if value else "NaT" for value in values], "datetime64[s]")
        return np.where(np.isnat(times), np.nan, times.astype(float))
    if column.type in ("number", "integer", "flag"):
        return np.array(values, float)
    return np.array([(value or "").encode() for value in values], bytes)


def _variable(column: Column, values: Array) -> Variable:
    units = {"units": column.units} if column.units else {}
    if column.type in ("time", "number"):
        return Variable((ROW,), values, _TIME if column.type == "time" else units, np.nan)
    if column.type == "flag":
        return flags((ROW,), np.nan_to_num(values, nan=MISSING_FLAG), column.name, "no yes")._replace(fill=MISSING_FLAG)
    if column.type == "integer":
        if np.nanmax(np.abs(values), initial=0) >= -MISSING_INTEGER:
            return Variable((ROW,), values, units, np.nan)
        return Variable((ROW,), np.nan_to_num(values, nan=MISSING_INTEGER).astype(np.int32), units, MISSING_INTEGER)
    characters = values.view("S1").reshape(len(values), values.itemsize)
    return Variable((ROW, f"characters_{values.itemsize}"), characters, {"_Encoding": "utf-8"})


def _position(station: Station) -> dict[str, Variable]:
    degrees = {"latitude": (station.latitude, "degrees_north"), "longitude": (station.longitude, "degrees_east")}
    return {
        name: Variable((), np.array(value), {"standard_name": name, "units": units})
        for name, (value, units) in degrees.items()
        if value is not None
    }
