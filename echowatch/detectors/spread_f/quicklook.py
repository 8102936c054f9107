"""A picture of what the detector saw in a sounding: the echo grid, its verdict and the extent of any spread."""

from pathlib import Path

import numpy as np

from echowatch.detectors.plot import Plot, Ticks, round_values
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, Axis, Echoes
from echowatch.records import Findings, Window
from echowatch.times import iso

ZOOM = 4
INK, HIGHLIGHT = np.array((20, 40, 110)), np.array((255, 226, 190))


def write_quicklook(echoes: Echoes, window: Window, findings: Findings, stem: Path) -> None:
    look = findings.coverage[0]
    paper = np.full((GRID_SIZE, GRID_SIZE, 3), 255)
    notes = [look.reason] if look.reason else []
    for detection in findings.detections[:1]:
        notes.append(f"{detection.details['spread_type']} spread (type learned from simulation only)")
        if echoes.height_km and detection.bottom_m and detection.top_m:
            heights_m = 1000 * np.linspace(*echoes.height_km[:2], 2 * GRID_SIZE + 1)[1::2]
            paper[(heights_m >= detection.bottom_m) & (heights_m <= detection.top_m)] = HIGHLIGHT
            notes.append(f"{detection.bottom_m / 1000:.0f} to {detection.top_m / 1000:.0f} km")
    shade = np.sqrt(echoes.grid / FULL_CELL)[..., None]
    rgb = (paper * (1 - shade) + INK * shade).astype(np.uint8).repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
    when = iso(look.start) if window.observations[0].dated else "undated"
    score = "" if look.score is None else f", score {look.score:.2f}"
    plot = Plot(rgb, f"{window.site}  {when}  {look.outcome}{score}", ", ".join(notes))
    plot.x_axis(*_axis("Frequency", "MHz", echoes.frequency_mhz))
    plot.y_axis(*_axis("Virtual height", "km", echoes.height_km))
    plot.save(stem)


def _axis(name: str, unit: str, axis: Axis | None) -> tuple[str, Ticks]:
    if axis is None:
        return f"{name} (scale unknown)", []
    return f"{name} ({unit})", [(axis.fraction(value), f"{value:g}") for value in round_values(axis.low, axis.high)]
