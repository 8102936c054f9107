"""What a stream gives the readers' contract test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

FILLS = {"zeros": 0, "-32767": -32767, "-999": -999, "9999": 9999, "65535": 65535, "NaN": np.nan, "1e37": 1e37}


@dataclass(frozen=True)
class Sky:
    """One scene with something in it. A writer returns the content of a file, or several files by name."""

    stream: str
    name: str
    """A file name that suits any of its formats."""
    values: Callable
    formats: Mapping[str, Callable]
    """Each writes the values, or others in their place. The first gives the clean answer."""
    senseless: Mapping[str, Callable]
    """Each spoils the values, in addition to FILLS."""
    equivalents: Mapping[str, Callable]
    """Each writes the values in other spellings, units or orders, and must give the clean answer."""
    doubtful: Mapping[str, tuple[Callable, str]]
    """Each must give the clean answer, or else a message that matches the pattern."""
    answer: Callable
    """Takes a report, and returns the words that must be equal and the numbers that must be close."""
    tolerance: float
    cannot_hold: Mapping[str, set[str]] = field(default_factory=dict)
    """By format, the senseless values that cannot be written in it, or make sense there."""
    site: Callable | None = None
    """Takes a folder, and returns the site's settings."""
