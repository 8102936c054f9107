"""The weather model's temperature and wind in a Cloudnet categorize file, on the radar's times and heights."""

from typing import TYPE_CHECKING

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.netcdf import attribute, datum_of, physical_values, read_metres, read_times, site_altitude_m
from echowatch.ingest.reading import Floats

if TYPE_CHECKING:
    from netCDF4 import Dataset

_WIND = ({"m s-1": 0.0, "m/s": 0.0}, 150)
# In the order of WEATHER: what is added for each unit, and the largest size that is possible after that.
QUANTITIES = {"temperature": ({"K": -273.15, "degC": 0.0, "degree_Celsius": 0.0}, 100), "uwind": _WIND, "vwind": _WIND}
# The model's first and last values hold this far beyond them.
HELD_S, HELD_M = 1800, 100


def read_weather(dataset: "Dataset", times: Floats, heights_m: Floats) -> tuple[Floats, str | None]:
    """Return the weather by scan, WEATHER and row, with NaN where it is unknown, and a note on what was left out."""
    weather, faults = np.full((len(times), len(QUANTITIES), len(heights_m)), np.nan), []
    for index, name in enumerate(QUANTITIES):
        try:
            weather[:, index] = _quantity(dataset, name, times, heights_m)
        except BadInput as fault:
            faults.append(str(fault))
    return weather, f"the weather is incomplete, because {faults[0]}" if faults else None


def _quantity(dataset: "Dataset", name: str, times: Floats, heights_m: Floats) -> Floats:
    """Older files have the model's values at the radar's times, and newer ones at `model_time`."""
    variable, (offsets, largest) = dataset.variables.get(name), QUANTITIES[name]
    if variable is None or variable.ndim != 2 or not set(variable.dimensions) <= dataset.variables.keys():
        raise BadInput(f"it has no {name!r} by time and height")
    if (unit := attribute(variable, "units")) not in offsets:
        raise BadInput(f"its {name!r} is in {unit[:40]!r}")
    values, (time, height) = physical_values(variable) + offsets[unit], (dataset[axis] for axis in variable.dimensions)
    if "time" in height.name:
        values, time, height = values.T, height, time
    values[np.abs(values) > largest] = np.nan
    if np.isnan(values).all():
        raise BadInput(f"its {name!r} has no possible value")
    levels_m = read_metres(height) - (0 if datum_of(height) == "ground" else site_altitude_m(dataset) or 0)
    on_rows = _interpolated(values.T, levels_m, heights_m, HELD_M).T
    return _interpolated(on_rows, read_times(dataset, time)[0].round(), times, HELD_S)


def _interpolated(values: Floats, given: Floats, wanted: Floats, held: float) -> Floats:
    """Interpolate linearly along the first axis."""
    if not len(order := np.argsort(given)[: np.isfinite(given).sum()]):
        raise BadInput("the weather model's times or heights are missing")
    values, given = values[order], given[order]
    place = np.interp(wanted, given, np.arange(len(given)))
    low, high = values[np.floor(place).astype(int)], values[np.ceil(place).astype(int)]
    is_known = (wanted >= given[0] - held) & (wanted <= given[-1] + held)
    return np.where(is_known[:, None], low + (high - low) * (place % 1)[:, None], np.nan)
