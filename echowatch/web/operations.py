"""The operator's pages: the state of each site and source, and the inputs that could not be used."""

import time
from collections.abc import Callable
from math import inf

from flask import Blueprint
from flask.typing import ResponseReturnValue

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs import sites as site_table
from echowatch.catalog.queries import overview
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.selection import Selection
from echowatch.web.context import context, render
from echowatch.web.filters import PLACE, PLACE_AND_TIME, FilterForm

routes = Blueprint("operations", __name__)

LATEST_ROWS, PAGE_ROWS = 5, 100


@routes.get("/")
def sites() -> str:
    """Show the latest state of each site and source, and all that is wrong."""
    home = context().home
    with context().read() as db:
        return render(
            db,
            "sites.html",
            is_running=home.is_claimed(),
            settings_path=home.config,
            troubles=home.troubles(),
            cards=site_cards(db),
            shared_sources=[source for source in _sources(db) if not source["site"]],
            inputs=overview.input_counts(db),
            unread=overview.unread_files(db),
            alerts=[webhook for webhook in overview.waiting_alerts(db) if webhook["error"]],
            faults=overview.latest_faults(db, LATEST_ROWS),
            unusable=overview.latest_unusable(db, LATEST_ROWS),
        )


@routes.get("/faults")
def faults() -> ResponseReturnValue:
    """List the inputs that were rejected, or were read only in part."""
    return _list_page("faults.html", FilterForm(PLACE), overview.latest_faults)


@routes.get("/unusable")
def unusable() -> ResponseReturnValue:
    """List the inputs that the detector could not use."""
    return _list_page("unusable.html", FilterForm(PLACE_AND_TIME), overview.latest_unusable)


def _list_page(
    template: str, form: FilterForm, latest: Callable[[Connection, int, int, Selection], list[Record]]
) -> ResponseReturnValue:
    with context().read() as db:
        rows = latest(db, PAGE_ROWS + 1, form.skip, form.selection)
        return form.page(db, template, rows=rows[:PAGE_ROWS], step=PAGE_ROWS, has_more=len(rows) > PAGE_ROWS)


def _sources(db: Connection) -> list[Record]:
    """Return the sources in the settings, also those that never answered, and any other that the daemon reports on."""
    found = {tuple(key): {"stream": key.stream, "site": key.site, "source": key.name} for key in context().sources}
    found |= {(each["stream"], each["site"], each["source"]): each for each in overview.source_states(db)}
    aliases = site_table.aliases(db)
    return [source | {"site": aliases.get(source["site"], source["site"])} for source in found.values()]


def site_cards(db: Connection) -> list[Record]:
    """Return a card for each site that has data or a source. Those with a failing source come first."""
    cards: dict[tuple[str, str], Record] = {
        (site["stream"], site["site"]): site | {"sources": []} for site in overview.live_sites(db)
    }
    for source in _sources(db):
        if source["site"]:
            place = {"stream": source["stream"], "site": source["site"], "newest": None, "sources": []}
            cards.setdefault((source["stream"], source["site"]), place)["sources"].append(source)
    retired, now = site_table.retired(db), time.time()
    for card in cards.values():
        card["is_retired"] = card["site"] in retired
        card["is_failing"] = any(source.get("failing_since") for source in card["sources"])
        if card["newest"] is not None:
            card["age_s"] = max(now - card["newest"], 0)
            if not card["is_retired"] and (stream := context().streams.get(card["stream"])):
                # A satellite is not silent between its passes.
                pause_s = min(card["pause_s"] or inf, stream.detector.window_s)
                card["is_silent"] = card["age_s"] > stream.news_s + pause_s
    return sorted(cards.values(), key=lambda card: (not card["is_failing"], card["stream"], card["site"]))
