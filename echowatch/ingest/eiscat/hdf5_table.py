"""Reading some columns of a table in an HDF5 file."""

from collections.abc import Sequence
from typing import Any

import deflate
import numpy as np

from echowatch.core.progress import advance

# About this much is unpacked at a time, so that it is still in the processor's cache when its columns are copied.
PIECE_BYTES = 2**19


def read_columns(table: Any, names: Sequence[str]) -> list[np.ndarray]:
    """Return the named columns of an h5py dataset.

    Most of the time goes to unpacking, so Madrigal's usual compression is undone by libdeflate, which takes less
    than half as long as HDF5's own filter.
    """
    if not _is_plainly_deflated(table):
        rows = table.fields(list(names))[()]
        return [rows[name] for name in names]
    (chunk_rows,), row_type, count = table.chunks, table.dtype, len(table)
    columns = [np.empty(count, row_type[name]) for name in names]
    step = chunk_rows * max(PIECE_BYTES // (chunk_bytes := chunk_rows * row_type.itemsize), 1)
    for first in range(0, count, step):
        advance()
        last = min(first + step, count)
        piece = b"".join([_unpacked(table, row, chunk_bytes) for row in range(first, last, chunk_rows)])
        rows = np.frombuffer(piece, row_type, last - first)
        for name, column in zip(names, columns, strict=True):
            column[first:last] = rows[name]
    return columns


def _is_plainly_deflated(table: Any) -> bool:
    """Return whether every chunk is there, has only that one filter, and has its rows laid out as NumPy's."""
    return (
        table.compression == "gzip"
        and table.ndim == table.id.get_create_plist().get_nfilters() == 1
        and table.id.get_type().get_size() == table.dtype.itemsize
        and not table.dtype.hasobject
        and table.id.get_num_chunks() == -(-len(table) // table.chunks[0])
        and table.chunks[0] * table.dtype.itemsize < 64 * PIECE_BYTES
    )


def _unpacked(table: Any, first_row: int, size: int) -> bytes | bytearray:
    is_raw, stored = table.id.read_direct_chunk((first_row,))
    try:
        chunk = stored if is_raw else deflate.zlib_decompress(stored, size)
    except deflate.DeflateError as error:
        raise ValueError("a chunk cannot be unpacked") from error
    if len(chunk) != size:
        raise ValueError("a chunk has the wrong size")
    return chunk
