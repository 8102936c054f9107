"""Queries, pages and exports on ten million observations, while the daemon writes to the same catalogue.

It needs 4 GB of temporary disk. Name a folder to keep the catalogue there between runs.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import requests

from benchmarks import decade
from benchmarks.harness import report, seconds
from echowatch.api import Catalogue, open_catalog
from tests.spread_f.files import picture
from tests.support.daemon import COMMAND, DaemonProcess, wait_for

FILES_PER_S = 20
QUERIES = {
    "one site and month, by score": {"site": "SIM03", "since": "2018-03", "until": "2018-03", "min_score": 0.8},
    "all sites in a week, by height": {"since": "2016-05-01", "until": "2016-05-07", "above": "600km"},
    "one site, after midnight in every March": {"site": "SIM03", "months": 3, "hours": "0-6"},
    "one site's reviewed events of a year": {"site": "SIM01", "review": "confirmed", "since": "2020", "until": "2020"},
    "the highest scores of all sites and years": {"min_score": 0.9995, "min_duration": "20min"},
    "a height that no index narrows": {"above": "900km"},
}
PAGES = (
    *("/", "/faults", "/unusable", "/timeline?until=2021-06", "/timeline?until=2021-06&days=30"),
    *("/timeline?until=2021&days=365", "/timeline?until=2021&days=3653"),
    *("/events", "/events?sort=longest", "/events?sort=highest-score", "/events?site=SIM03&sort=shortest"),
    *("/events?site=SIM03&months=3&hours=0-6", "/events?above=900km", "/events/250003"),
    *("/review", "/review?site=SIM07", "/review?of=soundings"),
    "/observations/spread-f/SIM02?start=2015-01-01&end=2015-01-01",
    *("/rates?site=SIM03", "/rates?site=SIM03&by=day", "/rates?site=SIM03&type=each", "/metrics"),
    *("/nights", "/nights?site=SIM03", "/soundings", "/nights/spread-f/SIM03/2018-03-14"),
    "/rates?site=SIM03&count=nights&split=f107",
)
# What a user would write without the hourly totals or the filters.
CLIMATOLOGY_SQL = """SELECT strftime('%m %H', start + longitude * 240, 'unixepoch') AS bin,
    sum(seconds * detected) / sum(seconds)
    FROM coverage JOIN stations ON code = site WHERE stream = 'spread-f' AND site = 'SIM03' AND usable GROUP BY bin"""
EVENTS_SQL = """SELECT * FROM events WHERE state IN ('open', 'closed') AND site = 'SIM03' AND score >= 0.8
    AND end >= unixepoch('2018-03-01') AND start < unixepoch('2018-04-01') ORDER BY start"""
PANDAS_EXPORT = """import sqlite3, sys, json, pandas as pd
events = pd.read_sql("SELECT * FROM event_list ORDER BY start", sqlite3.connect(sys.argv[1]))
events.join(pd.json_normalize(events.pop("details").map(json.loads))).to_csv(sys.stdout)"""


def timings(action: Callable[[], object], repeats: int = 20) -> str:
    action()
    times = [1000 * seconds(action, 1) for _ in range(repeats)]
    return f"median {np.median(times):.0f} ms, slowest {max(times):.0f} ms"


def run(*arguments: object) -> float:
    """Give the peak memory in MB."""
    child = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)
    peak_kb = 0
    while child.poll() is None:
        with suppress(OSError, IndexError):
            peak_kb = int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0])
        time.sleep(0.005)
    assert child.returncode == 0, arguments
    return peak_kb / 1000


@contextmanager
def writing(daemon: DaemonProcess) -> Iterator[None]:
    """Soundings arrive throughout, for a site that has reviews and events."""
    stop, before, started = threading.Event(), daemon.status()["inputs"]["done"], time.monotonic()
    first = datetime.fromisoformat(daemon.status()["sites"][0]["newest"]).timestamp()

    def drop() -> None:
        for index in count(1):
            name = f"SIM00_{datetime.fromtimestamp(first + 300 * index, UTC):%Y%m%d_%H%M}.png"
            (daemon.home.inbox("spread-f") / name).write_bytes(picture("SSSNN"[index % 5]))
            if stop.wait(1 / FILES_PER_S):
                return

    (thread := threading.Thread(target=drop)).start()
    try:
        wait_for(lambda: daemon.status()["inputs"]["done"] > before + 5)
        yield
    finally:
        stop.set()
        thread.join()
    done = daemon.status()["inputs"]["done"] - before
    report("the daemon meanwhile committed", f"{done / (time.monotonic() - started):.0f} soundings a second")


def time_queries(catalogue: Catalogue) -> None:
    for name, filters in QUERIES.items():
        found = len(list(catalogue.events(**filters)))
        report(f"events: {name} ({found})", timings(lambda filters=filters: list(catalogue.events(**filters))))
    report("  peer: the first of them as plain SQL", timings(lambda: list(catalogue.query(EVENTS_SQL))))
    report("ten-year climatology, one site", timings(lambda: catalogue.rates("climatology", site="SIM03")))
    report("  peer: SQL over the coverage table", timings(lambda: list(catalogue.query(CLIMATOLOGY_SQL)), 2))
    report("ten-year climatology, all ten sites", timings(lambda: catalogue.rates("climatology"), 3))


def time_pages(daemon: DaemonProcess) -> None:
    with requests.Session() as session:

        def get(url: str) -> None:
            session.get(url, timeout=60).raise_for_status()

        for page in PAGES:
            report(f"GET {page[:56]}", timings(lambda page=page: get(daemon.url + page)))
        with open_catalog(daemon.home.root) as catalogue:
            wait_for(lambda: len(list(catalogue.events(site="SIM00", since="2022-01-02"))) > 6, 120)
            ids = (event.id for event in list(catalogue.events(site="SIM00", since="2022-01-02"))[-2::-1])
        report("an episode's picture, drawn afresh", timings(lambda: get(f"{daemon.url}/events/{next(ids)}.png"), 5))
        review = {"action": "confirm", "event": 250_003}
        report("a review", timings(lambda: session.post(f"{daemon.url}/reviews", json=review).raise_for_status()))
        with datasette(daemon.home.catalog) as url:
            table = f"{url}/catalog/events?{urlencode({'_sort_desc': 'start'})}"
            report("  peer: Datasette's page of the newest events", timings(lambda: get(table), 3))


@contextmanager
def datasette(path: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = [
        sys.executable,
        "-m",
        "datasette",
        path,
        "--port",
        str(port),
        "--setting",
        "sql_time_limit_ms",
        "60000",
    ]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stderr if "running on" in line)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def time_commands(home: Path) -> None:
    events, path = (*COMMAND, "events", "--home", home), home / "catalog.db"
    month = ("--site", "SIM03", "--since", "2018-03", "--until", "2018-03", "--min-score", 0.8, "--format", "csv")
    report("the events command, start to exit", timings(lambda: run(*events, *month), 5))
    peer = (sys.executable, "-m", "sqlite_utils", path, EVENTS_SQL, "--csv")
    report("  peer: sqlite-utils with that SQL", timings(lambda: run(*peer), 5))
    climatology = (*COMMAND, "rates", "--home", home, "--site", "SIM03", "--by", "climatology")
    report("the rates command for that climatology", timings(lambda: run(*climatology), 5))
    for form in ("table", "csv"):
        nights = (*COMMAND, "nights", "--home", home, "--site", "SIM03", "--format", form)
        report(f"the nights command for ten years, as {form}", timings(lambda nights=nights: run(*nights), 5))
    run(sys.executable, "-c", "import pandas, pyarrow.parquet")
    for name, arguments in {
        "export a tenth of the events as CSV": (*events, "--site", "SIM03", "--format", "csv"),
        "export them all as CSV": (*events, "--format", "csv"),
        "  peer: pandas": (sys.executable, "-c", PANDAS_EXPORT, path),
        "export a tenth as Parquet": (*events, "--site", "SIM03", "--format", "parquet"),
        "export them all as Parquet": (*events, "--format", "parquet"),
    }.items():
        started, peak_mb = time.perf_counter(), run(*arguments)
        report(name, f"{time.perf_counter() - started:.1f} s, {peak_mb:.0f} MB")


def main(home: Path) -> None:
    if not (home / "catalog.db").exists():
        home.mkdir(exist_ok=True)
        decade.build(home / "catalog.db")
        os.sync()
    daemon = DaemonProcess(home, 'backend = "cpu"')
    try:
        daemon.wait_until_ready()
        size = f"{decade.SITES * decade.SOUNDINGS:,} observations, {daemon.status()['events']['events']:,} events"
        report("catalogue", size)
        with writing(daemon), open_catalog(home) as catalogue:
            time_queries(catalogue)
            time_pages(daemon)
            time_commands(home)
    finally:
        daemon.kill()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # As an installed package runs: with its bytecode at hand, and its output buffered.
        os.environ |= {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": "", "PYTHONUNBUFFERED": ""}
        main(Path(sys.argv[1] if sys.argv[1:] else f"{folder}/home"))
