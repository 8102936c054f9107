"""Comparing and cutting shapes in time and height. NumPy is imported late, to keep the commands quick."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any, NamedTuple

from echowatch.catalog.extents import Extent, Span, without
from echowatch.catalog.reviews.records import Part

# A longer shape is compared in this many samples of time, so that the cost does not grow with its length.
SAMPLES, SAMPLE_S = 24, 3600
# A shorter one is compared whole, in steps that keep the arrays small.
STEP_S = 4 * 3600
ALL_HEIGHTS_M = (0.0, 2e6)


class Shape(NamedTuple):
    """Where something lies. Its parts are read only as they are needed."""

    extent: Extent
    parts_in: Callable[[float, float], Sequence[Part]]

    def share_inside(self, other: "Shape") -> float:
        """Return the fraction of this shape's area that lies inside the other."""
        import numpy as np

        start, end = self.extent[:2]
        if start > other.extent.end or end < other.extent.start:
            return 0.0
        stride_s = (end - start) / SAMPLES
        samples = [(start + n * stride_s, start + n * stride_s + SAMPLE_S) for n in range(SAMPLES)]
        area = shared = 0.0
        for low, high in samples if stride_s > SAMPLE_S else _steps(start, end):
            own, its = (_boxes(shape.parts_in(low, high), low, high) for shape in (self, other))
            areas = (own[:, 1] - own[:, 0]) * (own[:, 3] - own[:, 2])
            sides = np.minimum(own[:, None, 1::2], its[:, 1::2]) - np.maximum(own[:, None, ::2], its[:, ::2])
            area += areas.sum()
            shared += np.minimum(sides.clip(0).prod(axis=2).sum(axis=1), areas).sum()
        return shared / area if area else 0.0


def _steps(start: float, end: float) -> list[Span]:
    return [(start + n * STEP_S, min(start + (n + 1) * STEP_S, end)) for n in range(ceil((end - start) / STEP_S))]


def _boxes(parts: Sequence[Part], low: float, high: float) -> Any:
    """Return the parts from `low` to `high` as rows of start, end, bottom and top."""
    import numpy as np

    from echowatch.core.masks import decode_mask, gate_edges

    boxes = [np.empty((0, 4))]
    for part in parts:
        if part.mask is None:
            bottom, top = ALL_HEIGHTS_M if part.top_m is None else (part.bottom_m or 0, part.top_m + 1)
            boxes.append(np.array([[part.start, part.end, bottom, top]], float))
            continue
        stored = decode_mask(part.mask)
        record, gate = np.nonzero(np.diff(stored.mask, axis=1, prepend=False, append=False))
        heights = gate_edges(stored.altitude_m)[gate].reshape(-1, 2)
        boxes.append(np.column_stack([stored.start[record[::2]], stored.end[record[::2]], heights]))
    found = np.concatenate(boxes)
    found[:, :2] = found[:, :2].clip(low, high)
    return found[found[:, 0] < found[:, 1]]


def cut(part: Part, cuts: Sequence[Span]) -> list[Part]:
    """Return what is left of a part when some times are cut out of it."""
    left = without(part[:2], cuts)
    return [part] if left == [part[:2]] else [piece for span in left for piece in clipped(part, *span)]


def clipped(part: Part, low: float, high: float) -> list[Part]:
    """Return the part within a span, or nothing. A mask keeps the records whose middles are in the span."""
    if low <= part.start and part.end <= high:
        return [part]
    if part.end <= low or part.start >= high:
        return []
    if part.mask is None:
        return [part._replace(start=max(part.start, low), end=min(part.end, high))]
    from echowatch.core.masks import StoredMask, decode_mask, gate_edges

    start, end, altitude_m, mask = decode_mask(part.mask)
    kept = ((start + end) / 2 >= low) & ((start + end) / 2 <= high) & mask.any(axis=1)
    if not kept.any():
        return []
    edges, gates = gate_edges(altitude_m), mask[kept].nonzero()[1]
    heights = float(round(edges[gates.min()])), float(round(edges[gates.max() + 1]))
    encoded = StoredMask(start[kept], end[kept], altitude_m, mask[kept]).encode()
    return [Part(float(start[kept][0]), float(end[kept].max()), *heights, encoded)]
