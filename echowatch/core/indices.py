"""Space-weather indices, as they pass between their files, the catalogue and the forecast."""

from dataclasses import dataclass, field
from math import inf

from echowatch.core.times import DAY_S

KP_STEP_S = 3 * 3600
INTERVALS_S = {"kp": KP_STEP_S, "ap": KP_STEP_S, "f107": DAY_S}
"""The name of each index, and the length of the UT interval that one value describes."""


@dataclass
class Indices:
    """Observed values, each under the Unix time at which its interval starts. A missing value has no entry."""

    kp: dict[int, float] = field(default_factory=dict)
    """From 0 to 9, with thirds rounded to a tenth: 3+ is 3.3."""
    ap: dict[int, float] = field(default_factory=dict)
    f107: dict[int, float] = field(default_factory=dict)
    """In solar flux units, as observed and not adjusted to 1 AU. It is measured at 20:00 UT, or 17:00 before 1991."""
    source: str = ""
    """The publisher of the file that they were read from."""
    definitive_until: float = -inf
    """Kp and ap before this time will not be revised. Only GFZ's files say so."""

    def series(self) -> dict[str, dict[int, float]]:
        """Return the values of each index by its name."""
        return {name: getattr(self, name) for name in INTERVALS_S}
