"""The pages that list sites, events and rates."""

import calendar
import io
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from math import inf
from urllib.parse import urlencode

from flask import Blueprint, Response, abort, render_template, request, send_file, url_for

from echowatch.api import formats
from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import retired
from echowatch.catalog.queries import event_list, overview
from echowatch.catalog.queries.event_list import NEWEST
from echowatch.catalog.queries.rates import Rate, rates
from echowatch.catalog.queries.selection import REVIEW_STATES, Binning, Period, select
from echowatch.web.context import context, requested_filters, requested_selection, rows_to_skip

routes = Blueprint("browsing", __name__)

PAGE_ROWS = 100
MAX_BARS = 400
SHADES = 9
DOWNLOADS = {"csv": "text/csv", "json": "application/json", "geojson": "application/geo+json"}


@routes.get("/")
def sites() -> str:
    """Show the latest state of each site."""
    settings, now = context(), time.time()
    with settings.read() as db:
        found, sources = overview.live_sites(db), overview.source_states(db)
        inputs, faults = overview.input_counts(db), overview.latest_faults(db, 5)
        retired_sites = retired(db)
    for site in found:
        site["age_s"] = max(now - site["newest"], 0)
        site["is_retired"] = site["site"] in retired_sites
        if not site["is_retired"] and (stream := settings.streams.get(site["stream"])):
            # A satellite is not silent between its passes.
            site["is_silent"] = site["age_s"] > stream.news_s + min(site["pause_s"] or inf, stream.detector.window_s)
    failing = [source for source in sources if source["error"]]
    return render_template(
        "sites.html", sites=found, failing=failing, inputs=inputs, faults=faults, is_running=settings.is_running()
    )


@routes.get("/events")
def events() -> str:
    """List the events that match the filters."""
    with context().read() as db:
        found = list(event_list.events(db, requested_selection(), NEWEST, PAGE_ROWS + 1, rows_to_skip()))
        names = choices(db)
    page = {"skip": rows_to_skip(), "step": PAGE_ROWS, "has_more": len(found) > PAGE_ROWS}
    return render_template("events.html", events=found[:PAGE_ROWS], filters=requested_filters(), names=names, **page)


@routes.get("/events.<any(csv, json, geojson):form>")
def download(form: str) -> Response:
    """Send the matching events. A temporary file keeps a slow download from holding memory or the catalogue."""
    selection = requested_selection()
    text = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
    with context().read() as db:
        formats.write_events(db, selection, event_list.batches(db, selection), form, text)
    text.seek(0)
    return send_file(text.detach(), DOWNLOADS[form], as_attachment=True, download_name=f"events.{form}")


@routes.get("/rates")
def occurrence() -> str:
    """Show the occurrence rates of the first stream and site that match the filters."""
    if (by := request.args.get("by", Binning.CLIMATOLOGY)) not in list(Binning):
        abort(400, f"by: choose from {', '.join(Binning)}")
    filters = {name: value for name, value in requested_filters().items() if name in Period.__annotations__}
    with context().read() as db:
        sites, series = overview.site_totals(db), list(rates(db, select(**filters), Binning(by), most_series=1))
    if series:
        filters |= {"stream": series[0].stream, "site": series[0].site}
    stream = context().streams.get(filters.get("stream", ""))
    options = {"sites": sites, "kinds": stream.detector.kinds if stream else (), "binnings": list(Binning)}
    link = partial(_events_link, url_for(".events"), filters)
    return render_template("rates.html", series=series, by=by, filters=filters, link=link, **options, **_scales(series))


def choices(db: Connection) -> dict[str, Sequence[str]]:
    """Return the options for each filter."""
    kinds = [kind for stream in context().streams.values() for kind in stream.detector.kinds]
    return {**overview.known_names(db), "kind": kinds, "review": REVIEW_STATES}


def _events_link(path: str, filters: dict[str, str], bin_: dict[str, int | str]) -> str:
    """Return the address that lists the events of one bin."""
    narrowed: dict[str, object] = dict(filters)
    for name, value in bin_.items():
        narrowed |= {"since": value, "until": value} if isinstance(value, str) else {f"{name}s": value}
    return f"{path}?{urlencode(narrowed)}"


def _scales(series: Sequence[Rate]) -> dict[str, object]:
    observed_h = sum(rate.observed_h for rate in series)
    return {
        "observed_h": observed_h,
        "overall": sum(rate.detected_h for rate in series) / observed_h if observed_h else None,
        "highest": max([0.01, *(rate.rate or 0 for rate in series)]),
        "shades": SHADES,
        "most_bars": MAX_BARS,
        "month_names": calendar.month_abbr,
    }
