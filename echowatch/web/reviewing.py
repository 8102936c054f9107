"""Storing the reviews that the pages send, and turning their drawn outlines into masks."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import numpy as np
from flask import Blueprint, request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from echowatch.api.reviewing import chosen_kind, relabelling
from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.originals import keep_originals
from echowatch.catalog.queries import event_list
from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import Part, ReviewVerdict
from echowatch.catalog.reviews.writing import ReviewError
from echowatch.detectors.masks import Mask, StoredMask
from echowatch.detectors.stretches import RecordOutcomes, stretches
from echowatch.detectors.viewer import StoredSpan, Viewer
from echowatch.engines.bundle import Array
from echowatch.web.context import context
from echowatch.web.event_pages import checked_span, renderer_for

routes = Blueprint("reviewing", __name__)

MAX_CORNERS = 20_000
Time = Annotated[float, Field(gt=-3e9, lt=1e10)]


class Lasso(NamedTuple):
    """An outline that a reviewer drew on a picture of height against time."""

    adds: bool
    """False if it erases."""
    corners: Sequence[tuple[float, float]]
    """Each a time, and a height in metres."""


def apply_lassos(viewer: Viewer, span: StoredSpan, lassos: Sequence[Lasso]) -> list[Part]:
    """Apply the lassos in order to the span's mask, and return its unbroken parts."""
    if not viewer.has_masks:
        raise ReviewError("A mask can be drawn only on a picture of height against time.")
    variables = viewer.variables(span)
    (start, end), heights = variables["time_bounds"].values.T, variables[variables["mask"].dimensions[1]].values
    mask = variables["mask"].values > 0
    for adds, corners in lassos:
        mask[_inside(np.array(corners), (start + end) / 2, heights)] = adds
    occupied, half = np.asarray(mask.any(axis=1)), np.gradient(heights) / 2
    parts = []
    for run in stretches(RecordOutcomes(start, end, occupied, occupied)):
        if len(gates := np.flatnonzero(mask[run].any(axis=0))):
            bottom, top = round((heights - half)[gates[0]]), round((heights + half)[gates[-1]])
            encoded = StoredMask(start[run], end[run], heights, mask[run]).encode()
            parts.append(Part(float(start[run][0]), float(end[run].max()), bottom, top, encoded))
    return parts


def _inside(corners: Array, times: Array, heights: Array) -> Mask:
    """A cell is inside if an odd number of the outline's edges pass below its middle."""
    inside = np.zeros((len(times), len(heights)), bool)
    for (t0, h0), (t1, h1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        crossed = (t0 <= times) != (t1 <= times)
        inside[crossed] ^= heights > (h0 + (times[crossed] - t0) / (t1 - t0) * (h1 - h0))[:, None]
    return inside


class _ReviewRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    reviewer: str = ""
    note: str = ""


class _RequestWithLassos(_ReviewRequest):
    seen: str | None = None
    """The state that the page showed. A verdict on any other is refused."""
    lassos: list[Lasso] = Field([], max_length=500)

    def checked_lassos(self) -> list[Lasso]:
        corners = [len(lasso.corners) for lasso in self.lassos]
        if min(corners, default=0) < 3 or sum(corners) > MAX_CORNERS:
            raise ReviewError(f"Draw at least one outline, with at most {MAX_CORNERS} corners in all.")
        return self.lassos


class EventReviewRequest(_RequestWithLassos):
    """A request to confirm, reject, relabel or correct an event."""

    action: Literal["confirm", "reject", "relabel", "correct"]
    event: int
    label: str = ""

    def store(self, db: Connection) -> int:
        """Store the review and return its id."""
        event = event_list.event(db, self.event)
        renderer, label, details, parts = renderer_for(db, event["stream"]), None, None, None
        if self.action == "relabel":
            label, details = relabelling(renderer.stream, self.label)
        if self.action == "correct":
            parts = apply_lassos(renderer.stream.viewer, renderer.event(event), self.checked_lassos())
        verdict = {
            "confirm": ReviewVerdict.CONFIRMED,
            "reject": ReviewVerdict.REJECTED,
            "relabel": ReviewVerdict.RELABELLED,
        }.get(self.action, ReviewVerdict.CORRECTED)
        return writing.review_event(
            db,
            event["id"],
            verdict,
            label=label,
            details=details,
            parts=parts,
            reviewer=self.reviewer,
            note=self.note,
            seen=self.seen,
        )


class TimeReviewRequest(_RequestWithLassos):
    """A request to add a missed event, or to label a single sounding."""

    action: Literal["missed", "present", "absent"]
    stream: str
    site: str
    start: Time
    end: Time
    first: Time | None = None
    last: Time | None = None
    """The soundings that a missed episode spans, within the page's `start` and `end`."""
    label: str = ""

    def store(self, db: Connection) -> int:
        """Store the review and return its id. A missed event with no lasso fills its span."""
        renderer, signed = renderer_for(db, self.stream), (self.reviewer, self.note)
        kind = chosen_kind(renderer.stream, self.label)
        if self.action != "missed":
            return writing.review_sounding(
                db, self.stream, self.site, self.start, kind, self.action == "present", *signed, seen=self.seen
            )
        writing.check_state(writing.span_state(db, self.stream, self.site, self.start, self.end), self.seen)
        parts = [Part(self.start if self.first is None else self.first, self.end if self.last is None else self.last)]
        if self.lassos:
            span = renderer.observations(self.site, *checked_span(self.start, self.end))
            if not (parts := apply_lassos(renderer.stream.viewer, span, self.checked_lassos())):
                raise ReviewError("There is no data inside the outline.")
        return writing.add_missed_event(db, self.stream, self.site, kind, parts, *signed)


class UndoRequest(_ReviewRequest):
    """A request to undo a review."""

    action: Literal["undo"]
    review: int = Field(gt=0, lt=2**63)

    def store(self, db: Connection) -> int:
        """Undo the review and return its id."""
        writing.undo_review(db, self.review)
        return self.review


_REQUEST: TypeAdapter[EventReviewRequest | TimeReviewRequest | UndoRequest] = TypeAdapter(
    Annotated[EventReviewRequest | TimeReviewRequest | UndoRequest, Field(discriminator="action")]
)


@routes.post("/reviews")
def submit() -> dict[str, int]:
    """Validate and store a review."""
    try:
        review = _REQUEST.validate_json(request.get_data())
    except ValidationError as error:
        fault = error.errors()[0]
        raise ReviewError(f"{'.'.join(map(str, fault['loc'][1:])) or 'the request'}: {fault['msg']}") from None
    with context().write() as db:
        review_id = review.store(db)
    with context().read() as db:
        keep_originals(db, context().home.root, [review_id])
    return {"review": review_id}
