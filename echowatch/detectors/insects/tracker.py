"""Measuring an instance in one window, and joining the parts from different windows into an event."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import FIXED_POINT, Coverage, Details, Detection, TrackedEvent
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import LAYER, MAX_GAP_S, STEP_S, Instance, link_cost
from echowatch.detectors.masks import StoredMask

MEANS = ("height_m", "depth_m", "hours_variance", "covariance")
PEAKS = ("peak_count", "peak_density_km3")
SHARES = {"share_of_column": "column", "occupancy": "cells"}


def measure(instance: Instance, heatmap: Heatmap, origin: float, usable: NDArray[np.bool_]) -> Detection | None:
    """Measure the part of an instance that lies in the window's own scans, if any. `origin` is the time of step 0."""
    steps, bottoms, tops, _ = np.array(instance.bands).T
    step, heights = (heatmap.middle - origin) / STEP_S, heatmap.instrument.heights
    bottom, top = (np.interp(step, steps + 0.5, edge) for edge in (bottoms, tops))
    mask = (heights >= bottom[:, None]) & (heights <= top[:, None])
    scans = np.flatnonzero(usable & (step >= steps[0]) & (step < steps[-1] + 1) & mask.any(axis=1))
    if not len(scans):
        return None
    mask, edges = mask[scans], heatmap.instrument.edges
    low, high = edges[mask.argmax(axis=1)], edges[len(heights) - mask[:, ::-1].argmax(axis=1)]
    hours = (heatmap.middle[scans] - heatmap.start[scans[0]]) / 3600
    centres = (low + high) / 2
    details = {
        "scans": len(scans),
        "first_band_m": [low[0], high[0]],
        "last_band_m": [low[-1], high[-1]],
        "depth_m": (high - low).mean(),
        "height_m": centres.mean(),
        "hours": hours.mean(),
        "hours_variance": hours.var(),
        "covariance": ((hours - hours.mean()) * centres).mean(),
        **_strength(heatmap, heatmap.values[scans], mask),
        **_sun(heatmap, heatmap.start[scans[0]]),
    }
    start, end = heatmap.start[scans], heatmap.end[scans]
    stored = StoredMask(start, end, heights, mask).encode()
    return Detection(
        instance.kind,
        float(start[0]),
        float(end[-1]),
        round(instance.score, 4),
        float(round(low.min())),
        float(round(high.max())),
        details,
        stored,
    )


def _strength(heatmap: Heatmap, values: NDArray[Any], mask: NDArray[np.bool_]) -> Details:
    """Measure how many insects the mask holds. Presence saturates, so it gives no density or share."""
    instrument, inside = heatmap.instrument, np.where(mask, np.nan_to_num(values), 0)
    strength = {"inside": float(inside.sum(dtype=float))}
    if instrument.presence:
        return strength | {"cells": int(np.count_nonzero(mask & np.isfinite(values)))}
    strength |= {"column": float(np.nansum(values, dtype=float)), "peak_count": round(float(inside.max()))}
    if instrument.area_km2:
        volumes_km3 = instrument.area_km2 * np.diff(instrument.edges) / 1000
        strength["peak_density_km3"] = round(float((inside / volumes_km3).max()))
    return strength


def _sun(heatmap: Heatmap, time: float) -> Details:
    """Return the minutes from sunrise or sunset, whichever is nearer."""
    latitude, longitude = heatmap.instrument.latitude, heatmap.instrument.longitude
    if latitude is None or longitude is None:
        return {}
    minutes, event = min(
        ((minutes_from(e, time, latitude, longitude)[0], e) for e in SUN_EVENTS), key=lambda pair: abs(pair[0])
    )
    return {f"minutes_from_{event}": round(minutes)} if np.isfinite(minutes) else {}


def _totals(part: Detection) -> Details:
    """Return what merging needs of a part. The sums of measured values are in fixed point."""
    details = part.details
    if "sums" in details:
        return details
    scans, height = details["scans"], int(details["height_m"] * FIXED_POINT)
    time = int(part.start / 3600 * FIXED_POINT) + int(details["hours"] * FIXED_POINT)
    sums = {name: int(details[name] * scans * FIXED_POINT) for name in MEANS}
    sums |= {name: int(details.get(name, 0) * FIXED_POINT) for name in ("inside", *SHARES.values())}
    sums |= {f"without_{whole}": int(not details.get(whole)) for whole in SHARES.values()}
    sums |= {"scans": scans, "score": int(part.score * scans * FIXED_POINT), "band": scans * height}
    sums |= {"time": scans * time, "time_squared": scans * time**2, "time_by_band": scans * time * height}
    return {"first": details, "sums": sums, "peaks": {name: details.get(name, 0) for name in PEAKS}}


def _summary(merged: Detection) -> Detection:
    first, sums = merged.details["first"], merged.details["sums"]
    scans = sums["scans"]
    height, depth, variance, covariance = (sums[name] / FIXED_POINT / scans for name in MEANS)
    # To what varies within the parts, add what varies between them.
    variance += (scans * sums["time_squared"] - sums["time"] ** 2) / (scans * FIXED_POINT) ** 2
    covariance += (scans * sums["time_by_band"] - sums["time"] * sums["band"]) / (scans * FIXED_POINT) ** 2
    details = {name: value for name, value in first.items() if name.startswith("minutes_from")}
    details |= {"mean_height_m": round(height), "depth_m": round(depth)}
    if merged.kind == LAYER and variance:
        details["drift_m_h"] = round(covariance / variance)
    details |= {name: round(merged.details["peaks"][name]) for name in PEAKS if name in first}
    for name, whole in SHARES.items():
        if not sums[f"without_{whole}"]:
            details[name] = round(sums["inside"] / sums[whole], 3)
    return replace(merged, details=details)


class InstanceTracker:
    """Joins each part to at most one later part, the nearest, so that layers side by side stay apart."""

    gap_s = float(MAX_GAP_S)
    competes = True

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        successor: dict[int, int] = {}
        continued: set[int] = set()
        for *_, earlier, later in sorted(self._candidates(detections)):
            if earlier not in successor and later not in continued:
                successor[earlier] = later
                continued.add(later)
        events = []
        for chain in ([index] for index in range(len(detections)) if index not in continued):
            while chain[-1] in successor:
                chain.append(successor[chain[-1]])
            summary = _summary(self.merge([detections[index] for index in chain]))
            events.append(TrackedEvent(summary, chain, newest - summary.end <= self.gap_s))
        return events

    def merge(self, parts: Sequence[Detection]) -> Detection:
        totals = [_totals(part) for part in parts]
        sums = {name: sum(each["sums"][name] for each in totals) for name in totals[0]["sums"]}
        peaks = {name: max(each["peaks"][name] for each in totals) for name in PEAKS}
        details = {"first": totals[0]["first"], "sums": sums, "peaks": peaks}
        bottom, top = min(part.bottom_m or 0 for part in parts), max(part.top_m or 0 for part in parts)
        score = round(sums["score"] / FIXED_POINT / sums["scans"], 4)
        return Detection(parts[0].kind, parts[0].start, parts[-1].end, score, bottom, top, details)

    def _candidates(self, detections: Sequence[Detection]) -> Iterator[tuple[float, int, int]]:
        for index, earlier in enumerate(detections):
            for other in range(index + 1, len(detections)):
                later = detections[other]
                if (gap_s := later.start - earlier.end) > self.gap_s:
                    break
                # Scans that come unevenly can overlap by a little.
                if later.kind == earlier.kind and gap_s > -60 and later.end > earlier.end:
                    bands = earlier.details["last_band_m"], later.details["first_band_m"]
                    cost = link_cost(*bands, max(gap_s, 0)) if later.kind == LAYER else gap_s / (2 * self.gap_s)
                    if cost < 1:
                        yield cost, index, other
