"""The live page's chart of a night: each sounding's verdict and h'F. Positions are percentages of its size."""

from collections.abc import Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from echowatch.catalog.extents import Span
from echowatch.catalog.queries.event_list import Record
from echowatch.web.time_axis import WIDTH, Tick, TimeAxis

BOTTOM_KM, LOWEST_TOP_KM, STEP_KM = 100, 400, 100


class Mark(NamedTuple):
    """One sounding."""

    sounding: Record
    x: float
    width: float
    y: float | None
    """The place of its h'F, if that was scaled."""


class NightChart(NamedTuple):
    """All that the chart draws."""

    marks: list[Mark]
    ticks: list[Tick]
    levels: dict[int, float]
    """The place of each labelled height, in km."""
    dark: tuple[float, float] | None
    """The place and width of the time from sunset to sunrise."""


def night_chart(soundings: Sequence[Record], span: Span, dark: Span | None) -> NightChart:
    """Place the soundings of a span of time."""
    axis, highest_km = TimeAxis(*span), max((each["hF_km"] or 0 for each in soundings), default=0)
    top_km = max(LOWEST_TOP_KM, STEP_KM * ceil(highest_km / STEP_KM)) + STEP_KM // 2

    def across(start: float, end: float) -> tuple[float, float]:
        return 100 * axis.x(start) / WIDTH, 100 * (axis.x(end) - axis.x(start)) / WIDTH

    def up(km: float) -> float:
        return round(100 * (top_km - max(km, BOTTOM_KM)) / (top_km - BOTTOM_KM), 1)

    def mark(sounding: Record) -> Mark:
        start, km = datetime.fromisoformat(sounding["time"]).timestamp(), sounding["hF_km"]
        return Mark(sounding, *across(start, start + sounding["duration_s"]), up(km) if km else None)

    levels = {km: up(km) for km in range(BOTTOM_KM + STEP_KM, top_km, STEP_KM)}
    return NightChart(list(map(mark, soundings)), axis.ticks(), levels, across(*dark) if dark else None)
