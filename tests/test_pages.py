import shutil
import subprocess
from contextlib import ExitStack
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from echowatch.api import open_catalog
from echowatch.api.reviewing import write_transaction
from echowatch.daemon.server import pages, serving
from echowatch.settings.config import Address, Config
from echowatch.settings.home import Home
from echowatch.simulate.loopback import Reply, loopback_server
from tests.spread_f.files import night
from tests.support.daemon import COMMAND
from tests.support.files import write

pytest_plugins = ["tests.support.observatory"]
TOKEN = "a-token-of-some-length"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture
def serve(home):
    """On loopback, whatever address the pages are told that they have."""
    with ExitStack() as stack:

        def start(**settings):
            app = pages(Home(home), Config(**settings), partial(write_transaction, Home(home)))
            return stack.enter_context(serving(Address("127.0.0.1", 0), app))

        yield start


@pytest.fixture
def page(browser, serve):
    url, faults = serve(), []
    with browser.new_context(base_url=url) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


@pytest.fixture
def catalogue(home):
    with open_catalog(home) as opened:
        yield opened


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def lasso(page, left, top, right, bottom):
    """In shares of the picture."""
    page.locator("canvas").wait_for()
    box = page.locator("canvas").bounding_box()
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    for number, (x, y) in enumerate(corners):
        page.mouse.move(box["x"] + x * box["width"], box["y"] + y * box["height"])
        if not number:
            page.mouse.down()
    page.mouse.up()


@pytest.mark.parametrize("width", [1280, 390])
def test_every_page_fits_and_shows_its_picture(page, catalogue, width):
    page.set_viewport_size({"width": width, "height": 800})
    events = {event.stream: f"/events/{event.id}" for event in catalogue.events()}
    spans = [
        "/observations/spread-f/JI91J?start=2022-01-01T00:15",
        "/observations/pmse/TRO-VHF?start=2020&end=2020-01-01",
    ]
    for path in (
        "/",
        "/timeline",
        "/events",
        "/rates",
        "/rates?by=day",
        "/review?of=soundings",
        *spans,
        *events.values(),
    ):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 600)"), path


def test_from_a_site_to_its_climatology_to_the_events_of_one_cell(page):
    page.goto("/")
    expect(page.locator(".card", has_text="JI91J")).to_contain_text("days old")
    page.locator(".card", has_text="JI91J").get_by_text("Rates").click()
    page.get_by_role("link", name="75", exact=True).click()
    expect(page.locator("table a")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_text("CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2
    page.locator("table a").click()
    expect(page.locator(".tags a")).to_have_count(3)
    marked = page.locator("#picture").screenshot()
    page.keyboard.press("m")
    page.locator("#picture").evaluate("image => image.decode()")
    assert page.locator("#picture").screenshot() != marked


def test_the_queue_by_keyboard(page, catalogue):
    scores = {event.id: event.score for event in catalogue.events()}
    page.goto("/review")
    page.fill("#reviewer", "Ana <b>c r</b>")
    page.keyboard.press("Escape")
    seen = []
    for key in ("c", "r", "ArrowRight", "c"):
        seen.append(int(page.locator("h1 a").inner_text().split()[-1]))
        press(page, key)
    press(page, "u")
    assert all(scores[a] <= scores[b] for a, b in pairwise(seen)) and scores[seen[0]] == min(scores.values())
    assert [catalogue.event(each).review for each in seen] == ["confirmed", "rejected", None, None]
    page.goto(f"/events/{seen[0]}")
    expect(page.locator(".columns")).to_contain_text("by Ana <b>c r</b>")
    layer = next(catalogue.events(kind="insect-layer", review="any"))
    page.goto(f"/events/{layer.id}")
    press(page, "3")
    assert catalogue.event(layer.id).kind == "insect-landing"


def test_correcting_a_mask_changes_the_event_its_mask_and_the_rate(page, catalogue):
    event, (before,) = next(catalogue.events(stream="pmse")), catalogue.rates("total", stream="pmse")
    page.goto(f"/events/{event.id}")
    page.keyboard.press("e")
    page.locator("canvas").wait_for()
    page.keyboard.press("x")
    expect(page.get_by_text("Erase")).to_have_attribute("aria-pressed", "true")
    lasso(page, 0.45, 0.05, 0.95, 0.95)
    press(page, "Enter")
    corrected, (after,) = catalogue.event(event.id), catalogue.rates("total", stream="pmse")
    assert (corrected.review, corrected.start) == ("corrected", event.start)
    cut_s = (event.end - corrected.end).total_seconds()
    assert 300 < cut_s < 1200 and 3600 * (before.detected_h - after.detected_h) == pytest.approx(cut_s, abs=5)
    assert catalogue.masks(event.id)[-1].end[-1] == corrected.end.timestamp()


def test_from_the_timeline_to_drawing_a_missed_event(page, catalogue):
    page.goto("/timeline?stream=pmse&days=1")
    expect(page.locator(".timeline rect")).to_have_count(2)
    with page.expect_navigation():
        page.locator("path.observed").click(position={"x": 20, "y": 2})
    page.keyboard.press("e")
    lasso(page, 0.7, 0.3, 0.85, 0.4)
    press(page, "Enter")
    (missed,) = catalogue.events(review="missed")
    assert (missed.bottom_m, missed.top_m) == pytest.approx((87_500, 90_000), abs=500)
    assert np.mean([part.mask.any(axis=1).mean() for part in catalogue.masks(missed.id)]) == 1
    assert page.goto(f"/events/{missed.id}").ok and page.evaluate("picture.naturalWidth")


def test_soundings_one_by_one_and_as_a_missed_episode(page, catalogue):
    page.goto("/observations/spread-f/JI91J?start=2022-01-01T01:15")
    press(page, "ArrowRight")
    press(page, "r")
    assert catalogue.rates("total", site="JI91J")[0].observed_h == 2.25
    page.goto("/observations/spread-f/JI91J?start=2022-01-01T00:00&end=2022-01-01T03:00")
    page.get_by_label("start").select_option(label="2022-01-01 01:00")
    page.get_by_label("end").select_option(label="2022-01-01 01:15")
    with page.expect_navigation():
        page.get_by_text("Mark as a missed event").click()
    assert [event.duration.seconds for event in catalogue.events(review="missed")] == [900]


def test_another_site_cannot_make_a_browser_write(page, catalogue):
    page.goto("/")
    script = """async url => {
        const body = JSON.stringify({action: "reject", event: 1}), headers = {"Content-Type": "application/json"};
        await fetch(url, {method: "POST", body, mode: "no-cors"}).catch(() => {});
        await fetch(url, {method: "POST", body, headers}).catch(() => {});
    }"""
    target = f"{page.url}reviews"
    with loopback_server(lambda path, query: Reply(b"<html>elsewhere</html>")) as elsewhere:
        page.goto(elsewhere)
        page.evaluate(script, target)
    assert catalogue.event(1).review is None
    page.goto(target.removesuffix("reviews"))
    page.evaluate(script, target)
    assert catalogue.event(1).review == "rejected"


def test_the_page_asks_for_the_token(page, serve, catalogue):
    page.goto(f"{serve(listen='0.0.0.0:1', review_token=TOKEN)}/events/1")
    page.once("dialog", lambda dialog: dialog.accept(TOKEN))
    press(page, "c")
    assert catalogue.event(1).review == "confirmed" and TOKEN not in page.content()


@pytest.mark.parametrize(
    ("settings", "headers", "statuses"),
    [
        ({}, {}, (200, 200)),
        ({}, {"Origin": "http://elsewhere.example"}, (200, 403)),
        ({}, {"Host": "rebound.example"}, (403, 403)),
        ({}, {"X-Forwarded-For": "192.0.2.1"}, (200, 403)),
        ({}, {"Content-Type": "text/plain"}, (200, 415)),
        ({"listen": "0.0.0.0:1"}, {}, (200, 403)),
        ({"listen": "0.0.0.0:1", "review_token": TOKEN}, {"Authorization": "Bearer wrong"}, (200, 401)),
        ({"review_token": TOKEN}, {"Authorization": f"Bearer {TOKEN}", "Host": "proxy.example"}, (200, 200)),
    ],
)
def test_who_may_read_and_write(serve, settings, headers, statuses):
    url, review = serve(**settings), {"action": "confirm", "event": 1}
    replies = requests.get(url, headers=headers), requests.post(f"{url}/reviews", json=review, headers=headers)
    assert tuple(reply.status_code for reply in replies) == statuses


def test_bad_requests_are_explained_and_change_nothing(serve, catalogue):
    url, episode = serve(), next(catalogue.events(site="JI91J")).id
    for path, status in {
        "events/99": 404,
        f"events/{10**30}.png": 404,
        "events?since=<script>": 400,
        "rates?by=moon": 400,
        "timeline?until=9999": 400,
        "observations/none/X?start=2022": 404,
        "observations/pmse/TRO-VHF?start=2021&end=2022": 400,
        "observations/pmse/X/picture.png?start=2021": 404,
    }.items():
        reply = requests.get(f"{url}/{path}")
        assert (reply.status_code, "<script>" in reply.text) == (status, False), path
    for body, words in (
        ([], "object"),
        ({"action": "confirm", "event": "one"}, "event"),
        ({"action": "confirm", "event": 1, "seen": "earlier"}, "has changed"),
        ({"action": "confirm", "event": 1, "note": "x" * 3000}, "at most"),
        ({"action": "correct", "event": episode, "lassos": [[True, [[0, 0], [1, 1], [0, 1]]]]}, "height against time"),
        ({"action": "undo", "review": 1}, "no standing review"),
    ):
        assert words in requests.post(f"{url}/reviews", json=body).json()["error"]
    assert list(catalogue.query("SELECT * FROM reviews")) == []


def test_the_daemon_and_the_serve_command_both_take_reviews(start_daemon):
    daemon = start_daemon()
    write(daemon.home.inbox("spread-f"), night("SNSN"))
    daemon.wait_for_inputs(4)
    arguments = [*COMMAND, "serve", "--home", daemon.home.root, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as server:
        try:
            for event, url in enumerate((f"{daemon.url}/", server.stdout.readline().split()[-1]), 1):
                assert "JI91J" in requests.get(url).text
                requests.post(f"{url}reviews", json={"action": "reject", "event": event}).raise_for_status()
        finally:
            server.kill()
    assert daemon.events() == []
