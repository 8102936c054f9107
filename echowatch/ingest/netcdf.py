"""Opening netCDF files, classic or HDF5-based, and reading their variables within limits."""

import errno
import math
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from echowatch.errors import BadInput

if TYPE_CHECKING:
    from netCDF4 import Dataset, Variable

CLASSIC_SIGNATURES = (b"CDF\x01", b"CDF\x02")
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MAX_CELLS = 50_000_000
MAX_CLASSIC_BYTES = 512 * 2**20
# The library reads a classic header in pieces, and so up to one piece past its end.
PADDING_BYTES, MAX_HEADER_BYTES = 2**14, 2**24
_ENDS_EARLY = "it ends before its data does"

NETCDF_LOCK = threading.RLock()
"""Hold this while any netCDF file is open. The library is not thread-safe, even for different files."""

# An instrument may write a file while we read it, and HDF5's file lock would make one of the two fail.
# netCDF4 has no option for this, and HDF5 reads the variable only when it is loaded.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")


@contextmanager
def open_netcdf(path: Path) -> Iterator["Dataset"]:
    """Open a netCDF file for reading. Raise BadInput if it is damaged, also when that shows only in the block."""
    with path.open("rb") as file:
        is_classic = file.read(4) in CLASSIC_SIGNATURES
        if is_classic and path.stat().st_size > MAX_CLASSIC_BYTES:
            raise BadInput(f"it is over {MAX_CLASSIC_BYTES:,} bytes, the limit for classic netCDF")
        # The library cannot open a path that has a backslash or is not UTF-8, so it is given the descriptor.
        with open_classic(path.read_bytes()) if is_classic else _open(f"/dev/fd/{file.fileno()}") as dataset:
            yield dataset


def open_bytes(data: bytes) -> AbstractContextManager["Dataset"]:
    """Open a netCDF file that has been read into memory."""
    return open_classic(data) if data.startswith(CLASSIC_SIGNATURES) else _open("hdf5", data)


@contextmanager
def open_classic(data: bytes) -> Iterator["Dataset"]:
    """Open the bytes of a classic netCDF file, and check that none are missing at the end.

    From a path, the library would read missing bytes as zeros. From memory, it raises an error, but also for a whole
    file with little data after its header. So the bytes are padded, and what is read must not depend on the padding.
    """
    padding = PADDING_BYTES if len(data) < MAX_HEADER_BYTES else 0
    with _open("classic", data + b"\1" * padding) as dataset:
        ending = _ending(dataset)
    with _open("classic", data + b"\0" * padding) as dataset:
        if _ending(dataset) != ending:
            raise BadInput(f"the netCDF file is cut short or damaged ({_ENDS_EARLY})")
        yield dataset


def _ending(dataset: "Dataset") -> tuple[list[str], list[bytes]]:
    """Return the names of a classic file's variables, and the last value in the file."""
    variables = [variable for variable in dataset.variables.values() if all(variable.shape)]
    # Variables are stored in order, except that those along the unlimited dimension come last.
    growing = [variable for variable in variables if any(axis.isunlimited() for axis in variable.get_dims())]
    values = [np.asarray(last[(-1,) * last.ndim]).tobytes() for last in (growing or variables)[-1:]]
    return [*dataset.dimensions, *dataset.ncattrs(), *dataset.variables], values


@contextmanager
def _open(name: str, memory: bytes | None = None) -> Iterator["Dataset"]:
    import netCDF4  # slow to import, and many runs meet no netCDF file

    try:
        with NETCDF_LOCK, netCDF4.Dataset(name, memory=memory) as dataset:
            dataset.set_auto_maskandscale(False)
            dataset.set_auto_chartostring(False)
            yield dataset
    except (OSError, RuntimeError, ValueError, KeyError, IndexError, AttributeError, OverflowError) as error:
        detail = getattr(error, "strerror", None) or str(error)
        # This is how the library reports a read past the end of the memory.
        detail = _ENDS_EARLY if detail == os.strerror(errno.EPERM) else detail
        raise BadInput(f"the netCDF file is cut short or damaged ({detail})") from error


def stored_values(variable: "Variable[Any]") -> np.ndarray:
    """Read a variable exactly as it is stored, unless it is over the size limit."""
    if math.prod(variable.shape) > MAX_CELLS:
        raise BadInput(f"it has a variable of more than the limit of {MAX_CELLS:,} cells")
    return np.asarray(variable[...])


def physical_values(variable: "Variable[Any]") -> np.ndarray:
    """Read a variable as floats, with its scale and offset applied and NaN for fill values.

    The library's own masking is not used, because it also drops values outside a declared valid range.
    """
    stored = stored_values(variable)
    values = stored.astype(float)
    fills = [variable.getncattr(name) for name in ("_FillValue", "missing_value") if name in variable.ncattrs()]
    values[np.isin(stored, fills) | (values > 9e36) | (stored == -2147483647)] = np.nan
    return values * getattr(variable, "scale_factor", 1) + getattr(variable, "add_offset", 0)


def text(value: Any) -> str:
    """Convert an attribute or a fixed-width string to text without padding."""
    return (value.decode(errors="replace") if isinstance(value, bytes) else str(value)).strip("\0 ")
