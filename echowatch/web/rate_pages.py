"""The page of occurrence rates."""

import calendar
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlencode

from flask import Blueprint, url_for
from flask.typing import ResponseReturnValue

from echowatch.catalog.queries import nights, overview
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.rates import Rate, bin_filters, rates_with_totals
from echowatch.catalog.queries.selection import EACH_TYPE, INDEX_NAMES, Binning, Selection
from echowatch.web.context import context
from echowatch.web.filters import RATE_FILTERS, FilterForm, types_of

routes = Blueprint("rates", __name__)

BINNINGS = tuple(dict.fromkeys((Binning.CLIMATOLOGY, *Binning)))
MAX_SERIES, MAX_BARS, SHADES = 12, 400, 9


@routes.get("/rates")
def occurrence() -> ResponseReturnValue:
    """Show the occurrence rates of the chosen sites, or else of the first site that matches the filters."""
    form = FilterForm(RATE_FILTERS, by=BINNINGS)
    with context().read() as db:
        sites, selection = overview.site_totals(db), form.selection
        if not (selection.site or form.errors) and (first := _first_site(sites, selection)):
            selection = replace(selection, site=(first["site"],))
            form.values["site"] = first["site"]
        series: list[tuple[Rate, list[Rate]]] = []
        if not form.errors:
            series += rates_with_totals(db, selection, Binning(form.option("by")), MAX_SERIES + 1, MAX_BARS + 1)
        events_path, streams = url_for("browsing.events"), [context().streams.get(total.stream) for total, _ in series]
        return form.page(
            db,
            "rates.html",
            sites=sites,
            series=series[:MAX_SERIES],
            is_cut=len(series) > MAX_SERIES,
            link=lambda rate: f"{events_path}?{urlencode(bin_filters(form.filters, rate))}",
            has_kinds=any(stream and stream.detector.kinds[1:] for stream in streams),
            types=list(dict.fromkeys(word for stream in streams if stream for word in types_of(stream))),
            index_names=INDEX_NAMES,
            left_out=nights.count_without_indices(db, selection),
            highest=_highest,
            shades=SHADES,
            most_bars=MAX_BARS,
            month_names=list(calendar.month_abbr),
        )


@routes.app_template_filter()
def from_noon(hourly: Sequence[Rate]) -> list[Rate]:
    """Sort rates by hour from noon to noon, which keeps a night in one piece."""
    return sorted(hourly, key=lambda rate: (int(rate.bin["hour"]) + 12) % 24)


def _first_site(sites: Sequence[Record], selection: Selection) -> Record | None:
    """Return the first site that the selection allows, and whose stream has the kinds and types that it asks for."""

    def fits(site: Record) -> bool:
        stream, types = context().streams.get(site["stream"]), set(selection.type) - {EACH_TYPE}
        has_kind = not selection.kind or (stream and set(selection.kind) & set(stream.detector.kinds))
        return bool(has_kind and (not types or (stream and types & set(types_of(stream)))))

    return next((site for site in sites if selection.allows(site["stream"], site["site"]) and fits(site)), None)


def _highest(series: Sequence[Rate]) -> float:
    return max([0.01, *(rate.rate or 0 for rate in series)])
