"""Reading netCDF, classic or HDF5-based, through one small interface."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from echowatch.errors import BadInput

CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_CELLS = 50_000_000
MAX_CLASSIC_BYTES = 512 * 2**20


class Variable(NamedTuple):
    data: Any
    """Read when indexed."""
    attributes: Mapping[str, Any]
    dimensions: tuple[str, ...] = ()

    def values(self) -> np.ndarray:
        """Unpacked, with NaN for fill values."""
        if np.prod(self.data.shape, dtype=float) > MAX_CELLS:
            raise BadInput(f"it has a variable of more than the limit of {MAX_CELLS:,} cells")
        raw = np.asarray(self.data[...])
        fills = [self.attributes[name] for name in ("_FillValue", "missing_value") if name in self.attributes]
        values = np.where(
            np.isin(raw, fills) | (raw.astype(float) > 9e36) | (raw == -2147483647), np.nan, raw.astype(float)
        )
        return values * self.attributes.get("scale_factor", 1) + self.attributes.get("add_offset", 0)


class Dataset(NamedTuple):
    variables: dict[str, Variable]
    attributes: Mapping[str, Any]


def text(value: Any) -> str:
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip("\0 ")


def classic_dataset(data: bytes) -> Dataset:
    from scipy.io import netcdf_file  # a fifth of a second that most runs never need

    file = netcdf_file.__new__(netcdf_file)
    try:
        file.__init__(io.BytesIO(data))
        variables = {name: Variable(v.data, v._attributes, v.dimensions) for name, v in file.variables.items()}
        return Dataset(variables, file._attributes)
    except (ValueError, IndexError, KeyError, TypeError, OverflowError, MemoryError) as error:
        raise BadInput(f"the netCDF file is cut short or damaged ({error})") from error
    finally:
        # SciPy stores an attribute called "mode", as NGI files have, over its own, and trips on it at close.
        file.__dict__["mode"] = "r"


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py  # a tenth of a second and 15 MB that a daemon with only ionograms never needs

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except (OSError, KeyError, ValueError, RuntimeError) as error:
        raise BadInput(f"the HDF5 file is cut short or damaged ({error})") from error


@contextmanager
def open_netcdf(path: Path) -> Iterator[Dataset]:
    with path.open("rb") as file:
        is_classic = file.read(4) in CLASSIC_SIGNATURES
    if not is_classic:
        with open_hdf5(path) as file:
            arrays = {name: item for name, item in file.items() if hasattr(item, "shape")}
            yield Dataset(
                {name: Variable(item, item.attrs, _dimensions(item)) for name, item in arrays.items()}, file.attrs
            )
    elif path.stat().st_size > MAX_CLASSIC_BYTES:
        raise BadInput(f"it is over {MAX_CLASSIC_BYTES:,} bytes, the limit for classic netCDF")
    else:
        yield classic_dataset(path.read_bytes())


def _dimensions(array: Any) -> tuple[str, ...]:
    return (
        tuple(scale.name.rpartition("/")[2] for axis in array.dims for scale in axis.values())
        if array.ndim == 2
        else ()
    )
