"""Following each layer of an event through time, and measuring it in every record."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.core.columns import Column
from echowatch.detectors.masks import Mask, Masked, regrid_masks
from echowatch.detectors.measuring.arrays import RECORD_TIMES, Arrays, stacked
from echowatch.detectors.measuring.profiles import Measurer, Profiles

TRACK_COLUMNS = (
    Column("layer", "integer", "The layer's number within its event, from 1."),
    *RECORD_TIMES,
    Column("bottom_m", "integer", "The base of the layer.", "m"),
    Column("top_m", "integer", "The top of the layer.", "m"),
    Column("mean_height_m", "integer", "The mean height, weighted by the echo.", "m"),
    Column("peak_height_m", "integer", "The height of the strongest cell.", "m"),
)
# Of two layers that could continue in a band, this favours the one that was seen more recently.
UNSEEN_COST_M_S = 2
# When a layer splits, a part that is ten times stronger may be this much further away, and still keep the number.
TENFOLD_M = 700


def track_layers(measurer: Measurer, parts: Sequence[Masked], windows: Iterable[Profiles], gap_s: float) -> Arrays:
    """Return a row for each layer of one event in each record, in order of time and then height.

    A layer is an unbroken band of the event's mask. It keeps its number through gaps of up to `gap_s`.
    """
    masked = ((profiles, measured_mask(parts, profiles)) for profiles in windows)
    found = stacked([_measure_bands(profiles, mask) for profiles, mask in masked if mask.any()])
    return found and found | {"layer": _number_layers(found, gap_s, measurer.drift_m_s)}


def measured_mask(parts: Sequence[Masked], profiles: Profiles) -> Mask:
    """Return the cells of the parts that have usable data."""
    first, last = profiles.start[0], profiles.end.max()
    near = [part for part in parts if part.end >= first and part.start <= last]
    return regrid_masks(near, profiles.start, profiles.end, profiles.height_m) & profiles.measured


def _measure_bands(profiles: Profiles, mask: Mask) -> Arrays:
    bands = _bridged(mask, _dividing(profiles, mask))
    record, edge = np.nonzero(np.diff(bands, axis=1, prepend=False, append=False))
    record, low, high = record[::2], edge[::2], edge[1::2]
    gates = np.arange(mask.shape[1])
    inside = mask[record] & (gates >= low[:, None]) & (gates < high[:, None])
    amount = np.where(inside, profiles.amount[record], 0).astype(float)
    has_echo = amount.sum(axis=1) > 0
    mean_m = np.average(
        np.broadcast_to(profiles.height_m, amount.shape),
        1,
        np.where(has_echo[:, None], amount, inside) * np.diff(profiles.edges_m),
    )
    # Of several equal cells, the peak is the one nearest the mean.
    distance = np.where(
        amount == amount.max(axis=1, keepdims=True), np.abs(profiles.height_m - mean_m[:, None]), np.inf
    )
    return {
        "start": profiles.start[record],
        "end": profiles.end[record],
        "bottom_m": profiles.edges_m[low],
        "top_m": profiles.edges_m[high],
        "mean_height_m": mean_m,
        "log_echo": np.log10(np.where(has_echo, amount.sum(axis=1), 1)),
        "peak_height_m": np.where(has_echo & bool(profiles.peaks), profiles.height_m[distance.argmin(axis=1)], np.nan),
        **{name: np.fmax.reduce(np.where(inside, cells[record], np.nan), 1) for name, cells in profiles.peaks.items()},
        **{name: cells[record, profiles.gates_at(mean_m)] for name, cells in profiles.ambient.items()},
    }


def _dividing(profiles: Profiles, mask: Mask) -> Mask:
    """Return the cells that can divide two layers. A hole that lasts one record is noise."""
    around = np.pad(mask, ((1, 1), (0, 0)))
    return profiles.measured & ~(mask | profiles.failed | (around[:-2] & around[2:]))


def _bridged(mask: Mask, dividing: Mask) -> Mask:
    """Fill the holes that have the mask below and above them, and no dividing cell."""

    def continued(mask: Mask, dividing: Mask) -> Mask:
        latest = np.maximum.accumulate((mask | dividing) * np.arange(mask.shape[1]), axis=1)
        return np.take_along_axis(mask, latest, axis=1)

    return continued(mask, dividing) & continued(mask[:, ::-1], dividing[:, ::-1])[:, ::-1]


class _Band(NamedTuple):
    start: float
    end: float
    bottom_m: float
    top_m: float
    mean_height_m: float
    log_echo: float


def _number_layers(found: Arrays, gap_s: float, drift_m_s: float) -> NDArray[np.intp]:
    """Give each band to the nearest layer that can reach it. When two layers meet, one goes on and the other ends."""
    bands = list(map(_Band, *(found[name].tolist() for name in _Band._fields)))
    firsts = np.flatnonzero(np.diff(found["start"], prepend=-np.inf)).tolist()
    numbers, count = np.zeros(len(bands), np.intp), 0
    latest: dict[int, _Band] = {}
    for rows in (range(*pair) for pair in pairwise([*firsts, len(bands)])):
        latest = {number: band for number, band in latest.items() if bands[rows[0]].start - band.end <= gap_s}
        links = [(_link_cost(last, bands[row], drift_m_s), n, row) for n, last in latest.items() for row in rows]
        for cost, number, row in sorted(links):
            if cost < np.inf and not numbers[row] and latest[number].start < bands[row].start:
                numbers[row], latest[number] = number, bands[row]
        for row in (row for row in rows if not numbers[row]):
            count += 1
            numbers[row], latest[count] = count, bands[row]
    return numbers


def _link_cost(last: _Band, band: _Band, drift_m_s: float) -> float:
    """Return the cost, in metres, of taking the band as the layer's next. It is infinite if the layer is too far."""
    elapsed_s = band.start - last.start
    if max(last.bottom_m - band.top_m, band.bottom_m - last.top_m) > drift_m_s * elapsed_s:
        return np.inf
    return abs(band.mean_height_m - last.mean_height_m) + UNSEEN_COST_M_S * elapsed_s - TENFOLD_M * band.log_echo
