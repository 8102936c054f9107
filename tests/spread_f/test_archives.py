import bz2
import gzip
import re
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta
from functools import partial

import pytest

from echowatch.errors import SourceError
from echowatch.ingest.sources.giro import GiroSource
from echowatch.ingest.sources.http import Behind
from echowatch.ingest.sources.noaa import NoaaSource
from echowatch.simulate.ionograms.archives import GiroArchive, NoaaArchive
from echowatch.simulate.loopback import Reply, loopback_server
from tests.spread_f.files import picture
from tests.support.polling import Poller

NEW_YEAR = datetime(2022, 1, 1, 0, 3, 4, tzinfo=UTC)
TODAY = NEW_YEAR.date()
PNG = picture("U")


@pytest.fixture
def poller(tmp_path):
    with ExitStack() as stack:

        def make(archive, **settings):
            kind, source = ("giro", GiroSource) if isinstance(archive, GiroArchive) else ("noaa", NoaaSource)
            return Poller(stack, tmp_path, archive, "JI91J", lambda url: source(type=kind, url=url, **settings))

        yield make


def days(count):
    return NEW_YEAR + timedelta(count)


@pytest.mark.parametrize("order", ["data/{station}/{year}/individual", "data/{station}/individual/{year}"])
def test_noaa_in_either_path_order_across_the_new_year(poller, order):
    archive = NoaaArchive(order)
    for folder, ending in (
        ("image", "_IO.PNG"),
        ("image", "_EDP.PNG"),
        ("ionogram", ".RSF"),
        ("scaled", ".SAO"),
        ("drift", ".DFT"),
    ):
        archive.publish("JI91J", days(-1), PNG, folder, ending)
    noaa = poller(archive)
    assert noaa.poll(TODAY) == ["JI91J_2021365000304.RSF", "JI91J_2021365000304_IO.PNG", "JI91J_2021365000304.SAO"]
    archive.publish("JI91J", days(0), PNG)
    assert noaa.poll(TODAY) == ["JI91J_2022001000304_IO.PNG"]
    assert not any("_EDP" in path for path in noaa.requests)


def test_noaa_fetches_compressed_files_but_not_their_by_products_or_twins(poller):
    archive = NoaaArchive()
    for folder, ending in (("image", "_IO.PNG"), ("image", "_EDP.PNG.gz"), ("image", "_IO.PNG.gz")):
        archive.publish("JI91J", days(0), PNG, folder, ending)
    archive.publish("JI91J", days(0), bz2.compress(b"CDF"), "ionogram", ".ngi.bz2")
    archive.publish("JI91J", days(0), gzip.compress(bytes(2**26 + 1), 1), "scaled", ".SAO.GZ")
    assert [name[19:] for name in poller(archive).poll(TODAY)] == [".ngi.bz2", "_IO.PNG", ".SAO.GZ"]


def test_noaa_day_000_is_the_end_of_the_year(poller):
    archive = NoaaArchive()
    archive.files["/data/JI91J/2021/individual/000/image/JI91J_2021000235500_IO.PNG"] = PNG
    assert poller(archive).poll(TODAY) == ["JI91J_2021000235500_IO.PNG"]


@pytest.mark.parametrize("archive_type", [NoaaArchive, partial(GiroArchive, burst=1e9)], ids=["noaa", "giro"])
class TestEitherArchive:
    def test_late_files_are_fetched_and_nothing_twice(self, poller, archive_type):
        archive = archive_type()
        archive.publish("JI91J", days(0), PNG)
        feed = poller(archive)
        assert (len(feed.poll(TODAY)), feed.poll(TODAY)) == (1, [])
        archive.publish("JI91J", days(-2), PNG)
        assert feed.poll(TODAY) == ["JI91J_2021364000304_IO.PNG"]

    @pytest.mark.parametrize("unfinished", [gzip.compress(PNG, mtime=0)[:-9], gzip.compress(PNG[:-20], mtime=0)])
    def test_a_compressed_picture_is_taken_only_when_it_is_whole(self, poller, archive_type, unfinished):
        archive = archive_type()
        archive.publish("JI91J", days(0), gzip.compress(PNG))
        clean, feed = poller(archive), poller(archive)
        clean.poll(TODAY)
        download = next(number for number, path in enumerate(clean.requests) if re.search("ionoimage|PNG", path))
        feed.faults = {download: Reply(unfinished)}
        with pytest.raises(SourceError, match="incomplete"):
            feed.poll(TODAY)
        assert feed.poll(TODAY) == ["JI91J_2022001000304_IO.PNG"]

    def test_downtime_is_caught_up_and_old_days_are_not_listed_again(self, poller, archive_type):
        archive = archive_type()
        archive.publish("JI91J", days(0), PNG)
        feed = poller(archive)
        feed.poll(TODAY)
        for count in range(1, 41):
            archive.publish("JI91J", days(count), PNG)
        assert len(feed.poll(days(40).date())) == 40
        assert (feed.poll(days(40).date()), len(feed.requests) < 10) == ([], True)

    def test_the_newest_come_first_and_a_backlog_is_resumed_behind_them(self, poller, archive_type):
        archive = archive_type()
        for hours in range(0, 40 * 24, 12):
            archive.publish("JI91J", NEW_YEAR - timedelta(hours=hours), PNG)
        feed = poller(archive, since=date(2021, 11, 1))
        for new in (1, 2):
            archive.publish("JI91J", NEW_YEAR + timedelta(hours=new), PNG)
            with pytest.raises(Behind):
                feed.poll(TODAY, catch_up_s=0)
        assert [path.name[6:15] for path in feed.delivered] == ["202200101", "202200100", "202136512", "202200102"]
        rest = feed.poll(TODAY)
        assert (len(rest), rest, feed.position()["backlog"]) == (78, sorted(rest, reverse=True), [])

    def test_a_position_from_an_earlier_version_is_carried_on(self, poller, archive_type):
        archive = archive_type()
        for count in (-60, -50, -30, 0):
            archive.publish("JI91J", days(count), PNG)
        feed = poller(archive)
        feed.save_position({"from": str(days(-31).date()), "retry": [str(days(-60).date())], "since": None})
        assert [name[6:13] for name in feed.poll(TODAY)] == ["2022001", "2021336", "2021306"]

    def test_an_archive_that_runs_weeks_behind_loses_nothing(self, poller, archive_type):
        archive = archive_type()
        archive.publish("JI91J", days(0), PNG)
        feed = poller(archive)
        for count in (0, 10, 20):
            feed.poll(days(count).date())
        archive.publish("JI91J", days(1), PNG)
        assert feed.poll(days(30).date()) == ["JI91J_2022002000304_IO.PNG"]

    @pytest.mark.parametrize(
        "fault",
        [
            Reply(b"", 429, {"Retry-After": "0"}),
            Reply(b"", 403),
            Reply(b""),
            Reply(b'<html><a href="/">Down for maintenance</a></html>'),
            Reply(b"\x89PNG cut off"),
            Reply(b"{", 200, {"Content-Length": "500"}),
        ],
    )
    def test_a_failure_of_any_one_request_is_an_error_and_loses_nothing(self, poller, archive_type, fault):
        archive = archive_type()
        for count in (-20, -10, 0):
            archive.publish("JI91J", days(count), PNG)
        clean = poller(archive, since=date(2021, 12, 1))
        expected = sorted(clean.poll(TODAY))
        for number in range(len(clean.requests)):
            feed = poller(archive, since=date(2021, 12, 1))
            feed.faults = {number: fault}
            with pytest.raises(SourceError):
                feed.poll(TODAY)
            feed.poll(TODAY)
            assert sorted(path.name for path in feed.delivered) == expected
            assert [path.read_bytes() for path in feed.folder.rglob("*.*")] == [PNG] * 3


def test_files_that_keep_failing_wait_behind_the_rest_of_the_backlog(poller):
    archive = GiroArchive()
    for hours in range(8):
        archive.publish("JI91J", NEW_YEAR - timedelta(hours=hours), b"" if hours == 4 else PNG)
    giro = poller(archive)
    for new in (0, 1):
        archive.publish("JI91J", NEW_YEAR - timedelta(hours=9 + new), PNG)
        giro.faults = {1: Reply(PNG)} if new else {}
        with pytest.raises(SourceError, match=r"2021365200304_IO.* arrived empty"):
            giro.poll(TODAY)
    assert (len(giro.delivered), len(giro.requests)) == (9, 3)


def test_a_station_with_only_unwanted_folders_is_told(poller):
    archive = NoaaArchive()
    archive.publish("JI91J", days(0), PNG, "scaled", ".SAO")
    with pytest.raises(SourceError, match="has only scaled"):
        poller(archive, folders=["image"]).poll(TODAY)


def test_a_passing_server_error_is_retried_within_the_poll(poller):
    archive = GiroArchive()
    archive.publish("JI91J", days(0), PNG)
    giro = poller(archive)
    giro.faults = {0: Reply(b"", 504)}
    assert len(giro.poll(TODAY)) == 1


def test_after_a_429_the_server_is_left_alone(poller):
    giro = poller(GiroArchive())
    giro.faults = {0: Reply(b"", 429, {"Retry-After": "600"})}
    for reason in ("HTTP 429", "asked for a rest"):
        with pytest.raises(SourceError, match=reason):
            giro.poll(TODAY)
    assert giro.requests == []


def test_a_station_that_noaa_lacks_is_an_error(poller):
    with pytest.raises(SourceError, match="no folder for JI91J"):
        poller(NoaaArchive()).poll(TODAY)


def test_links_and_redirects_lead_nowhere_else(poller, tmp_path):
    visits = []
    with loopback_server(lambda path, query: visits.append(path) or Reply(PNG)) as elsewhere:
        archive = NoaaArchive()
        folder = archive.publish("JI91J", days(0), PNG).rpartition("/")[0]
        noaa = poller(archive, since=TODAY)
        hrefs = (
            "../",
            "../../../JI91J_2022001000000_IO.PNG",
            "JI91J_2022001%2F..%2F..%2Fx.PNG",
            f"{elsewhere}JI91J_2022001000001_IO.PNG",
        )
        noaa.faults = {3: Reply("".join(f'<a href="{href}">' for href in hrefs).encode())}
        assert (noaa.poll(TODAY), noaa.requests[3]) == ([], f"{folder}/")
        noaa.faults = {0: Reply(b"", 302, {"Location": elsewhere})}
        with pytest.raises(SourceError, match="another server"):
            noaa.poll(TODAY)
    assert visits == []
