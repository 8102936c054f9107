"""Pictures of what the detector saw in soundings: the echo grid, its verdict and the extent of any spread."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Coverage, Detection
from echowatch.core.times import iso
from echowatch.detectors.plot import LEFT, TOP, Plot, Ticks, round_values
from echowatch.engines.bundle import Array
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, Axis, Echoes

ZOOM, SHEET_ZOOM = 4, 2
SHEET_COLUMNS, SHEET_SOUNDINGS = 4, 8
INK, HIGHLIGHT, RULE = np.array((20, 40, 110)), np.array((255, 226, 190)), 170


class Judged(NamedTuple):
    echoes: Echoes
    look: Coverage
    spread: Detection | None

    def spread_rows(self) -> Array:
        heights_m = 1000 * cell_values(self.echoes.height_km)
        if not (self.spread and self.spread.bottom_m and self.spread.top_m):
            return np.zeros(GRID_SIZE, bool)
        return (heights_m >= self.spread.bottom_m) & (heights_m <= self.spread.top_m)

    def verdict(self) -> str:
        return self.look.outcome + ("" if self.look.score is None else f", score {self.look.score:.2f}")


def cell_values(axis: Axis | None) -> Array:
    """At the middle of each cell. NaN where the scale is unknown."""
    return np.array([axis.at((cell + 0.5) / GRID_SIZE) if axis else np.nan for cell in range(GRID_SIZE)])


def draw_sounding(judged: Judged, title: str) -> Plot:
    notes = [judged.look.reason] if judged.look.reason else []
    if spread := judged.spread:
        if "spread_type" in spread.details:
            notes.append(f"{spread.details['spread_type']} spread (type learned from simulation only)")
        if spread.bottom_m and spread.top_m:
            notes.append(f"{spread.bottom_m / 1000:.0f} to {spread.top_m / 1000:.0f} km")
    plot = Plot(_shaded(judged, ZOOM), f"{title}  {judged.verdict()}", ", ".join(notes))
    plot.x_axis(*_axis("Frequency", "MHz", judged.echoes.frequency_mhz))
    plot.y_axis(*_axis("Virtual height", "km", judged.echoes.height_km))
    return plot


def draw_sheet(soundings: Sequence[Judged], site: str) -> Plot:
    """A few soundings side by side, evenly chosen."""
    chosen = np.linspace(0, len(soundings) - 1, min(len(soundings), SHEET_SOUNDINGS)).round().astype(int)
    side, rows = GRID_SIZE * SHEET_ZOOM, -(-len(chosen) // SHEET_COLUMNS)
    columns = -(-len(chosen) // rows)
    corners = [(side * (place % columns), side * (place // columns)) for place in range(len(chosen))]
    rgb = np.full((rows * side, columns * side, 3), 255, np.uint8)
    for index, (x, y) in zip(chosen, corners, strict=True):
        rgb[y : y + side, x : x + side] = _shaded(soundings[index], SHEET_ZOOM)[::-1]
    rgb[side::side], rgb[:, side::side] = RULE, RULE
    title = f"{site}  {iso(soundings[0].look.start)} to {iso(soundings[-1].look.start)}"
    plot = Plot(rgb[::-1], title, f"{len(chosen)} of {len(soundings)} soundings")
    for index, (x, y) in zip(chosen, corners, strict=True):
        plot.label(
            (LEFT + x + 6, TOP + y + 22), f"{iso(soundings[index].look.start)[11:16]}  {soundings[index].verdict()}"
        )
    for draw, name, unit, axes, count in (
        (plot.x_axis, "Frequency", "MHz", [soundings[i].echoes.frequency_mhz for i in chosen], columns),
        (plot.y_axis, "Virtual height", "km", [soundings[i].echoes.height_km for i in chosen], rows),
    ):
        label, ticks = _axis(name, unit, axes[0], 6) if _are_alike(axes) else (f"{name} (scales differ)", [])
        draw(label, [((tile + at) / count, text) for at, text in ticks if 0.03 < at < 0.97 for tile in range(count)])
    return plot


def _are_alike(axes: Sequence[Axis | None]) -> bool:
    """Scales that are read off pictures differ by a pixel or two."""
    values = np.nan_to_num([cell_values(axis) for axis in axes])
    return bool(np.ptp(values, axis=0).max() <= 0.01 * np.ptp(values))


def _shaded(judged: Judged, zoom: int) -> Array:
    paper = np.full((GRID_SIZE, GRID_SIZE, 3), 255)
    paper[judged.spread_rows()] = HIGHLIGHT
    shade = np.sqrt(judged.echoes.grid / FULL_CELL)[..., None]
    return (paper * (1 - shade) + INK * shade).astype(np.uint8).repeat(zoom, axis=0).repeat(zoom, axis=1)


def _axis(name: str, unit: str, axis: Axis | None, most: int = 12) -> tuple[str, Ticks]:
    if axis is None:
        return f"{name} (scale unknown)", []
    values = round_values(axis.low, axis.high, most)
    return f"{name} ({unit})", [(axis.fraction(value), f"{value:g}") for value in values]
