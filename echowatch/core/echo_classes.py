"""What an echo in an ionogram can be."""

from enum import IntEnum


class EchoClass(IntEnum):
    """The classes of echo, in the order of the network's outputs. Where a cell has several, the last one counts."""

    NOISE = 0
    MULTIPLE = 1
    E_REGION = 2
    F_REGION = 3
    """The first hop only."""
