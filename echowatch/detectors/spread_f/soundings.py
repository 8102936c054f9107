"""Choosing a window's soundings, and turning the network's outputs for each into a verdict."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Details, Window
from echowatch.ingest.ionograms.sounding import (
    FULL_CELL,
    GRID_SIZE,
    EchoGrid,
    ScaledValues,
    Sounding,
    decode,
    square_grid,
)

SPREAD_TYPES = ("frequency", "range", "mixed", "strong")
TRACE_MAP_SIZE = 20
# Four full cells are 46 pixels of an IPS-42 frame.
MIN_TRACE_CELLS = 4.0
MAX_NOISE_FILL = 0.3
# With noise like this around it, a missing trace may be hidden and not absent.
MAX_FILL_WITHOUT_TRACE = 0.02
UNDECIDED_SCORES = (0.4, 0.6)
# The score is calibrated on clean soundings, so a cluttered one must score more clearly.
CLUTTERED_FILL, UNDECIDED_IN_CLUTTER = 0.05, (0.1, 0.9)


@dataclass(frozen=True, slots=True)
class SoundingVerdict:
    """The classification of one sounding."""

    name: str
    """spread-f, normal or unsure."""
    score: float | None
    """The probability of spread-F, where there is a trace."""
    reason: str | None
    spread_type: str
    trace: EchoGrid
    """The echoes that the network finds to be the first hop from the F region."""


class TimedSounding(NamedTuple):
    """A sounding with its time and the scaled values nearest to it."""

    time: float
    sounding: Sounding
    scaled: Details


def choose_soundings(window: Window) -> list[TimedSounding]:
    """Return one sounding for each time in the window.

    Within a minute, raw files replace pictures. At one instant the larger file wins, and then the larger payload.
    """
    records = [(o.start, decode(o.payload)) for o in sorted(window.observations, key=lambda o: o.payload)]
    soundings = [(time, record) for time, record in records if isinstance(record, Sounding)]
    scalings = [(time, record.values) for time, record in records if isinstance(record, ScaledValues)]
    raw = [(time, sounding) for time, sounding in soundings if sounding.form == "raw"]
    winners = dict(sorted(raw or soundings, key=lambda pair: pair[1].file_size))
    return [TimedSounding(time, winners[time], _nearest_scaling(time, scalings)) for time in sorted(winners)]


def _nearest_scaling(time: float, scalings: list[tuple[float, dict[str, float]]]) -> Details:
    return min(scalings, key=lambda pair: (abs(pair[0] - time), pair[0], -len(pair[1])))[1] if scalings else {}


def network_input(grid: EchoGrid) -> EchoGrid:
    """Return the network's input for an echo grid."""
    return square_grid(grid)[None]


def verdict_from(grid: EchoGrid, outputs: Mapping[str, NDArray[np.floating]]) -> SoundingVerdict:
    """Classify a sounding from its `spread`, `has_trace`, `spread_type` and `trace_map` probabilities."""
    grid = square_grid(grid)
    cell = GRID_SIZE // TRACE_MAP_SIZE
    trace = grid * (outputs["trace_map"][0] > 0.5).repeat(cell, axis=0).repeat(cell, axis=1)
    spread_type = SPREAD_TYPES[int(outputs["spread_type"].argmax())]
    trace_cells = float(trace.sum()) / FULL_CELL
    noise_fill = (float(grid.sum()) / FULL_CELL - trace_cells) / grid.size
    no_trace = trace_cells < MIN_TRACE_CELLS or outputs["has_trace"].item() < 0.5
    if noise_fill > (MAX_FILL_WITHOUT_TRACE if no_trace else MAX_NOISE_FILL):
        return SoundingVerdict("unsure", None, "too much noise, or not an ionogram", spread_type, trace)
    if no_trace:
        return SoundingVerdict("unsure", None, "too few echoes from the F region", spread_type, trace)
    score = round(outputs["spread"].item(), 4)
    if noise_fill > CLUTTERED_FILL and UNDECIDED_IN_CLUTTER[0] < score < UNDECIDED_IN_CLUTTER[1]:
        return SoundingVerdict(
            "unsure", score, "too much noise to tell whether the trace is spread", spread_type, trace
        )
    if UNDECIDED_SCORES[0] < score < UNDECIDED_SCORES[1]:
        return SoundingVerdict("unsure", score, "the trace is between sharp and spread", spread_type, trace)
    return SoundingVerdict("spread-f" if score > 0.5 else "normal", score, None, spread_type, trace)
