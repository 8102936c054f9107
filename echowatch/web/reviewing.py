"""Taking reviews from the pages."""

from typing import Annotated, Literal

from flask import Blueprint, abort, request
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from echowatch.api.streams import chosen_kind, relabelling
from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import event_list
from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.records import Part, ReviewVerdict
from echowatch.catalog.reviews.writing import ReviewError
from echowatch.web.context import context
from echowatch.web.drawing import Lasso, redrawn
from echowatch.web.event_pages import checked_span, exhibitor

routes = Blueprint("reviewing", __name__)

MAX_CORNERS = 20_000
Time = Annotated[float, Field(gt=-3e9, lt=1e10)]


class _Signed(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    reviewer: str = ""
    note: str = ""


class _Drawn(_Signed):
    lassos: list[Lasso] = Field([], max_length=500)

    def checked_lassos(self) -> list[Lasso]:
        corners = [len(lasso.corners) for lasso in self.lassos]
        if min(corners, default=0) < 3 or sum(corners) > MAX_CORNERS:
            raise ReviewError(f"draw at least one outline, with up to {MAX_CORNERS} corners in all")
        return self.lassos


class OfEvent(_Drawn):
    action: Literal["confirm", "reject", "relabel", "correct"]
    event: int
    seen: str | None = None
    """Its start and end as they were shown, so that nobody vouches for data that came later."""
    label: str = ""

    def store(self, db: Connection) -> int:
        event = event_list.event(db, self.event)
        if self.seen not in (None, f"{event['start']}/{event['end']}"):
            abort(409, "the event has changed since it was shown: reload the page")
        source, label, details, parts = exhibitor(db, event["stream"]), None, None, None
        if self.action == "relabel":
            label, details = relabelling(source.stream, self.label)
        if self.action == "correct":
            parts = redrawn(source.stream.viewer, source.event(event), self.checked_lassos())
        verdict = {
            "confirm": ReviewVerdict.CONFIRMED,
            "reject": ReviewVerdict.REJECTED,
            "relabel": ReviewVerdict.RELABELLED,
        }.get(self.action, ReviewVerdict.CORRECTED)
        return writing.review_event(
            db, event["id"], verdict, label=label, details=details, parts=parts, reviewer=self.reviewer, note=self.note
        )


class OfTime(_Drawn):
    """A missed event, drawn within a span or else filling it; or a single sounding."""

    action: Literal["missed", "present", "absent"]
    stream: str
    site: str
    start: Time
    end: Time
    label: str = ""

    def store(self, db: Connection) -> int:
        source, signed = exhibitor(db, self.stream), (self.reviewer, self.note)
        kind = chosen_kind(source.stream, self.label)
        if self.action != "missed":
            return writing.review_look(db, self.stream, self.site, self.start, kind, self.action == "present", *signed)
        parts = [Part(self.start, self.end)]
        if self.lassos:
            span = source.span(self.site, *checked_span(self.start, self.end), with_events=False)
            if not (parts := redrawn(source.stream.viewer, span, self.checked_lassos())):
                raise ReviewError("the outline holds no data")
        return writing.mark_missed(db, self.stream, self.site, kind, parts, *signed)


class Undo(_Signed):
    action: Literal["undo"]
    review: int = Field(gt=0, lt=2**63)

    def store(self, db: Connection) -> int:
        writing.undo_review(db, self.review)
        return self.review


_REQUEST: TypeAdapter[OfEvent | OfTime | Undo] = TypeAdapter(
    Annotated[OfEvent | OfTime | Undo, Field(discriminator="action")]
)


@routes.post("/reviews")
def submit() -> dict[str, int]:
    try:
        asked = _REQUEST.validate_json(request.get_data())
    except ValidationError as error:
        fault = error.errors()[0]
        raise ReviewError(f"{'.'.join(map(str, fault['loc'][1:])) or 'the request'}: {fault['msg']}") from None
    with context().write() as db:
        return {"review": asked.store(db)}
