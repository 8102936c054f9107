"""Measuring the part of an instance that lies in one window."""

from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Details, Detection
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import STEP_S, Indices, Instance
from echowatch.detectors.masks import Mask, StoredMask
from echowatch.ingest.insects.scans import WEATHER
from echowatch.ingest.reading import Floats


class DetectionBuilder:
    """Measures instances on a window's own usable scans. `origin` is the time of step 0."""

    def __init__(self, heatmap: Heatmap, origin: float, usable: NDArray[np.bool_]) -> None:
        self._heatmap, self._usable, self._step = heatmap, usable, (heatmap.middle - origin) / STEP_S
        self._values = np.fmax(heatmap.values, 0)
        self._columns = self._values.sum(axis=1).astype(float)

    def build(self, instance: Instance) -> Detection | None:
        """Return the instance as a detection, or None if it has no cell here."""
        scans, low, high = self._cells(instance)
        if not len(scans):
            return None
        heatmap, instrument = self._heatmap, self._heatmap.instrument
        rows = slice(int(low.min()), int(high.max()))
        mask, indices = np.zeros((len(scans), len(instrument.heights)), bool), np.arange(rows.start, rows.stop)
        mask[:, rows] = (indices >= low[:, None]) & (indices < high[:, None])
        start, end = heatmap.start[scans], heatmap.end[scans]
        details = {
            **_shape((heatmap.middle[scans] - start[0]) / 3600, instrument.edges[low], instrument.edges[high]),
            **self._strength(scans, rows, mask[:, rows]),
            **({} if heatmap.weather is None else _weather(heatmap.weather[scans, :, (low + high) // 2])),
            **self._sun(scans[0]),
        }
        bottom, top = (float(round(instrument.edges[row])) for row in (rows.start, rows.stop))
        stored = StoredMask(start, end, instrument.heights, mask).encode()
        return Detection(
            instance.kind, float(start[0]), float(end[-1]), round(instance.score, 4), bottom, top, details, stored
        )

    def _cells(self, instance: Instance) -> tuple[Indices, Indices, Indices]:
        """Return the scans that an instance covers, and in each its first row and the one after its last."""
        _, steps, bottoms, tops, _ = instance
        scans = np.flatnonzero(self._usable & (self._step >= steps[0]) & (self._step < steps[-1] + 1))
        at, heights = self._step[scans] - 0.5, self._heatmap.instrument.heights
        low = heights.searchsorted(np.interp(at, steps, bottoms))
        high = heights.searchsorted(np.interp(at, steps, tops), "right")
        return scans[has_rows := high > low], low[has_rows], high[has_rows]

    @cached_property
    def _minutes_from_the_sun(self) -> dict[str, Floats]:
        latitude, longitude = self._heatmap.instrument.latitude, self._heatmap.instrument.longitude
        if latitude is None or longitude is None:
            return {}
        return {event: minutes_from(event, self._heatmap.start, latitude, longitude) for event in SUN_EVENTS}

    def _sun(self, scan: int) -> Details:
        """Return the minutes from sunrise or sunset, whichever is nearer."""
        by_event = ((float(minutes[scan]), event) for event, minutes in self._minutes_from_the_sun.items())
        minutes, event = min(by_event, key=lambda pair: abs(pair[0]), default=(inf, ""))
        return {f"minutes_from_{event}": round(minutes)} if abs(minutes) < inf else {}

    def _strength(self, scans: Indices, rows: slice, mask: Mask) -> Details:
        """Measure how many insects the mask holds. Presence saturates, so it gives no density or share."""
        instrument, inside = self._heatmap.instrument, self._values[scans, rows] * mask
        total, column = float(inside.sum(dtype=float)), float(self._columns[scans].sum())
        if instrument.is_cloud_radar:
            cells = int(np.count_nonzero(mask & np.isfinite(self._heatmap.values[scans, rows])))
            if instrument.presence:
                return {"inside": total, "cells": cells}
            return {"inside": total, "column": column, "reflectivity": total, "reflectivity_cells": cells}
        peaks = inside.max(axis=0)
        strength = {"inside": total, "column": column, "peak_count": round(float(peaks.max()))}
        if instrument.volumes_km3 is not None:
            strength["peak_density_km3"] = round(float((peaks / instrument.volumes_km3[rows]).max()))
        return strength


def _shape(hours: Floats, bottoms: Floats, tops: Floats) -> Details:
    """Describe a band of heights, with the moments from which its drift is found."""
    scans, centres = len(hours), (bottoms + tops) / 2
    offsets = hours - (mean := hours.sum() / scans)
    return {
        "scans": scans,
        "first_band_m": [float(bottoms[0]), float(tops[0])],
        "last_band_m": [float(bottoms[-1]), float(tops[-1])],
        "depth_m": float((tops - bottoms).sum()) / scans,
        "height_m": float(centres.sum()) / scans,
        "hours": float(mean),
        "hours_variance": float((offsets * offsets).sum()) / scans,
        "covariance": float((offsets * centres).sum()) / scans,
    }


def _weather(at_centre: Floats) -> Details:
    """Return the sum of each quantity over the scans in which it is known, and the number of those scans."""
    sums = zip(WEATHER, np.nansum(at_centre, axis=0, dtype=float), np.isfinite(at_centre).sum(axis=0), strict=True)
    return {
        key: float(value) for name, total, scans in sums for key, value in ((name, total), (f"{name}_scans", scans))
    }
