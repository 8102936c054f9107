"""Passes: what one satellite saw of an area in one orbit, whatever products that came in."""

from collections.abc import Callable, Iterable
from functools import cached_property, reduce
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES
from echowatch.core.records import Observation
from echowatch.detectors.land_cover.payload import SURE_BIT, Summary, stored_array
from echowatch.ingest.sar.grid import CELL, Grid

# Processing one acquisition again moves its start by a fraction of a second; the next slice starts 25 s later.
SAME_SLICE_S = 5


class Slice(NamedTuple):
    """One product's part of a pass."""

    observation: Observation
    summary: Summary

    @property
    def grid(self) -> Grid:
        """The grid of its map."""
        top, bottom, left, right = self.summary.bounds
        return Grid(self.summary.crs, range(top, bottom), range(left, right))

    def is_version_of(self, other: "Slice") -> bool:
        """Return whether both hold the same part of a pass."""
        is_near = abs(self.observation.start - other.observation.start) <= SAME_SLICE_S
        return is_near and self.summary.part == other.summary.part

    def array(self, name: str) -> NDArray[np.uint8]:
        """Read one of its stored arrays."""
        return stored_array(self.observation.payload, name)


class Pass:
    """The slices of one orbit over an area. If a slice was processed twice, only the better version is used."""

    def __init__(self, slices: list[Slice]) -> None:
        winners: list[Slice] = []
        for each in sorted(slices, key=_rank, reverse=True):
            if not any(map(each.is_version_of, winners)):
                winners.append(each)
        self.summary = winners[0].summary
        """The best slice's."""
        self.orbit_start = min(each.summary.orbit_start for each in slices)
        winners.sort(key=lambda each: (each.observation.start, each.summary.part))
        self.maps = [each for each in winners if not each.summary.reason and each.summary.crs == self.summary.crs]
        self.start = (self.maps or winners)[0].observation.start
        self.end = (self.maps or winners)[-1].observation.end

    @cached_property
    def grid(self) -> Grid:
        """The smallest grid that holds all its maps."""
        return reduce(Grid.joined_with, (each.grid for each in self.maps))

    def is_comparable(self, other: "Pass") -> bool:
        """Return whether both have maps from the same angle of view, chain, model and projection."""
        first, second = (
            (each.summary.relative_orbit, each.summary.chain, each.summary.model_sha256, each.summary.crs)
            for each in (self, other)
        )
        return bool(self.maps and other.maps) and first == second

    def pixels(self) -> list[int]:
        """Return how many pixels have each class code. Where slices overlap, the last one's cells count."""
        counts = np.sum([each.summary.pixels for each in self.maps], axis=0)
        if len(self.maps) > 1:
            apart = sum(Pass([each])._cell_counts() for each in self.maps)
            counts -= (apart - self._cell_counts()) * CELL**2
        return counts.clip(min=0).tolist()

    def _cell_counts(self) -> NDArray[np.int64]:
        seen = self.cells_on(self.grid)[self.vh_on(self.grid) > 0] % SURE_BIT
        return np.array([np.count_nonzero(seen == code) for code in range(len(CLASSES) + 1)])

    def cells_on(self, grid: Grid) -> NDArray[np.uint8]:
        """Return the class of each cell of the grid, with SURE_BIT."""
        return self._on(grid, lambda each: each.array("cells"))

    def vh_on(self, grid: Grid) -> NDArray[np.uint8]:
        """Return the VH of each cell of the grid, in steps of VH_STEP."""
        return self._on(grid, lambda each: each.array("vh").repeat(2, axis=0).repeat(2, axis=1))

    def _on(self, grid: Grid, values: Callable[[Slice], NDArray[np.uint8]]) -> NDArray[np.uint8]:
        cells = np.zeros(np.floor_divide(grid.shape, CELL), np.uint8)
        for each in self.maps:
            if part := each.grid.shared_with(grid):
                own = values(each)[part.within(each.grid, CELL)]
                np.copyto(cells[part.within(grid, CELL)], own, where=own > 0)
        return cells


def passes_in(observations: Iterable[Observation]) -> list[Pass]:
    """Group observations into passes, in time order."""

    def orbit(each: Slice) -> tuple[str, int, str]:
        return each.summary.platform, each.summary.absolute_orbit, each.summary.chain

    slices = sorted((Slice(each, Summary.of(each.payload)) for each in observations), key=orbit)
    return sorted((Pass(list(same)) for _, same in groupby(slices, orbit)), key=lambda each: each.start)


def _rank(each: Slice) -> tuple[bool, float, str, bytes]:
    """A map beats none, and the later processing beats the earlier."""
    return not each.summary.reason, each.summary.processed, each.summary.product, each.observation.payload
