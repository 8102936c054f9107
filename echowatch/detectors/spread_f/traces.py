"""A sounding's echoes sorted into traces at full resolution, by the network's labels and their polarisation."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.labels import LabelMap, map_cells
from echowatch.detectors.spread_f.planes import Indices, lit_cells
from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, Echoes


class Outline(NamedTuple):
    """For each column or row that has echoes: its index, where they start and end along it, and their number."""

    lines: Indices
    first: Indices
    last: Indices
    counts: Indices


@dataclass(frozen=True)
class Trace:
    """Some of a sounding's echoes, as cells of its grid."""

    rows: Indices
    columns: Indices

    def where(self, kept: NDArray[np.bool_]) -> "Trace":
        """Return a part of the trace."""
        return Trace(self.rows[kept], self.columns[kept])

    @cached_property
    def by_column(self) -> Outline:
        """The lowest and highest row in each column."""
        return outline(self.columns, self.rows)


class Traces(NamedTuple):
    """The first hops in a sounding."""

    f_region: Trace
    """In both modes."""
    ordinary_f: Trace
    extraordinary_f: Trace
    ordinary_e: Trace
    """In both modes, if the sounding has no polarisation."""


def find_traces(echoes: Echoes, labels: LabelMap) -> Traces:
    """Sort the echoes into traces. One mode leaks into the other's channel, so the network's mode counts too."""
    rows, columns = lit_cells(echoes.grid)
    cells = map_cells(rows, columns, echoes.grid.shape)
    everything, classes = Trace(rows, columns), labels.classes.take(cells)
    is_f, is_e = classes == int(EchoClass.F_REGION), classes == int(EchoClass.E_REGION)
    is_ordinary = True if echoes.polarisation is None else echoes.polarisation[rows, columns] != EXTRAORDINARY
    is_ordinary_f = is_f & is_ordinary & ~labels.extraordinary.take(cells)
    return Traces(*map(everything.where, (is_f, is_ordinary_f, is_f & ~is_ordinary_f, is_e & is_ordinary)))


def outline(lines: Indices, places: Indices) -> Outline:
    """Return the outline of echoes that lie on these lines, at these places along them."""
    counts = np.bincount(lines)
    first, last = np.full(counts.size, np.iinfo(np.intp).max), np.zeros(counts.size, np.intp)
    np.minimum.at(first, lines, places)
    np.maximum.at(last, lines, places)
    used = counts.nonzero()[0]
    return Outline(used, first[used], last[used], counts[used])
