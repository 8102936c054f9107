"""Finding and reading in the pages, and what they tell the operator."""

import html
import re
import socket
import threading
from contextlib import closing

import numpy as np
import pytest
import requests
from playwright.sync_api import expect

from echowatch.api import open_catalog
from echowatch.api.reviewing import write_transaction
from echowatch.catalog.queries import overview
from echowatch.ingest.sources import http
from echowatch.settings.home import Home
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.web.time_axis import TimeAxis
from tests.spread_f.files import night
from tests.support.daemon import echowatch, wait_for
from tests.support.files import write
from tests.support.gestures import PHONE, press

pytest_plugins = ["tests.support.observatory", "tests.support.pages"]


def text_of(reply):
    return " ".join(re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", reply.text).split())


@pytest.mark.parametrize("options", [{}, PHONE | {"color_scheme": "dark"}], ids=["desktop", "dark phone"])
def test_every_page_fits_and_shows_its_picture(new_page, catalogue, options):
    page, events = new_page(**options), {event.stream: f"/events/{event.id}" for event in catalogue.events()}
    for path in (
        *("/", "/faults", "/unusable", "/timeline", "/timeline?days=3653", "/events", "/rates", "/rates?by=day"),
        *("/review?of=soundings", "/nights", "/soundings"),
        "/observations/spread-f/JI91J?start=2022-01-01T00:15",
        "/observations/pmse/TRO-VHF?start=2020&end=2020-01-01",
        *events.values(),
    ):
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], path
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 600)"), path
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.findall(r"\d+", paper)[0]) < 128) == ("color_scheme" in options)


def test_on_a_phone_the_climatology_has_numbers_and_the_bars_can_be_tapped(new_page, catalogue):
    page = new_page(**PHONE)
    page.goto("/rates?site=JI91J")
    cell = page.locator(".climatology a").first
    assert min(cell.bounding_box()[side] for side in ("width", "height")) >= 24
    expect(cell).to_have_css("font-size", "13px")
    expect(page.locator(".scale")).to_be_visible()
    page.goto("/rates?site=JI91J&by=day")
    with page.expect_navigation():
        page.locator("td svg").first.tap()
    expect(page.locator("h1")).to_have_text("2 events")
    page.goto("/timeline?site=XY123&days=30")
    box = page.locator(".lane rect").bounding_box()
    with page.expect_navigation():
        page.touchscreen.tap(box["x"] - 12, box["y"] + 5)
    assert page.url.endswith(f"/events/{next(catalogue.events(site='XY123')).id}")


def test_from_a_site_to_its_climatology_to_the_events_of_one_cell(page):
    page.goto("/")
    expect(page.locator(".card", has_text="JI91J")).to_contain_text("days old")
    page.locator(".card", has_text="JI91J").get_by_text("Rates").click()
    page.get_by_role("link", name="75", exact=True).click()
    expect(page.locator("td a")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_text("CSV").click()
    assert len(download.value.path().read_text().splitlines()) == 2
    page.locator("td a").click()
    expect(page.locator("#soundings a")).to_have_count(3)
    marked = page.locator("#picture").screenshot()
    page.keyboard.press("m")
    page.locator("#picture").evaluate("image => image.decode()")
    assert page.locator("#picture").screenshot() != marked


def test_a_mistyped_filter_is_marked_in_a_form_that_keeps_the_rest(page):
    page.goto("/events?site=JI91J")
    for name, text in {"min_duration": "30", "hours": "18:00-02:00", "months": "dec"}.items():
        page.locator(f"[name={name}]").fill(text)
    press(page, "Enter")
    expect(page.get_by_role("alert")).to_contain_text("min-duration")
    expect(page.locator("[aria-invalid]")).to_have_value("30")
    page.locator("[aria-invalid]").fill("30 min")
    press(page, "Enter")
    expect(page.locator("h1")).to_have_text("1 event")
    expect(page.locator("[name=hours]")).to_have_value("18:00-02:00")


@pytest.mark.parametrize("path", ["timeline", "events", "rates", "review", "unusable"])
def test_every_page_keeps_its_form_and_reports_a_filter_that_it_does_not_apply(url, path):
    reply = requests.get(f"{url}/{path}?since=yesterweek&until=2022")
    assert reply.status_code == 400 and 'value="yesterweek"' in reply.text and 'value="2022"' in reply.text
    assert "does not apply min_durtion=1h" in text_of(requests.get(f"{url}/{path}?min_durtion=1h"))


def test_filters_are_both_applied_and_shown(url, home):
    def get(path):
        return requests.get(f"{url}/{path}")

    both = get("events?site=JI91J&site=XY123&max_duration=30min")
    assert "2 events" in text_of(both) and 'value="30min"' in both.text and "selected>JI91J,XY123" in both.text
    timeline = get("timeline?site=JI91J&site=XY123&max_duration=30min")
    assert timeline.text.count("<rect") == 2 and 'value="30min"' in timeline.text
    assert "2022-01-01 01:45 to 2022-01-01 02:00 UTC" in timeline.text
    assert get("rates?site=JI91J&site=XY123").text.count('class="climatology"') == 2
    assert "does not apply min_score=0.5" in text_of(get("rates?min_score=0.5"))
    with write_transaction(Home(home)) as db:
        db.execute("UPDATE coverage SET score = 0.5 WHERE NOT usable")
    assert "2022-01-01 01:30" in text_of(get("review?of=soundings&since=2021"))
    assert "Nothing is left" in text_of(get("review?of=soundings&since=2023"))


def test_a_list_is_counted_and_sorted_and_its_links_keep_the_dates(page, catalogue):
    events = list(catalogue.events(since="2021", until="2022"))
    page.goto("/events?since=2021&until=2022")
    expect(page.locator("h1")).to_have_text(f"{len(events)} events")
    expect(page.locator("table")).to_contain_text("Jicamarca (JI91J)")
    for is_descending in (True, False):
        page.get_by_role("link", name="Duration").click()
        ids = [int(text.split()[-1]) for text in page.locator("td a").all_inner_texts()]
        assert [catalogue.event(each).duration for each in ids] == sorted(
            (e.duration for e in events), reverse=is_descending
        )
    page.get_by_role("link", name="Timeline").click()
    expect(page.locator("h1")).to_have_text("2021-01-01 00:00 to 2023-01-01 00:00 UTC")
    page.get_by_role("link", name="Jicamarca").click()
    page.locator(".lane a").click()
    expect(page.locator("h1")).to_contain_text("2021-12-01")


@pytest.mark.parametrize("by", ["climatology", "day", "hour", "total"])
def test_each_rate_links_to_the_events_that_it_counts(url, catalogue, by):
    page = requests.get(f"{url}/rates?site=JI91J&since=2021-12-31&by={by}").text.partition("<table")[2]
    links = dict.fromkeys(map(html.unescape, re.findall(r'href="(/events\?[^"]+)"', page)))
    listed = ["No event matches" not in requests.get(url + link).text for link in links]
    rates = [rate for rate in catalogue.rates(by, site="JI91J", since="2021-12-31") if rate.at_least is not None]
    rates.sort(key=lambda rate: (rate.bin.get("month", 0), (rate.bin.get("hour", 0) + 12) % 24))
    assert listed == [rate.detected_h > 0 for rate in rates] and any(listed)
    assert all("since=2021-12-31" in link for link in links)


def test_a_rate_comes_with_its_unusable_time_and_bounds(url, catalogue):
    (rate,), words = catalogue.rates("total", site="JI91J"), text_of(requests.get(f"{url}/rates?site=JI91J"))
    assert "50.0% of 2.0 usable hours" in words and "bounds 44.4% and 55.6%" in words
    assert next(iter(rate.unusable_reasons)) in words


@pytest.mark.parametrize(
    ("start", "end", "labels"),
    [
        ("2021-12-31T18", "2022-01-01T02", ["18:00 31 Dec 2021", "19:00", "00:00 01 Jan 2022"]),
        ("2021-12-29", "2022-01-03", ["00:00 29 Dec 2021", "12:00"]),
        ("2021-12-25", "2022-01-03", ["25 Dec 2021", "26 Dec", "01 Jan 2022"]),
        ("1968-10-15", "1969-06-01", ["Nov 1968", "Dec", "Jan 1969"]),
        ("2012-01-01", "2022-01-01", ["2012", "2021"]),
    ],
)
def test_the_timelines_ticks_name_the_month_and_the_year(start, end, labels):
    ticks = TimeAxis(*np.array([start, end], "datetime64[s]").astype(int).tolist()).ticks()
    assert set(labels) <= {f"{tick.label} {tick.below}".strip() for tick in ticks}


def test_the_operator_sees_the_folders_a_feed_that_never_delivered_and_every_rejected_file(start_daemon, tmp_path):
    with loopback_server(lambda path, query: Reply(status=403)) as archive:
        source = f'type = "noaa"\nurl = "{archive}"\ninterval_seconds = 0.1\npause_seconds = 0'
        daemon = start_daemon(tmp_path / "new", settings=f"[[streams.spread-f.sites.JI91J.sources]]\n{source}")

        def failures():
            return [source for source in daemon.status()["sources"] if source["error"]]

        since = wait_for(failures)[0]["failing_since"]
        wait_for(lambda: daemon.metric("source_errors_total", source="noaa") > 3)
        assert failures()[0]["failing_since"] == since
        words = text_of(requests.get(daemon.url))
    assert "no observations yet" in words and str(daemon.home.inbox("pmse")) in words
    assert re.search(r"Jicamarca \(JI91J\) no data yet .* noaa failing since 20.* UTC: .*HTTP 403. It has never", words)
    files = {f"bad/{number}.png": b"junk %d" % number for number in range(7)}
    folder = write(tmp_path / "archive", files | night("U"))
    echowatch("backfill", "spread-f", folder, "--home", daemon.home.root, "--workers", 1, status=1)
    assert text_of(requests.get(f"{daemon.url}/faults?stream=spread-f")).count(f"in {folder / 'bad'} rejected") == 7
    assert "No input" in text_of(requests.get(f"{daemon.url}/faults?stream=pmse"))
    with open_catalog(daemon.home.root) as catalogue:
        (unusable,) = catalogue.query("SELECT reason FROM coverage")
    assert f"{next(iter(night('U')))} unsure {unusable['reason']}" in text_of(requests.get(f"{daemon.url}/unusable"))


def test_a_server_that_hangs_is_told_from_one_that_refuses(monkeypatch):
    monkeypatch.setattr(http, "TIMEOUTS_S", (1, 0.05))
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(backoff_factor=0))
    with closing(http.Client(http.RateLimiter(), 0, threading.Event())) as client, socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        request = http.Request(f"http://127.0.0.1:{server.getsockname()[1]}/")
        with pytest.raises(http.Unavailable, match="connection was refused"):
            client.text(request)
        server.listen()
        with pytest.raises(http.Unavailable, match="server hangs"):
            client.text(request)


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


def test_an_unusable_file_is_listed_once_however_many_records_it_has(new_bench, pmse_engine, eiscat):
    """The samples are the two UHF files of 2021-03-10 and 2021-03-09 in geospacelab, whose gates are too coarse."""
    files = sorted((eiscat / "geospacelab").glob("EISCAT_2021-03-*_beata_ant@uhfa.hdf5"), reverse=True)
    bench = new_bench(pmse_engine)
    bench.feed({path.name: path.read_bytes() for path in files})
    with bench.catalog.read() as db:
        listed = overview.latest_unusable(db, 100)
    assert [row["name"] for row in listed] == [path.name for path in files] and "coarser" in listed[0]["reason"]
    assert bench.rows("SELECT count(*) FROM coverage")[0][0] > 100
