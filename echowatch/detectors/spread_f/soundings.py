"""Choosing the soundings of a window, where several files describe the same one."""

from dataclasses import replace
from typing import NamedTuple

from echowatch.core.records import Details, Window
from echowatch.ingest.ionograms.sounding import ScaledValues, Sounding, decode


class TimedSounding(NamedTuple):
    """A sounding with its time and the scaled values nearest to it."""

    time: float
    sounding: Sounding
    scaled: Details


def choose_soundings(window: Window) -> list[TimedSounding]:
    """Return one sounding for each time in the window.

    Within a minute, raw files replace pictures. At one instant the larger file wins, and then the larger payload.
    A minute's only raw sounding takes over any picture that was kept of it.
    """
    records = [(o.start, decode(o.payload)) for o in sorted(window.observations, key=lambda o: o.payload)]
    soundings = [(time, record) for time, record in records if isinstance(record, Sounding)]
    scalings = [(time, record.values) for time, record in records if isinstance(record, ScaledValues)]
    raw = [(time, sounding) for time, sounding in soundings if sounding.form == "raw"]
    winners = dict(sorted(raw or soundings, key=lambda pair: pair[1].file_size))
    if raw and len(winners) == 1 and (pictures := [each.picture for _, each in soundings if each.picture]):
        winners = {time: replace(sounding, picture=pictures[-1]) for time, sounding in winners.items()}
    return [TimedSounding(time, winners[time], _nearest_scaling(time, scalings)) for time in sorted(winners)]


def _nearest_scaling(time: float, scalings: list[tuple[float, dict[str, float]]]) -> Details:
    return min(scalings, key=lambda pair: (abs(pair[0] - time), pair[0], -len(pair[1])))[1] if scalings else {}
