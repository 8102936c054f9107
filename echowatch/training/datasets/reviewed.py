"""Making samples from reviewed windows, for each stream whose observations are kept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from echowatch.catalog.extents import Span
from echowatch.catalog.queries.stored import ReviewedWindow
from echowatch.catalog.reviews.records import Part
from echowatch.core.times import iso
from echowatch.detectors.insects import heatmap
from echowatch.detectors.insects.detector import InsectDetector, PreparedScans
from echowatch.detectors.insects.instances import KINDS
from echowatch.detectors.masks import Mask, decode_mask
from echowatch.detectors.pmse.detector import PmseDetector
from echowatch.detectors.spread_f.detector import SpreadFDetector
from echowatch.detectors.spread_f.pictures import picture_arrays
from echowatch.engines.bundle import Array
from echowatch.training.datasets.spread_f import with_kept_picture
from echowatch.training.datasets.store import UNLABELLED, Sample, day_of, night_of


def spread_f_samples(reviewed: ReviewedWindow) -> Iterator[Sample]:
    """Yield a sample for each reviewed sounding in a window."""
    site = reviewed.window.site
    labels = {each.time: each.kind or "normal" for each in reviewed.soundings if each.review}
    window = replace(reviewed.window, observations=[*map(with_kept_picture, reviewed.window.observations)])
    for chosen, planes in SpreadFDetector().prepare(window)[0] if labels else ():
        if chosen.time in labels:
            night = night_of(site, chosen.time, reviewed.longitude)
            arrays = {"input": planes, **picture_arrays(chosen.sounding)}
            yield Sample(f"{site} {iso(chosen.time)}", night, arrays, labels[chosen.time])


def pmse_samples(reviewed: ReviewedWindow) -> Iterator[Sample]:
    """Yield a window as a sample with a PMSE mask, if any of it was reviewed."""
    prepared, inputs = PmseDetector().prepare(reviewed.window)
    if (scene := prepared.scene) is None:
        return
    times = (scene.records["start"] + scene.records["end"]) / 2
    labelled, instances = _label_masks(reviewed, times, 1000 * scene.altitude_km)
    if (labelled := labelled & scene.is_own).any():
        pmse = np.zeros((len(scene.altitude_km), len(times)), bool)
        for _, instance in instances:
            pmse |= instance
        mask = np.full(inputs[0].shape[1:], UNLABELLED, np.uint8)
        mask[: len(pmse), scene.column[labelled]] = pmse[:, labelled]
        mask[inputs[0][0] == 0] = UNLABELLED
        site, first = reviewed.window.site, times[labelled][0]
        # In UTC, as campaigns are dated.
        yield Sample(f"{site} {iso(first)}", day_of(site, first, longitude=0), {"input": inputs[0], "mask": mask})


def insect_samples(reviewed: ReviewedWindow) -> Iterator[Sample]:
    """Yield a window as a sample with a mask for each instance, if any of it was reviewed."""
    for prepared in InsectDetector().prepare(reviewed.window)[0]:
        if prepared.planes is not None:
            yield from _insect_sample(reviewed, prepared, prepared.planes)


def _insect_sample(reviewed: ReviewedWindow, prepared: PreparedScans, planes: Array) -> Iterator[Sample]:
    window = reviewed.window
    times = prepared.origin + heatmap.COLUMN_S * (np.arange(heatmap.COLUMNS) + 0.5)
    labelled, instances = _label_masks(reviewed, times, heatmap.ROW_EDGES_M[1:] - heatmap.ROW_M / 2)
    measured = planes[1] > 0
    if (labelled := labelled & (times >= window.start) & (times < window.end) & measured.any(axis=0)).any():
        seen = [(KINDS.index(kind), part) for kind, mask in instances if (part := mask & measured & labelled).any()]
        arrays = {
            "input": planes,
            "masks": np.array([mask for _, mask in seen], bool).reshape(len(seen), *measured.shape),
            "kinds": np.array([kind for kind, _ in seen], np.int64),
            "labelled": labelled,
        }
        longitude = prepared.own.instrument.longitude if reviewed.longitude is None else reviewed.longitude
        first = times[labelled][0]
        yield Sample(f"{window.site} {iso(first)}", night_of(window.site, first, longitude), arrays)


def _label_masks(reviewed: ReviewedWindow, times: Array, heights_m: Array) -> tuple[Mask, list[tuple[str, Mask]]]:
    """Return which times are labelled, and a mask by height and time for each instance.

    Times with an unreviewed event are not labelled, because that event may be true or false.
    """
    instances = [
        (kind, np.logical_or.reduce([_part_mask(part, times, heights_m) for part in parts]))
        for kind, parts in reviewed.events
    ]
    return _during(reviewed.reviewed, times) & ~_during(reviewed.unjudged, times), instances


def _during(spans: Sequence[Span], times: Array) -> Mask:
    starts, ends = np.reshape(spans, (-1, 2, 1)).transpose(1, 0, 2)
    return np.asarray(((times >= starts) & (times <= ends)).any(axis=0))


def _box(box: Part, times: Array, heights_m: Array) -> Mask:
    rows = (heights_m >= (box.bottom_m or 0)) & (heights_m <= (np.inf if box.top_m is None else box.top_m))
    return rows[:, None] & _during([(box.start, box.end)], times)


def _part_mask(part: Part, times: Array, heights_m: Array) -> Mask:
    if not part.mask:
        return _box(part, times, heights_m)
    stored = decode_mask(part.mask)
    record = (np.searchsorted(stored.start, times, "right") - 1).clip(0)
    distances = np.abs(heights_m[:, None] - stored.altitude_m)
    in_reach = distances.min(axis=1) <= np.abs(np.diff(stored.altitude_m)).max(initial=1)
    cells = stored.mask[record][:, distances.argmin(axis=1)].T
    return cells & in_reach[:, None] & (times >= stored.start[record]) & (times <= stored.end[record])
