"""What each version wrote, as scripts/write_fixtures.py kept it, opens whole."""

import json
import lzma
import sqlite3
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from echowatch.api import open_catalog
from echowatch.api.reviewing import write_transaction
from echowatch.catalog import connection, schema
from echowatch.catalog.connection import CatalogWriter, back_up, is_migrated, open_read_only
from echowatch.catalog.queries import event_list, overview
from echowatch.catalog.schema import SCRIPTS
from echowatch.core.records import Observation
from echowatch.daemon.server import pages
from echowatch.detectors.windows import detect_observations
from echowatch.engines.bundle import FORMAT_VERSION, load_bundle
from echowatch.engines.cpu import load_cpu_engine
from echowatch.errors import CatalogError
from echowatch.settings.config import load_config
from echowatch.settings.home import Home
from echowatch.streams.registry import STREAMS
from tests.support.daemon import echowatch

FIXTURES = Path(__file__).parents[1] / "fixtures"
WITHDRAW_ALL = "UPDATE events SET state = 'withdrawn' WHERE state != 'merged'"


def unpack(folder, version=1):
    (path := folder / "catalog.db").write_bytes(lzma.decompress((FIXTURES / f"catalog-{version}.db.xz").read_bytes()))
    return path


def count_events(path):
    with open_read_only(path) as db:
        return len(list(event_list.events(db)))


@pytest.fixture
def older_daemon(tmp_path):
    """Holds a home of schema 1 as a running daemon does, and gives its connection."""
    with Home(tmp_path).claim(), closing(sqlite3.connect(unpack(tmp_path), isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        yield db


@pytest.mark.parametrize("version", range(1, len(SCRIPTS) + 1))
def test_a_catalogue_keeps_everything_and_its_observations_can_be_reprocessed(tmp_path, version):
    path = unpack(tmp_path, version)
    with open_read_only(path) as db:
        before = list(event_list.events(db))
    with closing(CatalogWriter(path)) as catalog, catalog.read() as db:
        assert list(event_list.events(db)) == before and event_list.integrity_fault(db) is None
        streams = {event["stream"] for event in before}
        assert len(streams) == (3 if version == 1 else 4) and overview.input_counts(db)["spread-f"]["rejected"] == 1
        assert version == 1 or (overview.waiting_alerts(db) and before[0]["review"] == "confirmed")
        episodes = [event["duration_s"] for event in before if event["stream"] == "spread-f"]
        assert (
            sum(episodes) == db.execute("SELECT total(detected_s) FROM hours WHERE stream = 'spread-f'").fetchone()[0]
        )
        for name, stream in ((name, STREAMS[name]) for name in streams):
            rows = db.execute("SELECT site, start, end, payload FROM observations WHERE stream = ?", (name,))
            detected = detect_observations(
                stream.detector, load_cpu_engine(stream.bundle()), [Observation(*r) for r in rows]
            )
            assert any(findings.detections for _, findings in detected), name


@pytest.mark.parametrize("version", range(1, len(SCRIPTS) + 1))
def test_reading_changes_nothing_even_if_a_later_schema_alters_a_table(tmp_path, monkeypatch, version):
    (script := tmp_path / "900_next.sql").write_text("ALTER TABLE inputs ADD COLUMN added INTEGER DEFAULT 7;")
    for module in (schema, connection):
        monkeypatch.setattr(module, "SCRIPTS", [*SCRIPTS, script])
    before = (path := unpack(tmp_path, version)).read_bytes()
    with pytest.raises(CatalogError, match="readonly"), open_catalog(path) as catalogue:
        assert list(catalogue.query("SELECT DISTINCT added FROM inputs")) == [{"added": 7}]
        assert list(catalogue.events()) and any(rate.rate for rate in catalogue.rates())
        catalogue.query("DELETE FROM coverage")
    assert path.read_bytes() == before and not list(tmp_path.glob("*.bak"))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_the_copy_has_no_name_on_disk_and_goes_when_the_catalogue_is_closed(tmp_path):
    def nameless_files():
        found = set()
        for descriptor in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                if not (stat := descriptor.stat()).st_nlink and stat.st_size > 10**7:
                    found.add(stat.st_ino)
        return found

    with closing(sqlite3.connect(unpack(tmp_path))) as db:
        db.execute("CREATE TABLE too_large_for_the_cache AS SELECT zeroblob(20000000)")
    before = nameless_files()
    with open_catalog(tmp_path):
        assert len(nameless_files() - before) == 1
    assert nameless_files() <= before


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_a_user_who_may_only_read_can_use_an_archived_catalogue(journal):
    # Another user may not be able to read the code, so a first run imports all of it.
    program = """
import os, sys
from echowatch.cli.main import app
app(["events", "--home", sys.argv[1], "--out", os.devnull, "--format", "json"], standalone_mode=False)
if os.getuid() == 0: os.setuid(65534)
assert not os.access(sys.argv[2], os.W_OK)
app(["events", "--home", sys.argv[2], "--format", "json"])"""
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as archive:
        with closing(sqlite3.connect(path := unpack(Path(archive)))) as db:
            db.execute(f"PRAGMA journal_mode = {journal}")
        path.chmod(0o444)
        path.parent.chmod(0o555)
        before, count = path.read_bytes(), count_events(unpack(Path(own)))
        result = subprocess.run([sys.executable, "-c", program, own, archive], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert len(json.loads(result.stdout)) == count > 0
        assert list(path.parent.iterdir()) == [path] and path.read_bytes() == before


def test_the_pages_share_one_copy_and_migrate_nothing_under_an_older_daemon(tmp_path, older_daemon, caplog):
    home = Home(tmp_path)
    app = pages(home, load_config(home), partial(write_transaction, home))
    urls = ["/", "/timeline", "/events", "/events/1", "/rates", "/review"] * 8
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(lambda url: app.test_client().get(url).status_code, urls)) == {200}
    assert caplog.text.count("temporary copy") == 1
    reply = app.test_client().post("/reviews", json={"action": "confirm", "event": 1})
    assert "older version" in reply.json["error"] and not is_migrated(home.catalog)


@pytest.mark.parametrize("command", [["retry"], ["backfill", "spread-f", "--reprocess"], ["review", "confirm", 1]])
def test_no_command_migrates_under_an_older_daemon(tmp_path, older_daemon, command):
    assert "older version" in echowatch(*command, "--home", tmp_path, status=2).stderr
    assert not is_migrated(tmp_path / "catalog.db")


def test_the_first_review_migrates_the_file_and_readers_leave_their_copy(tmp_path):
    assert count_events(path := unpack(tmp_path))
    with write_transaction(Home(tmp_path)) as db:
        db.execute(WITHDRAW_ALL)
    assert is_migrated(path) and count_events(path) == 0


@pytest.mark.parametrize(("reuse_factor", "copies"), [(0, 2), (10**6, 1)])
def test_a_copy_is_replaced_once_the_file_has_changed_unless_it_is_recent(
    tmp_path, older_daemon, monkeypatch, caplog, reuse_factor, copies
):
    monkeypatch.setattr(connection, "COPY_REUSE_FACTOR", reuse_factor)
    count = count_events(path := tmp_path / "catalog.db")
    with open_read_only(path) as earlier_reader:
        older_daemon.execute(WITHDRAW_ALL)
        assert count_events(path) == count_events(path) == (count if reuse_factor else 0)
        assert len(list(event_list.events(earlier_reader))) == count > 0
    assert caplog.text.count("temporary copy") == copies


def test_a_backup_keeps_the_older_schema(tmp_path):
    back_up(unpack(tmp_path), copy := tmp_path / "backup.db")
    assert not is_migrated(copy) and count_events(copy)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_bundle_loads_and_runs(version):
    engine = load_cpu_engine(load_bundle(FIXTURES / f"bundle-{version}"))
    assert engine.run(np.zeros((1, 2), np.float32))["y"].tolist() == [[0.5, 0.5]]
