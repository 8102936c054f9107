"""The filters in a request's address, and the form that shows them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from flask import request

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.selection import REVIEW_STATES, Filters, RateOptions, Selection, SelectionError, select
from echowatch.streams.stream import Stream
from echowatch.web.context import context, render

EVENT_FILTERS, RATE_FILTERS = tuple(Filters.__annotations__), tuple(RateOptions.__annotations__)
PLACE = ("stream", "site")
PLACE_AND_TIME = (*PLACE, "since", "until")
MAX_SKIP = 2**31


class FilterForm:
    """The filters and options of the current request. Every one that it gives is applied, or is reported."""

    def __init__(self, applied: Collection[str], **options: Sequence[str]) -> None:
        """`applied` names the filters that the page obeys. Each of `options` has its choices, the default first."""
        self.applied, self.options, given = applied, options, _given()
        self.filters = {name: text for name, text in given.items() if name in applied}
        self.values = self.filters | {name: given[name] for name in options if name in given}
        self.ignored = {name: text for name, text in given.items() if name not in (*self.values, "skip")}
        self.skip = min(max(request.args.get("skip", 0, int), 0), MAX_SKIP)
        self.errors = {
            name: f"{name}: choose from {', '.join(choices)}"
            for name, choices in options.items()
            if self.option(name) not in choices
        }
        for name, text in self.filters.items():
            self._parse(name, {name: text})
        self.selection = Selection() if self.errors else self._parse("until", self.filters)

    def _parse(self, blamed: str, filters: Mapping[str, Any]) -> Selection:
        try:
            return select(**filters)
        except SelectionError as error:
            self.errors[blamed] = str(error)
            return Selection()

    def option(self, name: str) -> str:
        """Return the choice that the request makes for an option, or its default."""
        return self.values.get(name, self.options[name][0])

    def ignore(self, names: Collection[str]) -> None:
        """Report these filters as not applied."""
        self.ignored |= {name: self.filters.pop(name) for name in names}

    def page(self, db: Connection, template: str, **values: object) -> tuple[str, int]:
        """Render a page with this form, and give its status."""
        return render(db, template, form=self, choices=_choices(db), **values), 400 if self.errors else 200


def requested_selection() -> Selection:
    """Return the selection that the request asks for, or raise `SelectionError`."""
    filters: dict[str, Any] = _given()
    return select(**filters)


def kept_filters() -> dict[str, str]:
    """Return the request's place and dates, which the links to the other pages keep."""
    return {name: text for name, text in _given().items() if name in PLACE_AND_TIME}


def types_of(stream: Stream) -> list[str]:
    """Return the types that a stream's events can have."""
    return [word for words in stream.viewer.labels.values() for word in words]


def _given() -> dict[str, str]:
    """A repeated filter becomes a list. That is an error where only one value makes sense."""
    texts = {name: dict.fromkeys(filter(None, map(str.strip, values))) for name, values in request.args.lists()}
    return {name: ",".join(values) for name, values in texts.items() if values}


def _choices(db: Connection) -> dict[str, Sequence[str]]:
    streams = context().streams.values()
    return {
        **overview.known_names(db),
        "kind": [kind for stream in streams for kind in stream.detector.kinds],
        "type": [word for stream in streams for word in types_of(stream)],
        **dict.fromkeys(("counted", "whole_nights"), ("yes",)),
        "review": REVIEW_STATES,
        "state": ("open", "closed"),
    }
