"""Simulated training examples, each drawn as a file would be and read back by the real readers."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from echowatch.detectors.spread_f.soundings import MIN_TRACE_CELLS, SPREAD_TYPES
from echowatch.errors import BadInput
from echowatch.ingest.ionograms.picture import picture_echoes
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid, square_grid
from echowatch.ingest.ionograms.sweep import sweep_echoes
from echowatch.simulate.ionograms.lookalikes import random_lookalike
from echowatch.simulate.ionograms.pictures import degrade, draw_digisonde, draw_ips42, random_layout
from echowatch.simulate.ionograms.sounder import random_digisonde, random_ips42, random_research_sounder
from echowatch.simulate.ionograms.sweep import Sweep, simulate_sweep

SOUNDERS = {"page": random_digisonde, "ips42": random_ips42, "raw": random_research_sounder, "rsf": random_digisonde}
FORM_SHARES = (0.55, 0.2, 0.13, 0.12)
# Spread counts as visible when this much of the F echo, and this many cells, are scattered.
MIN_SCATTERED_SHARE, MIN_SCATTERED_CELLS = 0.35, 8


class IonogramExample(NamedTuple):
    """An echo grid with its labels."""

    grid: EchoGrid
    label: str
    spread_type: str | None = None
    trace: EchoGrid | None = None
    """The first-hop F echoes on the grid. They are known only in simulation."""


def simulated_example(seed: tuple[int, int]) -> IonogramExample:
    """Simulate one labelled ionogram, in a randomly chosen file format."""
    rng = np.random.default_rng(seed)
    choice = rng.random()
    if choice < 0.05:
        return IonogramExample(
            square_grid(np.minimum(random_lookalike(rng), FULL_CELL)),
            "unsure",
            trace=np.zeros((GRID_SIZE, GRID_SIZE), np.uint8),
        )
    spread = str(rng.choice(SPREAD_TYPES)) if choice > 0.58 else None
    form = str(rng.choice(list(SOUNDERS), p=FORM_SHARES))
    while True:
        day = spread is None and rng.random() < 0.4
        sweep = simulate_sweep(rng, SOUNDERS[form](rng), spread, day, f_layer=choice > 0.13)
        trace = _on_grid(sweep, sweep.f_echoes, form)
        if label := _visible_label(trace, _on_grid(sweep, sweep.f_echoes & sweep.scattered, form), spread):
            try:
                return IonogramExample(
                    _read_back(rng, sweep, form), label, spread if label == "spread-f" else None, trace
                )
            except BadInput:
                continue


def _visible_label(trace: EchoGrid, scattered: EchoGrid, spread: str | None) -> str | None:
    """Return the label of what is visible, or None if it is borderline. Absorption can hide simulated spread."""
    trace_cells, scattered_cells = trace.sum() / FULL_CELL, scattered.sum() / FULL_CELL
    if trace_cells < 2 * MIN_TRACE_CELLS:
        return "unsure" if trace_cells < 0.6 * MIN_TRACE_CELLS else None
    if spread is None:
        return "normal"
    return "spread-f" if scattered_cells > max(MIN_SCATTERED_SHARE * trace_cells, MIN_SCATTERED_CELLS) else None


def _on_grid(sweep: Sweep, cells: np.ndarray, form: str) -> EchoGrid:
    if form in ("raw", "rsf"):
        return square_grid(sweep_echoes(cells * np.float32(20), sweep.sounder.heights, sweep.sounder.frequencies).grid)
    return square_grid(cells.astype(np.uint8) * FULL_CELL)


def _read_back(rng: Generator, sweep: Sweep, form: str) -> EchoGrid:
    if form == "page":
        return square_grid(picture_echoes(degrade(rng, draw_digisonde(rng, sweep, random_layout(rng)))).grid)
    if form == "ips42":
        return square_grid(picture_echoes(draw_ips42(rng, sweep)).grid)
    return square_grid(sweep_echoes(sweep.snr_db, sweep.sounder.heights, sweep.sounder.frequencies).grid)
