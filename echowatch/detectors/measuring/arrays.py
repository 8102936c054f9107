"""Measurements as an array for each column, and their rows as users see them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.core.columns import Column

Arrays = dict[str, NDArray[Any]]
"""Columns of one length, by name. Times are Unix seconds, and a missing number is NaN."""
RECORD_TIMES = (
    Column("start", "time", "The start of the record or scan."),
    Column("end", "time", "The end of the record or scan."),
)


def stacked(parts: Sequence[Arrays]) -> Arrays:
    """Join the parts end to end. A column that one of them lacks is NaN there."""
    filled = [(part, np.full(_length(part), np.nan)) for part in parts]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part.get(name, blank) for part, blank in filled]) for name in names}


def rows_of(arrays: Arrays, columns: Sequence[Column], **constants: object) -> Iterator[tuple[Any, ...]]:
    """Return rows of plain values. A column that is neither among the arrays nor the constants is None."""
    length = _length(arrays)
    return zip(
        *(
            _plain(arrays[each.name], each) if each.name in arrays else [constants.get(each.name)] * length
            for each in columns
        ),
        strict=True,
    )


def _length(arrays: Arrays) -> int:
    return max(map(len, arrays.values()), default=0)


def _plain(values: NDArray[Any], column: Column) -> list[Any]:
    """Round times to milliseconds, and measured values to three figures, as in the list of events."""
    if column.type == "time":
        return np.datetime_as_string(np.rint(1000 * values).astype("datetime64[ms]"), timezone="UTC").tolist()
    if column.type == "integer":
        return [None if value != value else round(value) for value in values.tolist()]
    if column.type == "number":
        form = ".3f" if column.units == "s" else ".3g"
        return [None if value != value else float(format(value, form)) for value in values.tolist()]
    return values.tolist()
