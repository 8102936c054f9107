"""The pages of nights and soundings, with their figures and downloads."""

import io
from collections.abc import Callable
from datetime import date
from typing import TYPE_CHECKING, TextIO

from flask import Blueprint, Response, abort, request, url_for
from flask.typing import ResponseReturnValue

from echowatch.api.night_tables import (
    SCALED_HEADINGS,
    SiteNights,
    night_table,
    own_headings,
    site_nights,
    sounding_table,
)
from echowatch.api.quicklooks import drawing_lock
from echowatch.api.tables import write_table
from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import stations
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.nights import count_without_indices
from echowatch.catalog.queries.selection import NightFilters, Selection, SelectionError, SoundingFilters, select
from echowatch.core.nights import night_date
from echowatch.web.browsing import PAGE_ROWS, send_list
from echowatch.web.context import context, render
from echowatch.web.filters import FilterForm, requested_selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

routes = Blueprint("night_pages", __name__)
routes.add_app_template_filter(own_headings)
routes.context_processor(lambda: {"scaled_headings": SCALED_HEADINGS})

TABLES = {"nights": night_table, "soundings": sounding_table}
FIGURE_TYPES = {"png": "image/png", "pdf": "application/pdf", "svg": "image/svg+xml"}
# Other pictures wait while one is drawn, so a longer period is left to `echowatch plot`.
MOST_DRAWN_NIGHTS = 400
SCREEN_DPI = 128


@routes.get("/nights")
def nights() -> ResponseReturnValue:
    """List the nights that match the filters, newest first."""
    return _list_page("nights", FilterForm(tuple(NightFilters.__annotations__)))


@routes.get("/soundings")
def soundings() -> ResponseReturnValue:
    """List the soundings that match the filters, newest first."""
    return _list_page("soundings", FilterForm(tuple(SoundingFilters.__annotations__)))


@routes.get("/<any(nights, soundings):name>.<any(csv, json, geojson):form>")
def download(name: str, form: str) -> Response:
    """Send the matching nights or soundings."""
    selection = requested_selection()

    def write(db: Connection, out: TextIO) -> None:
        write_table(TABLES[name](db, selection), form, out, stations(db))

    return send_list(name, form, write)


@routes.get("/nights/<stream>/<site>/<evening>")
def night(stream: str, site: str, evening: str) -> str:
    """Show one night with its events and soundings."""
    selection = _nights_from(stream, site, evening, evening)
    with context().read() as db:
        found = _found(db, selection)
        return render(
            db,
            "night.html",
            night=found.records[0],
            neighbours=[night_date(found.numbers[0] + step) for step in (-1, 1)],
            events=list(event_list.events(db, selection)),
            soundings=list(sounding_table(db, selection).records()),
        )


@routes.get("/nights/<stream>/<site>/<evening>.<any(png, pdf, svg):form>")
def night_figure(stream: str, site: str, evening: str, form: str) -> Response:
    """Draw h'F and foF2 through one night."""
    from echowatch.api.night_plots import draw_night

    return _figure(draw_night, _nights_from(stream, site, evening, evening), form)


@routes.get("/nights/<stream>/<site>.<any(png, pdf, svg):form>")
def nights_figure(stream: str, site: str, form: str) -> Response:
    """Draw the nights from `since` to `until` against local time."""
    from echowatch.api.night_plots import draw_nights

    return _figure(draw_nights, _nights_from(stream, site, request.args["since"], request.args["until"]), form)


def _list_page(name: str, form: FilterForm) -> ResponseReturnValue:
    with context().read() as db:
        rows = [] if form.errors else list(TABLES[name](db, form.selection, True, PAGE_ROWS + 1, form.skip).records())
        return form.page(
            db,
            f"{name}.html",
            rows=rows[:PAGE_ROWS],
            step=PAGE_ROWS,
            has_more=len(rows) > PAGE_ROWS,
            left_out=count_without_indices(db, form.selection),
            figure_url=_figure_url,
        )


def _figure_url(nights: list[dict[str, str]], form: str) -> str | None:
    """Return the address of the figure of some nights, newest first, if they are of one site and not too far apart."""
    last, first = nights[0], nights[-1]
    days = (date.fromisoformat(last["night"]) - date.fromisoformat(first["night"])).days
    if len({(each["stream"], each["site"]) for each in nights}) > 1 or days >= MOST_DRAWN_NIGHTS:
        return None
    return url_for(
        ".nights_figure", stream=last["stream"], site=last["site"], form=form, since=first["night"], until=last["night"]
    )


def _nights_from(stream: str, site: str, first: str, last: str) -> Selection:
    try:
        since, until = date.fromisoformat(first), date.fromisoformat(last)
    except ValueError:
        raise SelectionError("Name a night by the date of its evening, such as 2022-03-14.") from None
    if (until - since).days >= MOST_DRAWN_NIGHTS:
        raise SelectionError(f"A page draws at most {MOST_DRAWN_NIGHTS} nights. Use `echowatch plot nights` for more.")
    return select(stream=context().stream(stream).name, site=site, since=since, until=until, whole_nights=True)


def _found(db: Connection, selection: Selection) -> SiteNights:
    try:
        return site_nights(db, selection)
    except SelectionError:
        abort(404, "The site has no data for this time.")


def _figure(draw: Callable[[Connection, SiteNights], "Figure"], selection: Selection, form: str) -> Response:
    from echowatch.api.figures import write_figure

    with context().read() as db, drawing_lock:
        write_figure(draw(db, _found(db, selection)), form, content := io.BytesIO(), SCREEN_DPI)
    return Response(content.getvalue(), mimetype=FIGURE_TYPES[form])
