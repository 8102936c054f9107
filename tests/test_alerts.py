import json
import os
import re
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from math import inf

import pytest

from echowatch.catalog.events import alerts, tracking
from echowatch.catalog.events.alerts import Rule
from echowatch.catalog.reviews import writing
from echowatch.jobs import retention
from echowatch.jobs.corrections import rename_site
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.simulate.loopback import Reply, loopback_server
from tests.spread_f.files import MIDNIGHT, digisonde, name_at, night, picture, sweep
from tests.support.daemon import echowatch, wait_for
from tests.support.files import write

ANY_AGE = Rule("hook", "spread-f", [], [], 0, 0, inf)


def listen(bench, rule=ANY_AGE):
    with bench.catalog.transaction() as db:
        alerts.set_rules(db, [rule])


def outbox(bench):
    return bench.rows("SELECT event_id, change FROM alerts ORDER BY id")


def test_an_event_is_told_once_when_it_is_long_enough_and_once_when_it_closes(bench):
    listen(bench, ANY_AGE._replace(min_duration_s=2700))
    counts = []
    for name, content in night("SSSSNNSN").items():
        bench.feed({name: content})
        counts.append(len(outbox(bench)))
    assert (counts, outbox(bench)) == ([0, 0, 1, 1, 2, 2, 2, 2], [(1, "opened"), (1, "closed")])


@pytest.mark.parametrize(
    "change", [{"news_s": 3 * 3600}, {"min_score": 1.01}, {"sites": ["XY123"]}, {"kinds": ["pmse"]}, {"stream": "pmse"}]
)
def test_old_or_unwanted_events_alert_nobody(bench, change):
    listen(bench, ANY_AGE._replace(**change))
    bench.feed(night("SSNSS"))
    assert len(bench.events()) == 2 and outbox(bench) == []


def test_a_renamed_site_still_alerts_under_its_old_code(bench):
    listen(bench, ANY_AGE._replace(sites=["JI91J"]))
    rename_site(bench.catalog, "JI91J", "JIC")
    bench.feed(night("S"))
    assert outbox(bench) == [(1, "opened")]


def label(bench, minutes, present):
    with bench.catalog.transaction() as db:
        writing.review_sounding(db, "spread-f", "JI91J", MIDNIGHT.timestamp() + 60 * minutes, "spread-f", present)
        alerts.queue_endings(db, "spread-f")


def test_alerts_follow_the_episodes_as_reviews_split_them(bench):
    listen(bench)
    bench.feed(night("SSS"))
    label(bench, 30, present=False)
    bench.feed(night("...SS"))
    bench.feed(night(".....N"))
    first, second = (event["id"] for event in bench.events())
    assert outbox(bench) == [(first, "opened"), (first, "closed"), (second, "opened"), (second, "closed")]


def test_an_episode_that_a_label_joins_to_another_is_announced_as_merged(bench):
    listen(bench)
    bench.feed(night("SNS"))
    label(bench, 15, present=True)
    assert outbox(bench)[-1] == (2, "merged")


def test_whoever_heard_of_an_event_hears_how_it_ended(bench):
    listen(bench)
    bench.feed(night("S"))
    bench.feed({name_at(0, ending=".RSF"): digisonde(sweep())})
    bench.feed({name_at(600): picture("S")})
    bench.feed({name_at(720): picture("S")})
    bench.feed({name_at(660): picture("S")})
    with bench.catalog.transaction() as db:
        tracking.close_silent(db, "spread-f", -1)
    told = {id_: [change for each, change in outbox(bench) if each == id_] for id_ in (1, 2, 3)}
    assert told == {1: ["opened", "withdrawn"], 2: ["opened", "closed"] * 2, 3: ["opened", "merged"]}


def test_an_announced_event_that_a_backfill_closes_is_told_once(bench):
    listen(bench)
    bench.feed(night("S"))
    echowatch("backfill", "spread-f", write(bench.folder / "old", night("SSN")), "--home", bench.folder)
    for _ in range(2):
        with bench.catalog.transaction() as db:
            alerts.queue_endings(db, "spread-f")
    assert outbox(bench) == [(1, "opened"), (1, "closed")]


def test_an_alert_and_its_event_commit_together_or_not_at_all(bench):
    listen(bench)
    with bench.catalog.transaction() as db:
        db.execute("CREATE TEMP TRIGGER fault AFTER INSERT ON main.alerts BEGIN SELECT raise(ABORT, 'no'); END")
    bench.feed(night("S"))
    assert bench.events() == outbox(bench) == []


def test_a_provisional_event_alerts_nobody(bench):
    bench.feed(night("S"))
    listen(bench)
    for provisional, expected in (("true", []), ("false", [(1, "opened")])):
        with bench.catalog.transaction() as db:
            db.execute("UPDATE events SET details = json_object('provisional', json(?))", (provisional,))
            alerts.queue_changes(db, "spread-f", [1])
        assert outbox(bench) == expected


@contextmanager
def receiver(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(answer(body, self.headers))
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_alerts_outlast_a_dead_webhook_and_a_crash_and_leak_no_secret(start_daemon):
    accepted, status = [], [500]

    def answer(body, headers):
        if status[0] == 204:
            accepted.append((body["change"], body["event"]["site"], headers["Authorization"]))
        return status[0]

    moments = (datetime.fromtimestamp(time.time() - ago, UTC) for ago in (1800, 900))
    live = {f"SAA0K_{moment:%Y%m%d_%H%M}.png": picture(mark) for moment, mark in zip(moments, "SN", strict=True)}
    with receiver(answer) as url:
        daemon = start_daemon(settings=f'[alerts.chat]\nurl = "{url}/hunter2"\ntoken = "hunter3"')
        write(daemon.home.inbox("spread-f"), night("SSN") | live)
        daemon.wait_for_inputs(5)
        wait_for(lambda: "webhook chat: HTTP 500" in daemon.log())
        assert daemon.metric("alerts_waiting", webhook="chat") == 2
        daemon.kill()
        said, status[0] = daemon.log() + str(daemon.status()), 204
        daemon = start_daemon()
        wait_for(lambda: not daemon.status()["alerts"])
    assert accepted == [(change, "SAA0K", "Bearer hunter3") for change in ("opened", "closed")]
    assert "hunter" not in said and not any(b"hunter" in p.read_bytes() for p in daemon.home.root.glob("catalog.db*"))


def test_discord_accepts_the_alerts_and_one_that_is_refused_for_good_blocks_no_other(start_daemon):
    said, statuses = [], [400, 429]

    def discord(_, query):
        body = json.loads(query.body)
        if statuses or not 0 < len(body.get("content", "")) <= 2000:
            return Reply(status=statuses.pop(0) if statuses else 400, headers={"Retry-After": "1"})
        said.append(body)
        return Reply(status=204)

    with loopback_server(discord) as url:
        hook = f'alerts.chat = {{ url = "{url}", max_age_hours = 1e6 }}'
        daemon = start_daemon(settings=f'public_url = "https://radar.example.org/echowatch/"\n{hook}')
        write(daemon.home.inbox("spread-f"), night("SS"))
        daemon.wait_for_inputs(2)
        write(daemon.home.inbox("spread-f"), night("..NN"))
        wait_for(lambda: said and not daemon.status()["alerts"])
    (body,), (refused,) = said, daemon.status()["refused_alerts"]
    assert re.fullmatch(
        r"The spread-f event 1 at Jicamarca \(JI91J\) lasted 30 min, from .* UTC\. Type .*, soundings 2,"
        r" confidence \d+%\. https://radar.example.org/echowatch/events/1",
        body["content"],
    )
    assert (body["text"], body["allowed_mentions"]) == (body["content"], {"parse": []})
    assert (refused["refused"], refused["error"], daemon.metric("alerts_refused_total")) == (1, "HTTP 400", 1)


def test_retention_deletes_only_processed_downloads_and_quick_looks_oldest_first(bench):
    home, day = Home(bench.folder), "downloads/spread-f/JI91J/noaa/2022-01-01"
    others = dict.fromkeys(
        [f"{day}/.scene.part", "maps/a.tif", "inbox/a.png", "quicklooks/a.png", "quicklooks/b.png"], "x"
    )
    write(home.root, others)
    files = {f"{day}/{name}": content for name, content in night("SSSS").items()}
    *done, waiting = files
    bench.feed({name: files[name] for name in done})
    bench.queue({waiting: files[waiting]})
    for age, name in enumerate([*reversed(done), waiting, *others]):
        os.utime(home.root / name, (time.time() - 60 * age,) * 2)
    config = Config(downloads_gb=2.5 * len(picture("S")) / 1e9, quicklooks_gb=1.5e-9)
    retention.prune_downloads(home, config, bench.catalog)
    retention.prune_quicklooks(home, config)
    assert [name for name in files | others if not (home.root / name).exists()] == [*done[:2], "quicklooks/b.png"]
    assert bench.events()[0]["soundings"] == 3
