"""The live page, in a real browser."""

import time

import pytest
import requests
from playwright.sync_api import expect

from tests.forecast.stepped import SteppedForecasts
from tests.support.gestures import PHONE

pytest_plugins = ["tests.support.observatory", "tests.support.pages"]

WAIT_MS = 60_000
HAS_PICTURE = "document.getElementById('picture').naturalWidth > 600"


@pytest.mark.parametrize("options", [{}, PHONE | {"color_scheme": "dark"}], ids=["desktop", "dark phone"])
def test_each_stream_shows_its_newest_data_and_its_events(new_page, catalogue, options):
    page = new_page(**options)
    for stream, site in {event.stream: event.site for event in catalogue.events() if event.site != "XY123"}.items():
        page.goto(f"/live?stream={stream}")
        assert page.url.endswith(f"/live/{stream}/{site}") and page.evaluate(HAS_PICTURE)
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
        for event in catalogue.events(stream=stream, site=site):
            expect(page.locator(f"a[href='/events/{event.id}']")).to_be_visible()
        expect(page.get_by_text("The chance of spread-F")).to_have_count(int(stream == "spread-f"))


def test_it_follows_the_night_by_itself_and_says_when_it_cannot(page, serve, new_home, monkeypatch):
    forecasts = SteppedForecasts(new_home("spread-f"))
    forecasts.at(-1, 0)
    monkeypatch.setattr("echowatch.web.live_page.time", type("Time", (), {"time": lambda: forecasts.now}))
    page.clock.install(time=time.time())
    page.goto(serve(forecasts.home.root) + "/live")
    expect(page.get_by_text("No data yet")).to_be_visible()
    expect(page.locator("#basis")).to_contain_text("radar and not from an ionosonde")

    forecasts.deliver("NNUSS")
    forecasts.at(1)
    page.clock.fast_forward(11_000)
    expect(page.locator("#verdict")).to_contain_text("spread-f", timeout=WAIT_MS)
    assert page.evaluate(HAS_PICTURE)
    expect(page.locator(".values dd").first).to_contain_text("km")
    expect(page.locator(".verdicts rect")).to_have_class(["clear", "clear", "unusable", "found", "found"])
    ((chance,),) = forecasts.rows("probability", "at = 1 AND hour = 1")
    expect(page.locator(".chances .now b")).to_have_text(f"{100 * chance:.0f}")
    expect(page.locator(".chances .past i.event")).to_have_count(1)
    expect(page.locator("#skill")).to_contain_text(f"{forecasts.metrics()['skill', 'starting']:.2f}")

    page.route("**/live/**", lambda route: route.abort())
    page.clock.fast_forward(11_000)
    expect(page.locator("#offline")).to_be_visible(timeout=WAIT_MS)
    page.unroute("**/live/**")
    page.clock.fast_forward(11_000)
    expect(page.locator("#offline")).to_be_hidden(timeout=WAIT_MS)


def test_a_site_is_found_by_its_name_or_former_code(url, command):
    command("sites rename XY123 NEW1 --yes")
    for asked, code in (("jicamarca", "JI91J"), ("XY123", "NEW1")):
        reply = requests.get(f"{url}/live/spread-f/{asked}", timeout=60)
        assert reply.ok and reply.url.endswith(code) and "No forecast has been issued" in reply.text
    for path in ("spread-f/NOWHERE", "nothing/JI91J", "pmse/JI91J", "spread-f/%3C%3E"):
        assert requests.get(f"{url}/live/{path}", timeout=60).status_code == 404
