"""The real poller against a loopback Data Space, with faults."""

import json
import threading
from contextlib import ExitStack, closing
from datetime import UTC, date, datetime, timedelta

import pytest
from pydantic import ValidationError

from echowatch.errors import SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sar.settings import Box, MapSettings
from echowatch.ingest.sources import copernicus_products
from echowatch.ingest.sources.copernicus import CopernicusSource
from echowatch.ingest.sources.copernicus_login import shared_login
from echowatch.ingest.sources.http import Client, RateLimiter
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.simulate.sar.copernicus_server import PASSWORD, USERNAME, CopernicusServer
from echowatch.simulate.sar.feed import BOX
from tests.land_cover import scenes
from tests.support.polling import DownloadQueue

CONTENT = scenes.acquisition().zipped(scenes.numbers()[:, :99, :99])


class Space(CopernicusServer, DownloadQueue):
    """The server, and the download queue of one area."""

    def __init__(self, stack, folder):
        super().__init__([])
        DownloadQueue.__init__(self, folder / "land-cover/A/copernicus")
        self.log, self.faults, self.options, self.limiter = [], {}, {}, RateLimiter()
        self.url = stack.enter_context(loopback_server(self._with_faults))

    def _with_faults(self, path, query):
        kind = "download" if path.endswith("$value") else path.rpartition("/")[2].partition("(")[0]
        self.log.append((kind, query))
        return self.faults[kind].pop(0) if self.faults.get(kind) else self.respond(path, query)

    def add(self, index, **fields):
        return self.publish(fields.pop("name", scenes.acquisition(index).name), CONTENT, **fields)

    def asked(self, kind):
        return [query for each, query in self.log if each == kind]

    def poll(self):
        """The days of what it delivered."""
        urls = {"url": f"{self.url}odata/v1", "download_url": f"{self.url}odata/v1", "token_url": f"{self.url}token"}
        source, before = (
            CopernicusSource(type="copernicus", since="2014-01-01", **urls | self.options),
            len(self.delivered),
        )
        with closing(Client(self.limiter, 0, threading.Event())) as client:
            source.poll(Site("A", input=MapSettings({"A": Box(*BOX)})), client, self, date(2026, 1, 1))
        assert all(path.read_bytes() == CONTENT for path in self.delivered[before:] if path.exists())
        return [path.parent.name for path in self.delivered[before:]]

    def deliver(self, path):
        self.delivered += [path] * (path not in self.delivered)


@pytest.fixture
def space(tmp_path, monkeypatch):
    monkeypatch.setenv("CDSE_USERNAME", USERNAME)
    monkeypatch.setenv("CDSE_PASSWORD", PASSWORD)
    shared_login.cache_clear()
    with ExitStack() as stack:
        yield Space(stack, tmp_path)


def test_pages_twins_late_scenes_and_any_platform(space, monkeypatch):
    monkeypatch.setattr(copernicus_products, "PAGE", 2)
    name = scenes.acquisition(1).name
    for twin in (name, name[:-4] + "0FF0_COG", name[:-4] + "1234", name.replace("GRDH", "SLC_"), name + "/../x"):
        space.add(1, name=twin)
    space.add(2, name=scenes.acquisition(2, platform="S1E").name)
    assert space.poll() == ["2025-05-27", "2025-05-15"] and space.poll() == []
    space.add(0, PublicationDate=(datetime.now(UTC) - timedelta(hours=1)).isoformat(), Checksum=[], ContentLength=0)
    assert space.poll() == ["2025-05-03"]
    assert (len(space.asked("download")), len(space.asked("token"))) == (3, 1)
    first, *_, last = (query["$filter"] for query in space.asked("Products") if query)
    assert "POLYGON((15.465000 58.482000," in first and "PublicationDate ge 2014" not in last


def test_the_recorded_replies_are_understood(space, sentinel1):
    replies = sentinel1 / "cdse_replies"
    for number in (0, 1):
        record = json.loads((replies / f"odata_grd_product_{number}.json").read_bytes())
        space.records.append(record | {"Id": record["Id"][:-1] + str(number)})
        space.contents[space.records[-1]["Id"]] = CONTENT
    pages = [page.read_bytes() for page in sorted(replies.glob("cdsetool/odata_page_*.json"))]
    space.faults["Products"] = [
        Reply(page.replace(b"https://catalogue.dataspace.copernicus.eu/", space.url.encode())) for page in pages
    ]
    assert space.poll() == [] and len(space.log) == 5 and space.position()["cursor"].startswith("2025")
    space.save_position(None)
    assert space.poll() == ["2024-06-04"]
    space.faults["Products"] = [Reply(pages[0])]
    with pytest.raises(SourceError, match="next page is on another server"):
        space.poll()


def test_tokens_are_refreshed_and_replaced_and_secrets_stay_out_of_messages(space, monkeypatch, tmp_path):
    space.lifetime_s = 1
    for index in range(2):
        space.add(index)
    space.poll()
    space.lifetime_s = 600
    for index in (2, 3):
        space.add(index)
        space.poll()
        space.tokens.clear()
    grants = [query["grant_type"][0] for query in space.asked("token")]
    assert len(space.delivered) == 4 and "".join(grants) == "prrrp"
    space.add(4)
    monkeypatch.setenv("CDSE_PASSWORD", "wrong-secret")
    with pytest.raises(SourceError, match="refused the login") as refusal:
        space.poll()
    assert "wrong-secret" not in str(refusal.value) + space._position
    monkeypatch.delenv("CDSE_PASSWORD")
    with pytest.raises(SourceError, match="set CDSE_PASSWORD"):
        space.poll()
    (tmp_path / "cdse_password").write_text(PASSWORD + "\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    assert space.poll() == ["2025-06-20"]


@pytest.mark.parametrize(
    "answer", [None, Reply(CONTENT), Reply(status=416), Reply(CONTENT[7:], 206, {"Content-Range": "bytes 7-"})]
)
def test_a_broken_download_is_resumed_if_the_server_can(space, answer):
    space.add(0)
    space.faults["download"] = [
        Reply(CONTENT[:9000], headers={"Content-Length": str(len(CONTENT))}),
        *[answer] * bool(answer),
    ]
    with pytest.raises(SourceError, match="broke off"):
        space.poll()
    assert space.poll() == ["2025-05-03"] and space.asked("download")[1].headers["Range"] == "bytes=9000-"
    assert [path.suffix for path in space.folder.glob("*/*")] == [".zip"]


@pytest.mark.parametrize(("listed", "cause"), [({}, "MD5"), ({"Checksum": []}, "CRC"), ({"ContentLength": 5}, "CRC")])
def test_a_damaged_download_is_never_delivered(space, listed, cause):
    space.add(0, **listed)
    space.faults["download"] = [Reply(CONTENT[:20_000] + b"\xff\xff" + CONTENT[20_002:])]
    with pytest.raises(SourceError, match=cause):
        space.poll()
    assert not list(space.folder.glob("*/*")) and space.poll() == ["2025-05-03"]


def test_a_scene_that_keeps_arriving_damaged_stays_an_error_between_its_tries(space):
    space.add(0)
    space.faults["download"] = [Reply(CONTENT[:20_000] + b"\xff\xff" + CONTENT[20_002:])] * 9
    for _ in range(4):
        with pytest.raises(SourceError, match="came damaged"):
            space.poll()
    assert len(space.asked("download")) == 2


def test_offline_and_withdrawn_scenes_hold_up_no_other(space, monkeypatch):
    offline, withdrawn, _ = space.add(0, Online=False), space.add(1, Online=False), space.add(2)
    with pytest.raises(SourceError, match="is offline"):
        space.poll()
    with pytest.raises(SourceError, match="is offline"):
        space.poll()
    assert len(space.delivered) == 1
    offline["Online"] = True
    space.records.remove(withdrawn)
    state = space.position()
    space.save_position(state | {"waiting": {name: each | {"after": 0} for name, each in state["waiting"].items()}})
    assert space.poll() == ["2025-05-03"] and space.position()["waiting"] == {}


def test_too_many_requests_and_nonsense_lose_nothing(space):
    space.add(0)
    space.faults = {"Products": [Reply(b"<html>")], "download": [Reply(status=429, headers={"Retry-After": "600"})]}
    for cause in ("not the catalogue's JSON", "too many requests", "asked for a rest"):
        with pytest.raises(SourceError, match=cause):
            space.poll()
    space.limiter = RateLimiter()
    assert space.poll() == ["2025-05-03"] and len(space.asked("download")) == 2


def test_the_token_follows_redirects_only_within_the_service(space):
    record, reached = space.add(0), []
    with loopback_server(lambda *request: reached.append(request) or Reply()) as elsewhere:
        own = f"/odata/v1/Products({record['Id']})/$value"
        space.faults["download"] = [Reply(status=302, headers={"Location": each}) for each in (elsewhere, own)]
        with pytest.raises(SourceError, match="another server"):
            space.poll()
    assert not reached and space.poll() == ["2025-05-03"]
    source = CopernicusSource(type="copernicus")
    urls = [
        "https://zipper.dataspace.copernicus.eu/",
        "http://zipper.dataspace.copernicus.eu/",
        "https://dataspace.copernicus.eu.example.org/",
    ]
    assert list(map(source.may_send_token, urls)) == [True, False, False]
    with pytest.raises(ValidationError, match="must be https"):
        CopernicusSource(type="copernicus", token_url="http://example.org/")


def test_downloads_keep_to_the_budget_and_areas_share_them(space):
    space.options = {"disk_budget_gb": 2.5 * len(CONTENT) / 1e9}
    for index in range(3):
        space.add(index)
    with pytest.raises(SourceError, match="not mapped yet"):
        space.poll()
    space.finished = space.delivered[:1]
    assert space.poll() == ["2025-05-03"] and [path.exists() for path in space.delivered] == [False, True, True]
    space.records.pop()
    space.folder, space._position = space.folder.parents[1] / "B/copernicus", "null"
    assert len(space.poll()) == 2 and len(space.asked("download")) == 3
