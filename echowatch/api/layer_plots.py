"""Drawing layers, activity, occurrence by height and heating as figures for a paper."""

import calendar
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from echowatch.api.figures import BLUE, GREY, MOSTLY_UNUSABLE, ORANGE, legend_above, new_figure
from echowatch.api.heating import SiteResponse
from echowatch.api.stored_profiles import measurer_of
from echowatch.catalog.queries.event_list import Record
from echowatch.core.columns import Column
from echowatch.detectors.measuring.activity import MISSING, OK, PARTIAL, SATURATED
from echowatch.detectors.measuring.arrays import Arrays
from echowatch.errors import EchowatchError

MAX_PANELS = 12
# Beyond this many records, the data is drawn as pixels, or a PDF would be too large to open.
MAX_VECTOR_RECORDS = 5000
BAND: dict[str, Any] = {"alpha": 0.25, "linewidth": 0}
STATUS_COLOURS = {MISSING: GREY, "rain": "#a1d99b", SATURATED: "#feedde"}


def layer_figure(records: Iterable[Record]) -> Figure:
    """Draw each layer's base, top and mean height against time, and under them its peak value."""
    figure, panels = _panels(records, 4.2)
    for part, rows in panels:
        peak = _first_given(measurer_of(rows[0]["stream"]).layer_columns, rows)
        heights, *lower = _time_axes(part, rows, peak)
        for number, own in enumerate(_grouped(rows, "event", "layer")):
            style = {"color": f"C{number % 10}", "rasterized": len(rows) > MAX_VECTOR_RECORDS}
            times, bottom, top, mean = _steps(own, "bottom_m", "top_m", "mean_height_m")
            heights.fill_between(times, bottom / 1000, top / 1000, **BAND, **style)
            heights.plot(times, mean / 1000, linewidth=0.9, **style)
            if peak:
                lower[0].plot(*_steps(own, peak.name), linewidth=0.9, **style)
    return figure


def activity_figure(records: Iterable[Record]) -> Figure:
    """Draw the heights of the column's echo against time, and under them its total. Unusable time is shaded."""
    figure, panels = _panels(records, 4.4)
    for part, rows in panels:
        style = {"color": BLUE, "rasterized": len(rows) > MAX_VECTOR_RECORDS}
        total = _first_given(measurer_of(rows[0]["stream"]).total_columns, rows)
        heights, *lower = _time_axes(part, rows, total)
        times, *quantiles = _steps(rows, "q10_m", "q25_m", "q50_m", "q75_m", "q90_m")
        q10, q25, median, q75, q90 = np.array(quantiles) / 1000
        heights.plot(times, median, linewidth=0.8, label="median", **style)
        heights.fill_between(times, q25, q75, alpha=0.45, linewidth=0, label="25 to 75%", **style)
        heights.fill_between(times, q10, q90, alpha=0.18, linewidth=0, label="10 to 90%", **style)
        if total:
            lower[0].plot(*_steps(rows, total.name), linewidth=0.8, **style)
        for axes in (heights, *lower):
            _shade_unusable(axes, rows, times)
            axes.set_ylim(bottom=0 if axes.get_yscale() == "linear" else None)
        legend_above(heights, ncols=7)
    return figure


def _shade_unusable(axes: Any, rows: Sequence[Record], times: Any) -> None:
    status = np.repeat([row["status"] for row in rows], 3)
    for name in sorted({*status.tolist()} - {OK, PARTIAL}):
        style = {"color": STATUS_COLOURS.get(name, "#bbbbbb"), "linewidth": 0, "label": name, "zorder": 0}
        axes.fill_between(times, 0, 1, where=status == name, transform=axes.get_xaxis_transform(), **style)


def occurrence_figure(records: Iterable[Record], time_bin: Column | None) -> Figure:
    """Draw the rate against height, or as a map of height and time. A cell with no usable time is grey."""
    figure, panels = _panels(records, 3.8, "kind", width_in=7.5 if time_bin else 4)
    for part, rows in panels:
        axes = part.subplots()
        axes.set_ylabel(_height_label(rows))
        height_km = np.unique([row["height_m"] for row in rows]) / 1000
        if time_bin:
            _occurrence_map(axes, rows, height_km, time_bin.name)
        else:
            _occurrence_profile(axes, rows, height_km)
    return figure


def _occurrence_profile(axes: Any, rows: Sequence[Record], height_km: Any) -> None:
    rate, low, high = 100 * _values(rows, "rate", "low", "high")
    axes.plot(rate, height_km, color=BLUE, label="rate", clip_on=False)
    axes.fill_betweenx(height_km, low, high, color=BLUE, label="95% interval", **BAND)
    if any(doubtful := [row["mostly_unusable"] for row in rows]):
        style = {"facecolor": "none", "edgecolor": "#999999", "hatch": "////", "linewidth": 0}
        axes.fill_betweenx(
            height_km, 0, 1, doubtful, transform=axes.get_yaxis_transform(), label="mostly unusable", **style
        )
    axes.margins(y=0)
    axes.set(xlabel="Occurrence (%)", xlim=(0, None))
    legend_above(axes)


def _occurrence_map(axes: Any, rows: Sequence[Record], height_km: Any, name: str) -> None:
    labels = list(dict.fromkeys(row[name] for row in rows))
    left = np.array(labels) if isinstance(labels[0], int) else np.arange(len(labels))
    first, last = {"hour": (0, 23), "month": (1, 12)}.get(name * isinstance(labels[0], int), (left[0], left[-1]))
    rate, doubtful = grids = np.full((2, len(height_km), last + 1 - first), np.nan)
    grids[..., left - first] = _values(rows, "rate", "mostly_unusable").reshape(2, len(labels), -1).transpose(0, 2, 1)
    half_km = (height_km[1] - height_km[0]) / 2 if len(height_km) > 1 else 0.01
    x = np.arange(first, last + 2) - 0.5 * (name != "hour")
    y = np.append(height_km - half_km, height_km[-1] + half_km)
    mesh = axes.pcolormesh(x, y, 100 * rate, vmin=0, vmax=np.nanmax(100 * rate, initial=1), rasterized=True)
    axes.figure.colorbar(mesh, ax=axes, label="Occurrence (%)")
    for column, flags in enumerate(((doubtful == 1) & np.isfinite(rate)).T):
        for low, high in y[np.flatnonzero(np.diff(flags, prepend=False, append=False))].reshape(-1, 2):
            axes.bar(x[column], high - low, 1, low, align="edge", **MOSTLY_UNUSABLE)
    axes.set(facecolor=GREY, xlim=x[[0, -1]], ylim=y[[0, -1]])
    _label_time_bins(axes, name, labels, rows[0]["clock"] == "local")


def _label_time_bins(axes: Any, name: str, labels: list[Any], is_local: bool) -> None:
    if name == "hour":
        axes.set(xticks=range(0, 25, 3), xlabel="Local time (h)" if is_local else "UTC (h)")
    elif name == "day_of_season":
        axes.set_xlabel("Days from the summer solstice")
        axes.locator_params("x", integer=True, min_n_ticks=1)
    elif isinstance(labels[0], int):
        axes.set_xticks(range(1, 13), calendar.month_abbr[1:])
    else:
        step = -(-len(labels) * len(labels[0]) // 56)
        axes.set_xticks(range(0, len(labels), step), labels[::step])


def heating_figure(responses: Sequence[SiteResponse]) -> Figure:
    """Draw the superposed epochs, and beside them the ratio of each cycle."""
    figure = new_figure(3.3 * len(responses))
    for part, found in zip(figure.subfigures(len(responses), squeeze=False).flat, responses, strict=True):
        (ratio,), (count,) = (found.arrays["total"][name] for name in ("ratio", "cycles"))
        part.suptitle(f"{found.site}: on/off ratio {ratio:.2f} in {count} cycles", parse_math=False)
        curve, cycles = part.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        _epochs(curve, found.arrays["epoch"], found.heated_s)
        times = (1000 * found.arrays["cycle"]["on"]).astype("datetime64[ms]")
        cycles.plot(times, found.arrays["cycle"]["ratio"], ".", color=BLUE, label="each cycle")
        cycles.axhline(ratio, color=ORANGE, linewidth=1, label="median")
        _date_axis(cycles, times[0], most_ticks=5)
        legend_above(cycles)
    return figure


def _epochs(axes: Any, epochs: Arrays, heated_s: float) -> None:
    axes.axvspan(0, heated_s, color=ORANGE, alpha=0.15, linewidth=0, label="heater on")
    axes.axhline(1, color="#999999", linewidth=0.8)
    order = np.argsort(epochs["time_s"])
    time_s, median, low, high = (epochs[name][order] for name in ("time_s", "median", "q25", "q75"))
    axes.plot(time_s, median, ".-", color=BLUE, label="median")
    axes.fill_between(time_s, low, high, color=BLUE, label="quartiles", **BAND)
    axes.set(
        xlabel="Time from switch-on (s)",
        ylabel="Echo / echo at rest",
        ylim=(low.min(initial=0), 1.2 * high.max(initial=1)),
    )
    legend_above(axes)


def _panels(
    records: Iterable[Record], height_in: float, *keys: str, width_in: float = 7.5
) -> tuple[Figure, list[tuple[Any, list[Record]]]]:
    """Return a figure, and a titled part of it with its rows for each site."""
    groups = _grouped(records, "stream", "site", *keys)
    if not groups:
        raise EchowatchError("there is nothing to draw: the filters select no such data")
    if len(groups) > MAX_PANELS:
        raise EchowatchError(f"a plot can show {MAX_PANELS} sites, but the filters select {len(groups)}")
    figure = new_figure(height_in * len(groups), width_in)
    panels = list(zip(figure.subfigures(len(groups), squeeze=False).flat, groups, strict=True))
    for part, (first, *_) in panels:
        name = first["kind"] if "kind" in keys and first["kind"] else first["stream"]
        part.suptitle(f"{name} at {first['site']}", parse_math=False)
    return figure, panels


def _grouped(records: Iterable[Record], *names: str) -> list[list[Record]]:
    groups: dict[tuple[Any, ...], list[Record]] = {}
    for record in records:
        groups.setdefault(tuple(record[name] for name in names), []).append(record)
    return list(groups.values())


def _first_given(columns: Sequence[Column], rows: Sequence[Record]) -> Column | None:
    return next((each for each in columns if any(row[each.name] is not None for row in rows)), None)


def _values(rows: Sequence[Record], *names: str) -> Any:
    return np.array([[row[name] for row in rows] for name in names], float)


def _steps(rows: Sequence[Record], *names: str) -> list[Any]:
    """Return times and values that draw each record as a level step. The line breaks where records are lacking."""
    start, end = (np.array([row[edge][:-1] for row in rows], "datetime64[ms]") for edge in ("start", "end"))
    values = np.repeat(_values(rows, *names), 3, axis=1)
    values[:, 2::3][:, :-1][:, start[1:] - end[:-1] > (end - start)[1:] / 2] = np.nan
    return [np.stack([start, end, end], axis=1).ravel(), *values]


def _time_axes(part: Any, rows: Sequence[Record], quantity: Column | None) -> list[Any]:
    """Return axes for heights against time, and below them axes for the quantity if there is one."""
    ratios = (2, 1) if quantity else (1,)
    axes = list(part.subplots(len(ratios), sharex=True, squeeze=False, height_ratios=ratios).flat)
    axes[0].set_ylabel(_height_label(rows))
    if quantity:
        axes[1].set_ylabel(_axis_label(quantity))
        axes[1].set_yscale("log" if quantity.units == "m-3" else "linear")
    for each in axes:
        each.margins(x=0)
    _date_axis(axes[-1], min(row["start"] for row in rows))
    return axes


def _height_label(rows: Sequence[Record]) -> str:
    return f"{measurer_of(rows[0]['stream']).height_name} (km)"


def _axis_label(column: Column) -> str:
    """Make a label such as "Peak density (m⁻³)" from a column's name, which ends in its unit."""
    if column.units == "1":
        return column.name.replace("_", " ").capitalize()
    name = column.name.rsplit("_", len(column.units.split()))[0].replace("_", " ").capitalize().replace("snr", "SNR")
    return f"{name} ({column.units.translate(str.maketrans('-236', '⁻²³⁶'))})"


def _date_axis(axes: Any, first: object, most_ticks: int = 9) -> None:
    locator = AutoDateLocator(UTC, minticks=2, maxticks=most_ticks)
    axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, UTC, show_offset=False))
    axes.set_xlabel(f"Time (UTC) from {str(first)[:10]}")
