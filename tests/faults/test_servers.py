"""The four kinds of archive, misbehaving in front of the real daemon."""

import random
import socket
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime

import pytest

from echowatch.core.times import DAY_S, iso
from echowatch.ingest.sources import http, session
from echowatch.simulate.eiscat.feed import MadrigalServer
from echowatch.simulate.ionograms.archives import GiroArchive, NoaaArchive
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.simulate.sar.copernicus_server import PASSWORD, USERNAME, CopernicusServer
from tests.faults import rig
from tests.land_cover import scenes
from tests.support.daemon import wait_for
from tests.support.poison import starting_with

IMPATIENT = """
from echowatch.ingest.sources import http, session
http.TIMEOUTS_S, session.GRACE_S, http.RETRY = (5, 1), 0.5, http.RETRY.new(total=0)
"""
ACCOUNT = {"CDSE_USERNAME": USERNAME, "CDSE_PASSWORD": PASSWORD}
ESCAPES = '<a href="../../../../../../../JI91J_2021152000000_IO.PNG"><a href="JI91J_2021152%2F..%2F..%2F..%2Fx.PNG">'


class Archives:
    def __init__(self):
        self.noaa, self.giro, self.madrigal = NoaaArchive(), GiroArchive(burst=1e9), MadrigalServer()
        self.copernicus, self.published = CopernicusServer([]), 0

    def publish(self, midnight, marks="S", has_scene=True):
        for at, content in rig.soundings(midnight, marks).items():
            self.noaa.publish("JI91J", at, content)
            self.giro.publish("SAA0K", at, content)
        day = datetime.fromtimestamp(midnight, UTC)
        self.madrigal.publish(72, day.date(), rig.radar_run(midnight, site="TRO-UHF"), day)
        if has_scene:
            self.copernicus.publish(*rig.scene(midnight + 3600), PublicationDate=iso(midnight + 7200))
        self.published += 2 * len(marks) + 1 + has_scene

    def serve(self, stack, spoil=lambda name, reply: reply, every_s=0.1, since=None):
        """Gives the settings. `spoil` may change any reply."""

        def source(stream, site, name):
            respond = getattr(self, name).respond
            urls[name] = url = stack.enter_context(loopback_server(lambda *asked: spoil(name, respond(*asked))))
            table = f'[[streams.{stream}.sites.{site}.sources]]\ntype = "{name}"\nurl = "{url}{below.get(name, "")}"\n'
            return f"{table}interval_seconds = {every_s}\npause_seconds = 0\n" + f"since = {since}\n" * bool(since)

        urls, below = {}, {"copernicus": "odata/v1/"}
        return "".join(
            [
                *(rig.VALLEY, source("land-cover", "VALLEY", "copernicus")),
                'download_url = "{copernicus}odata/v1/"\ntoken_url = "{copernicus}token"\n'.format(**urls),
                *(source("spread-f", "JI91J", "noaa"), source("spread-f", "SAA0K", "giro")),
                source("pmse", "TRO-UHF", "madrigal"),
                'user_fullname = "A"\nuser_email = "a@example.org"\nuser_affiliation = "B"\n',
            ]
        ).replace("sites.VALLEY.bbox", "[streams.land-cover.sites.VALLEY]\nbbox")


def misdeeds(elsewhere):
    def cut(reply):
        return reply._replace(body=reply.body[: len(reply.body) // 2])

    return {
        "stall": lambda reply: reply._replace(pause_s=2),
        "trickle": lambda reply: reply._replace(pause_s=0.05),
        "truncate": lambda reply: cut(reply)._replace(
            headers={**(reply.headers or {}), "Content-Length": str(len(reply.body))}
        ),
        "redirect": lambda _: Reply(status=307, headers={"Location": elsewhere}),
        "429": lambda _: Reply(status=429, headers={"Retry-After": "0"}),
        "500": lambda _: Reply(status=500),
        "page": lambda _: Reply(b"<html><body>Down for maintenance</body></html>"),
        "escape": lambda reply: reply._replace(
            body=reply.body.replace(b"<pre>", b"<pre>" + ESCAPES.encode())
            .replace(b"/MAD", b"/../../../../../../../MAD" if b"GUISDAP" in reply.body[:200] else b"/MAD")
            .replace(b'"Name": "', b'"Name": "../../../../../../../')
        ),
    }


@pytest.mark.parametrize("seed", range(5 if rig.LONG else 1))
def test_no_input_is_missed_and_nothing_goes_astray(start_daemon, tmp_path, seed):
    archives, visits, done, home = Archives(), [], Counter(), tmp_path / "a/b/c/home"
    today = time.time() // DAY_S * DAY_S
    for days_ago in (9, 5, 1) if rig.LONG else (5, 1):
        archives.publish(today - days_ago * DAY_S)
    with ExitStack() as stack:
        kinds = misdeeds(stack.enter_context(loopback_server(lambda *asked: visits.append(asked) or Reply())))
        rngs = {name: random.Random(f"{name}{seed}") for name in ("noaa", "giro", "madrigal", "copernicus")}
        due = {name: rng.sample(sorted(kinds), len(kinds)) * (3 if rig.LONG else 1) for name, rng in rngs.items()}

        def spoil(name, reply):
            if not due[name] or rngs[name].random() < 0.6:
                return reply
            done[kind := due[name].pop()] += 1
            return kinds[kind](reply)

        scenes.terrain(home)
        settings = archives.serve(stack, spoil, since=iso(today - 10 * DAY_S)[:10])
        env = ACCOUNT | {"PYTHONPATH": starting_with(tmp_path, IMPATIENT)}
        daemon = start_daemon(home, settings=settings, env=env, log=tmp_path / "log")
        wait_for(lambda: not any(due.values()), 120)
        daemon.wait_for_inputs(archives.published)
        wait_for(lambda: not any(source["error"] for source in daemon.status()["sources"]))
    assert not visits and not daemon.health() and PASSWORD not in daemon.log() and "Traceback" not in daemon.log()
    assert all(path.is_relative_to(home) for path in (tmp_path / "a").rglob("*") if path.is_file())
    assert len(list(home.glob("downloads/*/*/*/????-??-??/[!.]*"))) == archives.published
    print(dict(done))


@pytest.mark.parametrize("opening", [b"X-Slow: ", b"Transfer-Encoding: chunked\r\n\r\n1;"], ids=["header", "chunk"])
def test_a_reply_that_never_ends_is_given_up(opening, monkeypatch):
    def trickle(server):
        with server.accept()[0] as connection, suppress(ConnectionError):
            connection.recv(9999)
            connection.sendall(b"HTTP/1.1 200 OK\r\n" + opening)
            while connection.send(b"x"):
                time.sleep(0.02)

    monkeypatch.setattr(session, "GRACE_S", 0.1)
    monkeypatch.setattr(http, "RETRY", http.RETRY.new(total=0))
    client = http.Client(http.RateLimiter(), 0, threading.Event())
    with socket.create_server(("127.0.0.1", 0)) as server, closing(client), pytest.raises(http.Unavailable):
        threading.Thread(target=trickle, args=(server,), daemon=True).start()
        client.text(http.Request(f"http://127.0.0.1:{server.getsockname()[1]}/"))


@rig.long_run
def test_a_week_of_downtime_is_caught_up(start_daemon, tmp_path):
    archives, is_down, home = Archives(), False, tmp_path / "home"
    clock = rig.Clock(tmp_path, rig.FIRST_DAY + DAY_S / 2)
    scenes.terrain(home)
    archives.publish(rig.FIRST_DAY)
    with ExitStack() as stack:
        settings = archives.serve(stack, lambda _, reply: Reply(status=503) if is_down else reply)
        daemon = start_daemon(settings=settings, env=ACCOUNT | clock.env)
        daemon.wait_for_inputs(archives.published)
        is_down = True
        wait_for(lambda: sum(bool(source["error"]) for source in daemon.status()["sources"]) == 4)
        for day in range(1, 8):
            clock.set(rig.FIRST_DAY + (day + 0.5) * DAY_S)
            archives.publish(rig.FIRST_DAY + day * DAY_S)
            wait_for(lambda day=day: daemon.log().count("it jumped") == day)
        assert daemon.status()["inputs"]["done"] == 4
        is_down = False
        daemon.wait_for_inputs(archives.published)
