"""From slant range to ground range, by the polynomials that the processor used."""

from xml.etree.ElementTree import Element

import numpy as np
from numpy.polynomial import Polynomial, polynomial

from echowatch.errors import BadInput
from echowatch.ingest.sar import xml_values as xml
from echowatch.ingest.sar.xml_values import Doubles

# Records are some 670 lines apart.
UNCOVERED_LINES = 100


class GroundRange:
    def __init__(
        self, annotation: Element, start: float, line_s: float, grid: tuple[Doubles, Doubles, Doubles]
    ) -> None:
        """`grid` is the line, ground range and slant range of each point in the geolocation grid."""
        records = annotation.findall("coordinateConversion/coordinateConversionList/coordinateConversion")
        if len(records) < 2:
            raise BadInput("its annotation has no range conversion")
        self._near_m = np.array([xml.number(record, "sr0") for record in records])
        self._to_ground, self._to_slant = (
            np.array([xml.numbers(record, f"{way}Coefficients") for record in records]).T for way in ("srgr", "grsr")
        )
        stamps = np.array([xml.seconds(xml.text(record, "azimuthTime")) for record in records])
        self._lines = _aligned((stamps - start) / line_s, np.unique(grid[0]))
        if np.abs(self._lines - grid[0].max()).min() > UNCOVERED_LINES:
            self._add_last_record(*(values[grid[0] == grid[0].max()] for values in grid))

    def at(self, line: Doubles, slant_m: Doubles) -> Doubles:
        """The image was made with the ground-to-slant polynomial. Its listed inverse can be four pixels out."""
        position = np.interp(line, self._lines, np.arange(len(self._lines)))
        before = np.minimum(position.astype(int), len(self._lines) - 2)
        terms = self._to_slant[:, before] + (position - before) * np.diff(self._to_slant)[:, before]
        guess = polynomial.polyval(slant_m - self._near_m[before], self._to_ground[:, before], tensor=False)
        found, slope = (polynomial.polyval(guess, each, tensor=False) for each in (terms, polynomial.polyder(terms)))
        return guess - (found - slant_m) / slope

    def _add_last_record(self, lines: Doubles, ground_m: Doubles, slant_m: Doubles) -> None:
        """Where no record lies on the image's last line, as in the oldest products, the grid's own is used."""
        terms = Polynomial.fit(ground_m, slant_m, len(self._to_slant) - 1).convert().coef
        earlier = self._lines < lines[0]
        self._to_slant = np.column_stack([self._to_slant[:, earlier], terms])
        self._lines = np.append(self._lines[earlier], lines[0])


def _aligned(record_lines: Doubles, grid_lines: Doubles) -> Doubles:
    """ESA's grid gives each of its lines one record whole, though that is stamped tens of lines away.

    Moving the records onto those lines agrees with the grid, and leaves no step between them.
    """
    nearest = np.abs(record_lines - grid_lines[:, None]).argmin(axis=1)
    return record_lines - np.median(record_lines[nearest] - grid_lines)
