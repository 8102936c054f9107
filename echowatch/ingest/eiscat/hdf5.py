"""What the two HDF5 layouts share."""

from echowatch.errors import BadInput

# A day of 4.8 s records with 400 gates each has 7 million.
MAX_GATE_ROWS = 20_000_000


def check_rows(count: int) -> None:
    if count > MAX_GATE_ROWS:
        raise BadInput(f"it has {count:,} gates, over the limit of {MAX_GATE_ROWS:,}")
