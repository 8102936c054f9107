"""Drawing occurrence by season, for each range of solar flux or another index."""

import calendar
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from echowatch.api.figures import hours_from_noon, legend_above, new_figure
from echowatch.api.night_tables import SiteNights
from echowatch.api.rate_plots import month_by_hour
from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import united
from echowatch.catalog.queries.rates import Rate, rates
from echowatch.catalog.queries.selection import HOURS, Binning, Selection, SelectionError

MAX_RANGES = 5
_MARKERS = "os^Dv"
_WORDS = {"f107": "F10.7", "kp": "Kp", "<=": " \N{LESS-THAN OR EQUAL TO} ", "<": " < ", ">": " > "}


def draw_seasons(db: Connection, nights: SiteNights, selection: Selection) -> Figure:
    """Draw the rate in each month for each range of the selection's split, and below it the rate by month and hour."""
    assert selection.split
    if len(selection.split.limits) >= MAX_RANGES:
        raise SelectionError(f"a figure can show {MAX_RANGES} ranges, so give at most {MAX_RANGES - 1} limits")
    if all(each[selection.split.name] is None for each in nights.records):
        raise SelectionError(f"these nights have no {selection.split.name}: import it with `echowatch indices FILE`")
    selection = replace(selection, stream=(nights.stream,), site=(nights.station.code,), whole_nights=True)
    if not (by_month := _ranges(db, selection, Binning.SEASON)):
        raise SelectionError(f"{nights.place} has no verdicts for these filters")
    by_hour = _ranges(db, replace(selection, count=HOURS), Binning.CLIMATOLOGY)
    figure = new_figure(6.2)
    figure.suptitle(f"{nights.stream} at {nights.place}, {nights.dates}{_conditions(selection)}", parse_math=False)
    upper, lower = figure.subfigures(2, squeeze=False)[:, 0]
    _months(upper.subplots(), by_month)
    top = max((100 * (rate.rate or 0) for series in by_hour for rate in series), default=0)
    for axes, series in zip(lower.subplots(1, len(by_hour), sharey=True, squeeze=False)[0], by_hour, strict=True):
        mesh = month_by_hour(axes, series, "rate", max(top, 1))
        axes.set_title(_in_words(series[0].split), fontsize="medium")
        hours_from_noon(axes, series[0].clock == "local", step=6)
    lower.colorbar(mesh, ax=lower.axes, label="Share of the time (%)")
    lower.supxlabel("Grey: nothing usable. Hatched: mostly unusable.", fontsize="small")
    return figure


def _conditions(selection: Selection) -> str:
    """Return a second line for the title, if the hours or Kp are limited."""
    spans = united(((hour + 12) % 24, (hour + 12) % 24 + 1) for hour in selection.hours)
    words = [f"{(start + 12) % 24:02}:00 to {(end + 12) % 24:02}:00" for start, end in spans]
    words += [] if selection.max_kp is None else [_in_words(f"kp<={selection.max_kp:g}")]
    return "\n" * bool(words) + ", ".join(words)


def _ranges(db: Connection, selection: Selection, by: Binning) -> list[list[Rate]]:
    """Return the rates of each range that has data."""
    found = [list(own) for _, own in groupby(rates(db, selection, by), lambda rate: rate.title)]
    return [series for series in found if any(rate.at_least is not None for rate in series)]


def _months(axes: Any, ranges: Sequence[Sequence[Rate]]) -> None:
    colours, handles = colormaps["plasma"](np.linspace(0.05, 0.75, len(ranges))), []
    for index, (series, colour) in enumerate(zip(ranges, colours, strict=True)):
        shares = np.full((4, 12), np.nan)
        for each in series:
            shares[:, int(each.bin["month"]) - 1] = np.array(
                [each.rate, each.low, each.high, each.mostly_unusable], float
            )
        # The ranges are set a little apart, so that their intervals do not hide each other.
        months, (rate, low, high, is_doubtful) = np.arange(1, 13) + 0.1 * (index - (len(ranges) - 1) / 2), 100 * shares
        style = {"color": colour, "marker": _MARKERS[index], "markersize": 5, "linewidth": 1.2, "clip_on": False}
        style["in_layout"] = False  # a line with no points would collapse the layout
        axes.vlines(months, low, high, color=colour, linewidth=0.8)
        handles += axes.plot(months, rate, label=_in_words(series[0].split), **style)
        axes.plot(months[is_doubtful > 0], rate[is_doubtful > 0], linestyle="none", markerfacecolor="white", **style)
    if any(rate.mostly_unusable and rate.rate is not None for series in ranges for rate in series):
        handles.append(
            Line2D([], [], color="grey", marker="o", markerfacecolor="white", linestyle="none", label="mostly unusable")
        )
    tally = ranges[0][0].tally
    axes.set(xlim=(0.5, 12.5), ylabel=f"Share of the {tally.several if tally else 'time'} (%)")
    axes.set_xlabel("Month (vertical lines: 95% intervals)")
    axes.set_ylim(bottom=0)
    axes.set_xticks(range(1, 13), calendar.month_abbr[1:])
    legend_above(axes, handles, ncols=4)


def _in_words(split: str | None) -> str:
    text = split or ""
    for code, words in _WORDS.items():
        text = text.replace(code, words)
    return text
