"""Whether a file's heights are above ground or above sea level."""

from typing import NamedTuple

from echowatch.errors import BadInput
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.lengths import Datum

# An insect radar sees lower than this.
HIGHEST_FIRST_ROW_M = 300


class HeightReference(NamedTuple):
    """What a file says about its heights."""

    name: str
    datum: Datum | None

    def ground_m(self, settings: InsectInput) -> float:
        """Return the height of the ground in the file's own terms."""
        if (self.datum or settings.heights_above) != "sea":
            return 0.0
        if settings.altitude_m is None:
            raise BadInput("its heights are above sea level: set the site's input.altitude_m")
        return settings.altitude_m

    def check(self, settings: InsectInput, lowest_m: float) -> None:
        """Raise BadInput if nothing says what the heights are measured from, and they look like altitudes."""
        if self.datum or settings.heights_above:
            return
        is_called_altitude, site_m = self.name.lower().startswith("alt"), settings.altitude_m
        if site_m is None:
            is_doubtful = is_called_altitude and lowest_m > HIGHEST_FIRST_ROW_M
        else:
            is_doubtful = lowest_m >= site_m > (30 if is_called_altitude else HIGHEST_FIRST_ROW_M)
        if is_doubtful:
            raise BadInput(
                f"its heights begin at {lowest_m:.0f} m, and may be above sea level: "
                'set the site\'s input.heights_above to "ground", or to "sea" with input.altitude_m'
            )
