"""Finding from a list's targets what kind of radar made it, and whether it makes sense."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.heights import HeightReference
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.insects.target_rows import Targets
from echowatch.ingest.reading import Floats

BANDS = 14
# How many targets it takes to say that they are all in the wrong place, and to say more than that.
FEW, MANY = 20, 200
# A list in which nothing flies this high is in the wrong unit.
LOWEST_PLAUSIBLE_TOP_M = 60
# The targets of a vertical beam are within 15 degrees of the zenith, and those of a slanted one within 3 of each other.
OVERHEAD_SLOPE, OVERHEAD_SHARE, ONE_ELEVATION_RAD = 0.27, 0.9, 0.05
MIN_GATES, MAX_GATES = 5, 600


class Geometry(NamedTuple):
    """The cells in which a radar's targets are counted."""

    is_beam: bool
    """If true, all targets are counted, and otherwise only those in the ring."""
    bottom_m: float
    row_m: float
    rows: int

    @classmethod
    def configured(cls, settings: InsectInput) -> Self:
        """Return the geometry that the settings alone give."""
        return cls(settings.is_beam, settings.heights_m[0], settings.row_m, settings.rows)


@dataclass
class Survey:
    """Running totals of where one radar's targets are. They do not depend on how the list is cut into parts."""

    insects: int = 0
    others: int = 0
    scans: int = 0
    last_scan: float = -1
    heights_m: list[float] = field(default_factory=lambda: [math.inf, 0.0])
    """The lowest above ground, and the highest."""
    aloft: list[int] = field(default_factory=lambda: [0] * BANDS)
    """The insects in each band of the heatmap's heights. What follows is about these alone."""
    in_ring: list[int] = field(default_factory=lambda: [0] * BANDS)
    overhead: int = 0
    slopes: list[float] = field(default_factory=lambda: [math.inf, 0.0])
    """The least and the greatest ratio of distance to height."""
    gates_m: list[float] | None = field(default_factory=list)
    """The distinct heights, or None if there are too many for range gates."""
    has_distances: bool = False

    def add(self, targets: Targets, settings: InsectInput) -> None:
        """Take more targets into account."""
        numbers = np.floor(targets.time / settings.scan_seconds)
        self.scans += int(np.count_nonzero(np.diff(numbers, prepend=self.last_scan)))
        self.last_scan, insects = float(numbers[-1]), int(np.count_nonzero(targets.is_insect))
        self.insects, self.others = self.insects + insects, self.others + len(numbers) - insects
        height, (bottom, top) = targets.height_m, settings.heights_m
        self.heights_m = _widened(self.heights_m, height[targets.is_insect & (height > 0)])
        is_aloft = targets.is_insect & (height > bottom) & (height < top)
        height = height[is_aloft]
        bands = ((height - bottom) * (BANDS / (top - bottom))).astype(int).clip(0, BANDS - 1)
        self.aloft = (self.aloft + np.bincount(bands, minlength=BANDS)).tolist()
        if self.gates_m is not None:
            gates = np.union1d(self.gates_m, height.round(2))
            self.gates_m = gates.tolist() if len(gates) <= MAX_GATES else None
        if targets.distance_m is not None:
            self.has_distances, distance = True, targets.distance_m[is_aloft]
            is_in_ring = (distance >= settings.ring_m[0]) & (distance <= settings.ring_m[1])
            self.in_ring = (self.in_ring + np.bincount(bands[is_in_ring], minlength=BANDS)).tolist()
            self.overhead += int(np.count_nonzero((slope := distance / height) < OVERHEAD_SLOPE))
            self.slopes = _widened(self.slopes, slope)

    def geometry(self, settings: InsectInput) -> Geometry:
        """Return the cells that suit these targets.

        A row holds a whole number of range gates, since otherwise the fuller rows would look like layers.
        """
        geometry = Geometry.configured(settings)._replace(is_beam=self._is_beam(settings))
        if not (self.gates_m and (step := self._gate_step())):
            return geometry
        row_m = round(step * math.ceil(settings.row_m / step - 0.01), 3)
        bottom, top = settings.heights_m
        if row_m == settings.row_m:
            return geometry
        bottom = round(bottom + (self.gates_m[0] - step / 2 - bottom) % step, 2)
        return geometry._replace(bottom_m=bottom, row_m=row_m, rows=max(int((top - bottom) // row_m), 2))

    def check(self, settings: InsectInput, reference: HeightReference | None) -> None:
        """Raise BadInput if the targets are where they cannot be counted, since that would pass for an empty sky."""
        (lowest, highest), aloft = self.heights_m, sum(self.aloft)
        if not self.insects and self.others >= MANY:
            raise BadInput("none of its targets is of an insect class: see the site's input.classes")
        if self.insects < FEW:
            return
        # One row for each scan, always in one place, is the way to record an empty sky.
        is_empty_sky = self.insects <= self.scans and highest - lowest < 20
        if highest < LOWEST_PLAUSIBLE_TOP_M and (self.insects >= MANY or highest > lowest or not is_empty_sky):
            raise BadInput(f"no target is above {highest:.3g} m: set the site's input.length_unit or angle_unit")
        if not aloft and not is_empty_sky:
            raise BadInput(
                f"its targets are at {lowest:.0f} to {highest:.0f} m, all outside the heights that are counted: "
                "set the site's input.heights_m, heights_above or length_unit"
            )
        if aloft >= MANY and highest == lowest:
            raise BadInput(f"all its targets are at one height, {highest:g} m")
        if not self._is_beam(settings) and not is_empty_sky and self._misses_the_ring():
            raise BadInput(
                f"its targets are not {settings.ring_m[0]:g} to {settings.ring_m[1]:g} m from the radar: "
                'set the site\'s input.ring_m or radar_xy, or geometry = "beam" to count them all'
            )
        if reference and self.insects >= MANY and not is_empty_sky:
            reference.check(settings, lowest)

    def _is_beam(self, settings: InsectInput) -> bool:
        if settings.is_beam or not self.has_distances:
            return True
        if settings.geometry or settings.ring_m != InsectInput().ring_m or not (aloft := sum(self.aloft)):
            return False
        is_slanted = np.ptp(np.arctan(self.slopes)) < ONE_ELEVATION_RAD and np.count_nonzero(self.aloft) > 2
        return bool(self.overhead >= OVERHEAD_SHARE * aloft or (is_slanted and aloft >= FEW))

    def _misses_the_ring(self) -> bool:
        """Return whether a third of the targets are at heights where there are many, but none in the ring."""
        aloft, in_ring = np.array(self.aloft), np.array(self.in_ring)
        missed = aloft[(in_ring == 0) & ((aloft >= 50) | (not in_ring.any()))].sum()
        return bool(missed >= max(aloft.sum() / 3, FEW))

    def _gate_step(self) -> float | None:
        """Return the spacing of the heights, if they are those of evenly spaced range gates."""
        gates = np.array(self.gates_m)
        if len(gates) < MIN_GATES or sum(self.aloft) < max(3 * len(gates), MANY):
            return None
        gaps = np.diff(gates)
        steps = np.rint(gaps / np.median(gaps[gaps < 1.5 * gaps.min()]))
        step = float(np.ptp(gates) / steps.sum())
        is_even = np.abs(gaps - steps * step).max() < 0.15 * step and np.median(steps) == 1
        return step if is_even and step > 1.5 else None


def _widened(limits: list[float], values: Floats) -> list[float]:
    return [float(values.min(initial=limits[0])), float(values.max(initial=limits[1]))]
