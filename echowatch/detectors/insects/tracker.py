"""Joining the parts of an instance from different windows into an event, and summing up their measures."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from echowatch.core.records import FIXED_POINT, Coverage, Details, Detection, TrackedEvent
from echowatch.detectors.insects.instances import LAYER, MAX_GAP_S, link_cost
from echowatch.ingest.insects.scans import WEATHER

MEANS = ("height_m", "depth_m", "hours_variance", "covariance")
PEAKS = ("peak_count", "peak_density_km3")
SHARES = {"share_of_column": "column", "occupancy": "cells"}
# The sums that only some parts have, each with the number of its terms.
OPTIONAL_MEANS = {"reflectivity": "reflectivity_cells"} | {name: f"{name}_scans" for name in WEATHER}
_OPTIONAL_SUMS = (*OPTIONAL_MEANS, *OPTIONAL_MEANS.values())


def _totals(part: Detection) -> Details:
    """Return what merging needs of a part. The sums of measured values are in fixed point."""
    details = part.details
    if "sums" in details:
        return details
    scans, height = details["scans"], int(details["height_m"] * FIXED_POINT)
    time = int(part.start / 3600 * FIXED_POINT) + int(details["hours"] * FIXED_POINT)
    sums = {name: int(details[name] * scans * FIXED_POINT) for name in MEANS}
    sums |= {name: int(details.get(name, 0) * FIXED_POINT) for name in ("inside", *SHARES.values())}
    sums |= {name: int(details[name] * FIXED_POINT) for name in _OPTIONAL_SUMS if name in details}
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
    return replace(merged, details=details | _optional_means(sums))


def _optional_means(sums: Details) -> Details:
    """Return the mean reflectivity, and the temperature and wind at the event's height, where they are known."""
    reflectivity, temperature, east, north = (
        sums[name] / sums[terms] if sums.get(terms) else None for name, terms in OPTIONAL_MEANS.items()
    )
    means = {"mean_dbz": round(10 * math.log10(reflectivity), 1)} if reflectivity else {}
    if temperature is not None:
        means["temperature_c"] = round(temperature, 1)
    if east is not None and north is not None:
        means["wind_speed_m_s"] = round(math.hypot(east, north), 1)
        means["wind_from_deg"] = round(math.degrees(math.atan2(-east, -north))) % 360
    return means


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
        sums = dict(totals[0]["sums"])
        for each in totals[1:]:
            sums |= {name: sums.get(name, 0) + value for name, value in each["sums"].items()}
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
