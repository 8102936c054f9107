"""How PMSE responds to a heater that is switched on and off.

Three things would bias a plain mean over the mask. The mask shrinks while the echo is weak, so every record of a cycle
is measured over the same gates. A record that holds a switch mixes both states, so it is left out. The ionosphere's
own density does not follow the heater, so it is subtracted.
"""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np

from echowatch.detectors.masks import Mask
from echowatch.detectors.measuring.arrays import Arrays, stacked
from echowatch.detectors.measuring.profiles import Profiles
from echowatch.ingest.heater import HeaterCycle
from echowatch.ingest.reading import Floats

# A record may reach this share of its length across a switch, since its times are rounded.
MAX_OVERLAP = 0.01
BEFORE, ON, AFTER = PHASES = ("before", "on", "after")


class EchoRecords(NamedTuple):
    """Usable records on one set of heights, with their PMSE mask."""

    start: Floats
    end: Floats
    height_m: Floats
    density: Floats
    mask: Mask

    def within(self, first: float, last: float) -> "EchoRecords":
        """Return the records that lie wholly between two times."""
        slack_s = MAX_OVERLAP * (self.end - self.start)
        return self.taking((self.start >= first - slack_s) & (self.end <= last + slack_s))

    def taking(self, rows: Mask) -> "EchoRecords":
        """Return the flagged records."""
        return EchoRecords(self.start[rows], self.end[rows], self.height_m, self.density[rows], self.mask[rows])


def echo_records(windows: Sequence[tuple[Profiles, Mask]], height_m: Floats) -> EchoRecords:
    """Join the usable records of consecutive windows on these heights, by nearest gate."""
    parts = []
    for profiles, mask in windows:
        cells = np.ix_(profiles.usable, profiles.gates_at(height_m))
        is_reached = (height_m >= profiles.edges_m[0]) & (height_m <= profiles.edges_m[-1])
        density = np.where(is_reached, profiles.amount[cells], np.nan)
        parts.append(
            (profiles.start[profiles.usable], profiles.end[profiles.usable], density, mask[cells] & is_reached)
        )
    start, end, density, mask = map(np.concatenate, zip(*parts, strict=True))
    return EchoRecords(start, end, height_m, density, mask)


class CycleResponse(NamedTuple):
    """What the echo did in one cycle."""

    summary: dict[str, float]
    records: Arrays
    """The start, end, phase and relative strength of each record. Times are from the switch that it belongs to."""


def has_echo(records: EchoRecords, cycle: HeaterCycle) -> bool:
    """Return whether there is PMSE both before and after the heating. Otherwise its onset or end would be measured."""
    spans = (cycle.on - cycle.rest_s, cycle.on), (cycle.off, cycle.off + cycle.rest_s)
    return all(records.mask[(records.end > first) & (records.start < last)].any() for first, last in spans)


def measure_cycle(records: EchoRecords, cycle: HeaterCycle) -> CycleResponse | None:
    """Compare the echo while the heater is on with its level at rest. Return None if whole records are lacking.

    The level at rest is the mean of the second halves of the pauses on either side. That leaves out the overshoot
    which follows switch-off, and cancels most of a steady change in the echo.
    """
    on, off, rest_s = cycle
    heated, after = records.within(on, off), records.within(off, off + rest_s)
    before = _second_half(records.within(on - rest_s, on), on - rest_s / 2)
    recovered = _second_half(after, off + rest_s / 2)
    if not all(len(each.start) for each in (before, heated, recovered)):
        return None
    gates = before.mask.any(axis=0) | heated.mask.any(axis=0) | after.mask.any(axis=0)
    gates &= np.all([np.isfinite(each.density).any(axis=0) for each in (before, heated, recovered)], axis=0)
    if not gates.any():
        return None
    phases = (before, before, on), (heated, heated, on), (after, recovered, off)
    echoes = [own.density[:, gates] - _background(steady, gates) for own, steady, _ in phases]
    level_before, level_on, level_after = (
        np.nanmean(echo, axis=0).mean() for echo in (*echoes[:2], echoes[2][-len(recovered.start) :])
    )
    if (level_off := (level_before + level_after) / 2) <= 0:
        return None
    bottom_m, top_m = records.height_m[gates][[0, -1]]
    summary = {"on": on, "off": off, "ratio": level_on / level_off, "echo_on": level_on}
    summary |= {"echo_off": level_off, "records_on": len(heated.start), "bottom_m": bottom_m, "top_m": top_m}
    parts = [
        _relative(own, phase, switch, echo / level_off)
        for phase, ((own, _, switch), echo) in enumerate(zip(phases, echoes, strict=True))
    ]
    return CycleResponse(summary, stacked(parts))


def _second_half(records: EchoRecords, halfway: float) -> EchoRecords:
    return records.taking(records.end > halfway + MAX_OVERLAP * (records.end - records.start))


def _background(records: EchoRecords, gates: Mask) -> Floats | float:
    """Return the density that these gates would have without an echo, from the gates below and above them.

    A fit cannot be negative, so noise raises the mean of a weak signal. The mean here holds the same excess.
    """
    outside = ~gates & np.isfinite(records.density).any(axis=0)
    if not outside.any():
        return 0.0
    usual = np.nanmean(records.density[:, outside], axis=0)
    return np.exp(np.interp(records.height_m[gates], records.height_m[outside], np.log(usual)))


def _relative(records: EchoRecords, phase: int, switch: float, echo: Floats) -> Arrays:
    """A record that lacks one of the gates is left out, since that gate may hold most of the echo."""
    whole = np.isfinite(echo).all(axis=1)
    times = {"start": records.start[whole] - switch, "end": records.end[whole] - switch}
    return times | {"phase": np.full(whole.sum(), phase), "relative": echo[whole].mean(axis=1)}


def superposed_epochs(cycles: Sequence[CycleResponse], heated_s: float) -> Arrays:
    """Return the median and quartiles of the relative echo against time, in steps of one record.

    The steps are counted from each switch, so that none holds both states. Time is from switch-on, and
    switch-off is put at `heated_s`.
    """
    records = stacked([cycle.records for cycle in cycles])
    if not len(middle := (records["start"] + records["end"]) / 2):
        return {}
    step_s = max(float(np.median(records["end"] - records["start"])), 0.01)
    keys = np.stack([records["phase"], middle // step_s], axis=1)
    steps, which, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    groups = np.split(records["relative"][np.argsort(which, kind="stable")], np.cumsum(counts)[:-1])
    low, median, high = np.transpose([np.quantile(group, (0.25, 0.5, 0.75)) for group in groups])
    phase = np.array(PHASES)[steps[:, 0].astype(int)]
    time_s = np.bincount(which, middle) / counts + (phase == AFTER) * heated_s
    return {"time_s": time_s, "phase": phase, "median": median, "q25": low, "q75": high, "records": counts}


def median_with_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """Return the median and its 95% interval from order statistics. The interval is NaN for fewer than six values."""
    ordered, rank = sorted(values), int((len(values) + 1) / 2 - 0.98 * sqrt(len(values)))
    low, high = (ordered[rank - 1], ordered[-rank]) if rank > 0 else (np.nan, np.nan)
    return float(np.median(ordered)), low, high
