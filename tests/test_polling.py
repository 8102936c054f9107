"""The real daemon and `doctor --online`, against stand-ins that have the services' limits."""

import re
import time
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from echowatch.api import open_catalog
from echowatch.simulate.insects.cloudnet_portal import CloudnetPortal
from echowatch.simulate.insects.files import netcdf_file
from echowatch.simulate.ionograms.archives import GiroArchive, NoaaArchive
from echowatch.simulate.loopback import Reply, loopback_server
from tests.faults.test_servers import ACCOUNT, Archives
from tests.insects import nights
from tests.land_cover import scenes
from tests.spread_f.files import picture
from tests.support.daemon import echowatch, wait_for
from tests.support.poison import starting_with

STATIONS = ("JI91J", "SAA0K", "FZA0M")
ONLY_IONOGRAMS = "".join(f"streams.{name}.enabled = false\n" for name in ("pmse", "insects", "land-cover"))
CELESTRAK = (
    "BEGIN OBSERVED\n2021 06 01 2561 21  7 10  3  3  7  7 10 13  60   3   4   2   2   3   3   4   5   3 0.1 0  23"
    "  77.3 0  79.0  77.1  75.2  76.9  76.3\nEND OBSERVED\n"
)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda respond: stack.enter_context(loopback_server(respond))


def ago(minutes):
    return datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=minutes)


def source(site, kind, url, more="", stream="spread-f"):
    return f'[[streams.{stream}.sites.{site}.sources]]\ntype = "{kind}"\nurl = "{url}"\n{more}\n'


def newest(daemon):
    return {each["site"]: datetime.fromisoformat(each["newest"]) for each in daemon.status()["sites"]}


def giro_with_two_days(**limits):
    giro, latest = GiroArchive(**limits), ago(30)
    for station in STATIONS:
        for step in range(2 * 96):
            giro.publish(station, latest - timedelta(minutes=15 * step), picture("N"))
    return giro, latest


def test_at_giros_own_limits_three_stations_with_backlogs_show_their_newest_soundings(start_daemon, serve):
    giro, latest = giro_with_two_days()
    url = serve(giro.respond)
    daemon = start_daemon(settings=ONLY_IONOGRAMS + "".join(source(each, "giro", url) for each in STATIONS))
    wait_for(lambda: newest(daemon) == dict.fromkeys(STATIONS, latest))
    assert giro.refusals == 0 and daemon.status()["inputs"]["done"] < 30


def test_new_soundings_pass_the_backlog_and_no_request_is_refused(start_daemon, serve, tmp_path):
    """GIRO's limits and the default settings, a hundred times as fast."""
    giro, _ = giro_with_two_days(refill_s=0.2)
    url, pace = serve(giro.respond), "pause_seconds = 0.25\ninterval_seconds = 3"
    hook = starting_with(tmp_path, "from echowatch.ingest.sources import http\nhttp.LEAST_CATCH_UP_S = 0.3")
    settings = ONLY_IONOGRAMS + "".join(source(each, "giro", url, pace) for each in STATIONS)
    daemon = start_daemon(settings=settings, env={"PYTHONPATH": hook})
    for latest in (ago(20), ago(10), ago(1)):
        for station in STATIONS:
            giro.publish(station, latest, picture("N"))
        wait_for(lambda latest=latest: newest(daemon) == dict.fromkeys(STATIONS, latest))
    polled = [each for each in daemon.status()["sources"] if each["source"] == "giro"]
    assert [("catching up" in each["error"], each["succeeded"]) for each in polled] == [(True, None)] * 3
    assert giro.refusals == 0 == daemon.metric("source_errors_total", site="JI91J")


def test_giro_is_asked_only_for_the_soundings_that_noaa_lacks(start_daemon, serve):
    noaa, giro, asked = NoaaArchive(), GiroArchive(), Counter()
    for step in range(12):
        giro.publish("JI91J", when := ago(15 * step + 5), picture("N"))
        if step not in (0, 7):
            noaa.publish("JI91J", when, picture("N"))
    url = serve(lambda path, query: asked.update([path]) or giro.respond(path, query))
    settings = source("JI91J", "giro", url) + source("JI91J", "noaa", serve(noaa.respond), "pause_seconds = 0.05")
    daemon = start_daemon(settings=ONLY_IONOGRAMS + settings)
    wait_for(lambda: sum(bool(each["succeeded"] and each["site"]) for each in daemon.status()["sources"]) == 2)
    daemon.wait_for_inputs(12)
    assert asked == {"/ionoweb/ionolist": 1, "/ionoweb/ionoimage": 2}


def test_a_cloudnet_day_that_is_replaced_as_it_grows_gives_the_last_versions_events(start_daemon, serve):
    portal, day = CloudnetPortal(), datetime.fromtimestamp(nights.EVENING, UTC)

    def publish(hours, product, height, minute):
        content = netcdf_file(nights.night(nights.layer(nights.hours(hours), 1, 5, height)))
        portal.publish("delta", day.date(), product, content, day + timedelta(minutes=minute))

    publish(3, "categorize", 500, 1)
    publish(6, "classification", 1200, 9)
    timing = f"since = {day.date()}\ninterval_seconds = 0.2\npause_seconds = 0"
    daemon = start_daemon(settings=source("DELTA", "cloudnet", serve(portal.respond), timing, "insects"))
    daemon.wait_for_inputs(1)
    assert [round(each["mean_height_m"], -2) for each in daemon.events()] == [500]
    publish(6, "categorize", 800, 2)
    wait_for(lambda: [round(each["mean_height_m"], -2) for each in daemon.events()] == [800])
    assert [path.name for path in daemon.home.downloads.rglob("*.nc")] == [
        f"{day:%Y%m%d}_delta_categorize.{day + timedelta(minutes=2):%Y%m%d%H%M%S}.nc"
    ]


def test_the_indices_are_fetched_once_in_three_hours_even_across_restarts(start_daemon, serve):
    asked = []
    url = serve(lambda path, _: asked.append(path) or Reply(CELESTRAK.encode()))
    daemon = start_daemon(settings=f'{ONLY_IONOGRAMS}[indices]\ntype = "celestrak"\nurl = "{url}"')
    wait_for(lambda: any(each["stream"] == "indices" and each["succeeded"] for each in daemon.status()["sources"]))
    daemon.terminate()
    daemon = start_daemon()
    time.sleep(0.5)
    with open_catalog(daemon.home.root) as catalogue:
        assert [row["value"] for row in catalogue.query("SELECT value FROM indices WHERE name = 'f107'")] == [75.2]
    assert asked == ["/SW-All.txt"]


def test_doctor_online_fetches_and_reads_one_file_of_each_source_and_keeps_nothing(tmp_path, serve, monkeypatch):
    archives, portal = Archives(), CloudnetPortal()
    archives.publish(time.time() // 86_400 * 86_400 - 86_400, "SSS")
    portal.publish("delta", ago(0).date(), "categorize", b"CDF\x01 and then nonsense", ago(0))
    scenes.terrain(tmp_path)
    for name, value in ACCOUNT.items():
        monkeypatch.setenv(name, value)
    with ExitStack() as stack:
        settings = 'listen = "127.0.0.1:0"\n' + archives.serve(stack)
        settings += source("DELTA", "cloudnet", url := serve(portal.respond), stream="insects")
        settings += source("TYPO", "cloudnet", url, stream="insects")
        settings += source("FZA0M", "giro", serve(GiroArchive().respond))
        (tmp_path / "echowatch.toml").write_text(settings)
        report = echowatch("doctor", "--online", "--home", tmp_path, status=1).stdout
    for line in (
        r"ok +spread-f JI91J noaa +fetched JI91J_\d{7}003000_IO.PNG .* with data for JI91J up to",
        r"ok +spread-f SAA0K giro +fetched SAA0K_\d{7}003000",
        r"ok +pmse TRO-UHF madrigal +fetched MAD6400",
        r"ok +land-cover VALLEY copernicus +fetched S1",
        r"FAIL +insects DELTA cloudnet +fetched .* but it cannot be read",
        r"FAIL +insects TYPO cloudnet .* set `site_id`",
        r"note +spread-f FZA0M giro +it answers, but lists no file",
    ):
        assert re.search(line, report), report
    assert not {"catalog.db", "downloads", "maps"} & {path.name for path in tmp_path.iterdir()}
