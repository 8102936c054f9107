"""Drawing a site's nights against local time, and the F layer through one night."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from echowatch.api.figures import BLUE, GREY, ORANGE, hours_from_noon, legend_above, new_figure
from echowatch.api.night_tables import SiteNights, sounding_table
from echowatch.catalog.connection import Connection
from echowatch.catalog.events.counting import DETECTED, UNUSABLE
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.runs import QUIET, runs
from echowatch.catalog.queries.selection import SelectionError, select
from echowatch.core.nights import dark_span, night_date
from echowatch.core.times import DAY_S

PALE_BLUE, PALE_ORANGE, DARK_GREY = "#cfe0f3", "#f6d3ad", "#9a9a9a"
# More nights than this are drawn with coarser rows, and blended so that none is lost between the pixels.
MANY_NIGHTS = 500
_SUN_LINE: dict[str, Any] = {"color": "black", "linewidth": 1, "linestyle": "--"}
_POINTS: dict[str, Any] = {"linestyle": "none", "marker": "o", "markersize": 3.5, "markeredgewidth": 0.8}


def draw_nights(db: Connection, nights: SiteNights) -> Figure:
    """Draw each night as a column from noon to noon, with what was detected, quiet and unusable in it."""
    figure, numbers, station = new_figure(4.2), nights.numbers, nights.station
    axes, colours = figure.subplots(), {DETECTED: ORANGE, QUIET: PALE_BLUE, UNUSABLE: DARK_GREY}
    extent = (numbers[0] - 0.5, numbers[-1] + 0.5, 0, 24)  # matplotlib also counts its dates in days from 1970
    row_s, interpolation = (60, "nearest") if len(numbers) < MANY_NIGHTS else (300, "hanning")
    axes.imshow(
        _raster(db, nights, colours, row_s), origin="lower", extent=extent, aspect="auto", interpolation=interpolation
    )
    suns = [dark_span(number, station.latitude, station.longitude) or (np.nan, np.nan) for number in numbers]
    hours = (np.array(suns) - nights.span[0]) % DAY_S / 3600
    axes.plot([extent[0], *numbers, extent[1]], hours[[0, *range(len(hours)), -1]], **_SUN_LINE)
    locator = (
        dates.AutoDateLocator(minticks=min(len(numbers), 4), maxticks=9) if len(numbers) > 6 else dates.DayLocator()
    )
    axes.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    axes.set(xlim=extent[:2], xlabel="Date of the evening")
    hours_from_noon(axes, station.longitude is not None, vertical=True)
    _finish(axes, nights, colours, has_sun=bool(np.isfinite(hours).any()))
    return figure


def _raster(db: Connection, nights: SiteNights, colours: dict[str, str], row_s: int) -> Any:
    """Return a picture with a column for each night. A run that is shorter than a row still gets one."""
    low, high = nights.span
    pixels = np.full((len(nights.numbers) * DAY_S // row_s, 3), 255, np.uint8)
    rgb = {outcome: np.round(255 * np.array(to_rgb(colour))) for outcome, colour in colours.items()}
    for run in sorted(runs(db, nights.stream, nights.station.code, low, high), key=lambda run: run.outcome == DETECTED):
        first, last = (round((edge - low) / row_s) for edge in run[:2])
        pixels[first : max(last, first + 1)] = rgb[run.outcome]
    return pixels.reshape(len(nights.numbers), -1, 3).swapaxes(0, 1)


def draw_night(db: Connection, night: SiteNights) -> Figure:
    """Draw h'F and the critical frequencies through one night, with the spread and the unusable time shaded."""
    evening, (low, high), station = night_date(night.numbers[0]), night.span, night.station
    selection = select(stream=night.stream, site=station.code, since=evening, until=evening, whole_nights=True)
    if not (soundings := list(sounding_table(db, selection).typed_records())):
        raise SelectionError(f"{night.place} has no soundings in the {night.dates}")
    figure, colours = new_figure(4.8), {DETECTED: PALE_ORANGE, UNUSABLE: GREY}
    panels, sun = figure.subplots(2, sharex=True), dark_span(night.numbers[0], station.latitude, station.longitude)
    shaded = [run for run in runs(db, night.stream, station.code, low, high) if run.outcome in colours]
    for axes in panels:
        for run in shaded:
            axes.axvspan((run.start - low) / 3600, (run.end - low) / 3600, color=colours[run.outcome], linewidth=0)
        for time in sun or ():
            axes.axvline((time - low) / 3600, **_SUN_LINE)
    _points(panels[0], soundings, "hF_km", low, color=BLUE)
    _points(panels[1], soundings, "fxI_mhz", low, color="#555555", markerfacecolor="none", label="fxI")
    _points(panels[1], soundings, "foF2_mhz", low, color=BLUE, label="foF2")
    panels[0].set(ylabel="h'F (km)", xlim=(0, 24))
    panels[1].set(ylabel="Frequency (MHz)")
    panels[1].set_ylim(bottom=0)
    legend_above(panels[1], reverse=True, borderaxespad=0)
    hours_from_noon(panels[1], station.longitude is not None)
    figure.align_ylabels()
    _finish(panels[0], night, colours, has_sun=bool(sun))
    return figure


def _points(axes: Any, soundings: Sequence[Record], name: str, noon: float, **style: Any) -> None:
    hours = [(datetime.timestamp(each["time"]) - noon) / 3600 for each in soundings]
    axes.plot(hours, np.array([each[name] for each in soundings], float), **_POINTS, **style)


def _finish(axes: Any, nights: SiteNights, colours: dict[str, str], has_sun: bool) -> None:
    """Add the title and the legend."""
    axes.figure.suptitle(f"{nights.place}, {nights.dates}", parse_math=False)
    names = {DETECTED: nights.stream}
    handles: list[Any] = [Patch(color=colour, label=names.get(name, name)) for name, colour in colours.items()]
    if QUIET in colours:
        handles.append(Patch(facecolor="white", edgecolor=DARK_GREY, label="no data"))
    legend_above(axes, handles + [Line2D([], [], label="sunset and sunrise", **_SUN_LINE)] * has_sun)
