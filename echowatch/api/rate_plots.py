"""Drawing rates as a figure for a paper."""

import calendar
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from echowatch.catalog.queries.rates import Rate
from echowatch.core.atomic import atomic_write
from echowatch.errors import EchowatchError

FORMATS = ("png", "pdf", "svg")
MAX_PANELS = 24
BLUE, GREY = "#1f5fa8", "#dddddd"


def plot_rates(rates: Sequence[Rate], path: Path) -> None:
    """Save a figure with a panel for each site and kind. Bins in which nothing was observed are grey."""
    panels = [list(series) for _, series in groupby(rates, lambda rate: rate.title)]
    if (form := path.suffix[1:].lower()) not in FORMATS:
        raise EchowatchError(f"{path}: a plot's name must end in .png, .pdf or .svg")
    if not 0 < len(panels) <= MAX_PANELS:
        raise EchowatchError(f"a plot can show 1 to {MAX_PANELS} sites, but the filters select {len(panels)}")
    columns = 1 if len(panels) <= 3 else 2
    rows = -(-len(panels) // columns)
    figure = Figure((7.5 * columns, 3.6 * rows), layout="constrained")
    for number, series in enumerate(panels, 1):
        axes = figure.add_subplot(rows, columns, number, title=series[0].title)
        (_climatology if len(series[0].bin) == 2 else _bars)(axes, series)
    with atomic_write(path) as file:
        figure.savefig(file, format=form, dpi=150)


def _climatology(axes: Any, series: list[Rate]) -> None:
    grid = np.full((12, 24), np.nan)
    for rate in (rate for rate in series if rate.rate is not None):
        grid[int(rate.bin["month"]) - 1, (int(rate.bin["hour"]) + 12) % 24] = rate.rate
    mesh = axes.pcolormesh(np.arange(25), np.arange(13), 100 * grid, vmin=0, vmax=100 * np.nanmax(grid, initial=0.01))
    axes.figure.colorbar(mesh, ax=axes, label="Occurrence (%)")
    axes.set_facecolor(GREY)
    axes.set_yticks(np.arange(12) + 0.5, calendar.month_abbr[1:])
    _hour_axis(axes, series)


def _bars(axes: Any, series: list[Rate]) -> None:
    name = next(iter(series[0].bin), "")
    labels = [rate.bin.get(name, "all") for rate in series]
    left = (np.array(labels) + 12) % 24 if name == "hour" else np.arange(len(series))
    shares = np.full((3, 24 if name == "hour" else len(series)), np.nan)
    shares[:, left] = 100 * np.array([(rate.rate, rate.low, rate.high) for rate in series], float).T
    (rate, low, high), edges = shares, np.arange(shares.shape[1] + 1)
    top = 1.05 * np.nanmax(high, initial=1)
    axes.stairs(np.isnan(rate) * top, edges, fill=True, color=GREY, linewidth=0)
    axes.stairs(np.nan_to_num(high), edges, baseline=np.nan_to_num(low), fill=True, color=BLUE, alpha=0.25, linewidth=0)
    axes.stairs(rate, edges, baseline=None, color=BLUE, linewidth=1.5, clip_on=False)
    axes.set(xlim=(0, len(rate)), ylim=(0, top), ylabel="Occurrence (%), with 95% interval")
    if name == "hour":
        _hour_axis(axes, series)
    else:
        names = [calendar.month_abbr[label] if isinstance(label, int) else label for label in labels]
        step = -(-len(names) * len(names[0]) // 66)
        axes.set_xticks(left[::step] + 0.5, names[::step])


def _hour_axis(axes: Any, series: list[Rate]) -> None:
    axes.set_xticks(range(0, 25, 3), [f"{(hour + 12) % 24:02}" for hour in range(0, 25, 3)])
    axes.set_xlabel("Local time (h)" if series[0].clock == "local" else "UTC (h)")
