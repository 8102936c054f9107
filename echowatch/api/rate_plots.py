"""Drawing rates as a figure for a paper."""

import calendar
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.patches import Rectangle

from echowatch.api.figures import (
    BLUE,
    GREY,
    MOSTLY_UNUSABLE,
    ORANGE,
    PAGE_WIDTH_IN,
    hours_from_noon,
    legend_above,
    new_figure,
    save_figure,
)
from echowatch.api.formats import unusable_in_words
from echowatch.catalog.queries.rates import Rate
from echowatch.errors import EchowatchError

MAX_PANELS = 24
_SHARES = attrgetter("rate", "low", "high", "at_least", "at_most", "mostly_unusable")


def plot_rates(rates: Sequence[Rate], path: Path) -> None:
    """Save a figure with a panel for each site, kind, type and range of an index.

    Bins with no usable time are grey, and those that are mostly unusable are hatched.
    """
    panels = [list(series) for _, series in groupby(rates, lambda rate: rate.title)]
    if not 0 < len(panels) <= MAX_PANELS:
        raise EchowatchError(f"a plot can show 1 to {MAX_PANELS} sites, but the filters select {len(panels)}")
    is_climatology = len(rates[0].bin) == 2
    columns = 1 if len(panels) <= 3 or is_climatology else 2
    rows = -(-len(panels) // columns)
    figure = new_figure(4.4 * rows, 13 if is_climatology else PAGE_WIDTH_IN * columns)
    for part, series in zip(figure.subfigures(rows, columns, squeeze=False).flat, panels, strict=False):
        part.suptitle(series[0].title, parse_math=False)
        (_climatology if is_climatology else _bars)(part, series)
        part.supxlabel(fill(unusable_in_words(series), 110), fontsize="small", parse_math=False)
    save_figure(figure, path)


def month_by_hour(axes: Any, series: Sequence[Rate], measure: str, top: float) -> Any:
    """Draw one measure of a climatology in colours from 0 to `top` percent, and return the mesh."""
    grid = np.full((12, 24), np.nan)
    for rate in series:
        month, hour = int(rate.bin["month"]) - 1, (int(rate.bin["hour"]) + 12) % 24
        grid[month, hour] = 100 * np.array(getattr(rate, measure), float)
        if rate.mostly_unusable:
            axes.add_patch(Rectangle((hour, month), 1, 1, zorder=2, **MOSTLY_UNUSABLE))
    axes.set_facecolor(GREY)
    axes.set_yticks(np.arange(12) + 0.5, calendar.month_abbr[1:])
    return axes.pcolormesh(np.arange(25), np.arange(13), grid, vmin=0, vmax=top)


def _climatology(part: Any, series: list[Rate]) -> None:
    """Draw the rate by month and hour, and beside it the bounds that the unusable time allows."""
    whole = tally.several if (tally := series[0].tally) else "time"
    titles = {
        "rate": f"Of the usable {whole} (hatched: mostly unusable)",
        "at_least": f"Of all the {whole}, at least",
        "at_most": f"Of all the {whole}, at most",
    }
    top = max(1, *(100 * (getattr(rate, measure) or 0) for rate in series for measure in titles))
    for axes, (measure, title) in zip(part.subplots(1, 3, sharey=True), titles.items(), strict=True):
        mesh = month_by_hour(axes, series, measure, top)
        axes.set_title(title, fontsize="medium")
        hours_from_noon(axes, series[0].clock == "local")
    part.colorbar(mesh, ax=part.axes, label=_quantity(series))


def _bars(part: Any, series: list[Rate]) -> None:
    axes, name = part.subplots(), next(iter(series[0].bin), "")
    labels = [rate.bin.get(name, "all") for rate in series]
    left = (np.array(labels) + 12) % 24 if name == "hour" else np.arange(len(series))
    shares = np.full((6, 24 if name == "hour" else len(series)), np.nan)
    shares[:, left] = 100 * np.array([_SHARES(rate) for rate in series], float).T
    (rate, low, high, least, most, is_doubtful), edges = shares, np.arange(shares.shape[1] + 1)
    top = 1.05 * np.nanmax([high, most], initial=1)
    axes.stairs(np.isnan(rate) * top, edges, fill=True, color=GREY, linewidth=0)
    axes.stairs((is_doubtful > 0) * top, edges, label="mostly unusable", **MOSTLY_UNUSABLE)
    band = {"fill": True, "color": BLUE, "alpha": 0.25, "linewidth": 0, "label": "95% interval"}
    axes.stairs(np.nan_to_num(high), edges, baseline=np.nan_to_num(low), **band)
    for bound, label in ((least, "bounds with the unusable time"), (most, None)):
        axes.stairs(bound, edges, baseline=None, color=ORANGE, linewidth=1, linestyle="--", label=label)
    axes.stairs(rate, edges, baseline=None, color=BLUE, linewidth=1.5, clip_on=False, label="rate")
    axes.set(xlim=(0, len(rate)), ylim=(0, top), ylabel=_quantity(series))
    legend_above(axes, reverse=True)
    if name == "hour":
        hours_from_noon(axes, series[0].clock == "local")
    else:
        names = [calendar.month_abbr[label] if isinstance(label, int) else label for label in labels]
        step = -(-len(names) * len(names[0]) // 66)
        axes.set_xticks(left[::step] + 0.5, names[::step])


def _quantity(series: list[Rate]) -> str:
    if series[0].passes is not None:
        return "Passes with a change (%)"
    return "Occurrence (%)" if series[0].nights is None else "Nights with an event (%)"
