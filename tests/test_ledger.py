import hashlib
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from echowatch.catalog import schema
from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import tracking
from echowatch.catalog.inputs import ledger
from echowatch.daemon import supervisor
from echowatch.errors import CatalogError
from echowatch.ingest.sources.folder import file_state
from tests.spread_f.files import name_at, night, picture


@pytest.fixture(autouse=True)
def reject_at_once(monkeypatch):
    monkeypatch.setattr(supervisor, "REJECT_AFTER_S", -1)


def test_a_repeat_counts_once_but_identical_soundings_count_twice(bench):
    bench.feed(night("SS") | {f"copy/{name_at(0)}": picture("S")})
    bench.feed(night("SS"))
    assert bench.rows("SELECT count(*), count(DISTINCT sha256) FROM inputs") == [(2, 1)]
    assert bench.rows("SELECT count(*) FROM observations") == [(2,)]


def test_a_detection_traces_to_its_input_model_and_back_end(bench, spread_f_engine):
    bench.feed(night("S"))
    assert bench.rows("SELECT input_name, input_sha256, model_sha256, backend FROM provenance") == [
        (name_at(0), hashlib.sha256(picture("S")).hexdigest(), spread_f_engine.bundle.sha256, "cpu")
    ]


def test_a_failed_commit_leaves_nothing_and_the_file_queued(bench, monkeypatch):
    def full_disk(*_):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch, pytest.raises(CatalogError, match="disk is full"):
        patch.setattr(tracking, "retrack", full_disk)
        bench.feed(night("S"))
    assert [bench.rows(f"SELECT count(*) FROM {table}") for table in ("inputs", "observations", "coverage")] == [
        [(0,)]
    ] * 3
    bench.feed({})
    assert len(bench.events()) == 1


def test_an_input_that_breaks_the_detector_takes_no_other_with_it(bench, monkeypatch):
    prepare = bench.stream.detector.prepare
    monkeypatch.setattr(bench.stream.detector, "prepare", lambda w: 1 / 0 if w.start % 3600 == 900 else prepare(w))
    bench.feed(night("SSS"))
    assert bench.rows("SELECT name FROM inputs WHERE state = 'rejected'") == [(name_at(15),)]
    assert bench.events()[0]["soundings"] == 2


def test_the_rejection_of_a_half_written_file_goes_when_it_is_whole(bench):
    bench.feed({name_at(0): picture("S")[:999]})
    assert bench.rows("SELECT state FROM inputs") == [("rejected",)]
    bench.feed(night("S"))
    assert bench.rows("SELECT state, count FROM input_totals ORDER BY 1") == [("done", 1), ("rejected", 0)]


def test_a_rejection_is_reconsidered_after_a_restart(bench, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(bench.stream.detector, "prepare", None)
        bench.feed(night("S"))
    path = bench.folder / name_at(0)
    with bench.catalog.transaction() as db:
        ledger.retry_rejected(db)
        ledger.enqueue(db, "spread-f", "", [(path, file_state(path).signature)])
    bench.feed({})
    assert bench.rows("SELECT state, count FROM input_totals ORDER BY 1") == [("done", 1), ("rejected", 0)]
    assert len(bench.events()) == 1


def test_a_file_that_goes_away_unread_is_forgotten_until_it_returns(bench):
    bench.queue(night("S"))
    (bench.folder / name_at(0)).unlink()
    bench.feed({})
    assert bench.rows("SELECT * FROM files") == []
    bench.feed(night("S"))
    assert len(bench.events()) == 1


def test_undated_and_future_inputs_are_rejected(bench):
    bench.feed({"ionogram.png": picture("S"), "JI91J_20990101_0000.png": picture("S")})
    future, undated = (reason for (reason,) in bench.rows("SELECT reason FROM inputs ORDER BY name"))
    assert "date and time" in undated and "future" in future


def test_names_that_are_not_text_or_look_like_sql(bench):
    bench.feed({os.fsdecode(b"\xff'); DROP TABLE events;-- ") + name_at(0): picture("S")})
    assert bench.events()[0]["site"] == "JI91J"


def test_a_newer_catalogue_is_refused_untouched(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.db")) as db:
        db.execute("PRAGMA user_version = 999")
    before = (tmp_path / "catalog.db").read_bytes()
    with pytest.raises(CatalogError, match="newer echowatch"):
        CatalogWriter(tmp_path / "catalog.db")
    assert (tmp_path / "catalog.db").read_bytes() == before


def test_a_migration_is_backed_up_and_all_or_nothing(tmp_path, monkeypatch):
    path, script, version = tmp_path / "catalog.db", tmp_path / "900_next.sql", len(schema.SCRIPTS)
    CatalogWriter(path).close()
    monkeypatch.setattr(schema, "SCRIPTS", [*schema.SCRIPTS, script])
    script.write_text("CREATE TABLE added (x); NONSENSE;")
    with pytest.raises(CatalogError):
        CatalogWriter(path)
    script.write_text("CREATE TABLE added (x);")
    CatalogWriter(path).close()
    with closing(sqlite3.connect(tmp_path / f"catalog.db.v{version}.bak")) as db:
        assert db.execute("SELECT name FROM sqlite_schema WHERE name = 'added'").fetchall() == []


def test_a_user_who_may_only_read_can_open_a_stopped_catalogue():
    program = (
        "import os, sqlite3, sys\n"
        "if os.getuid() == 0: os.setuid(65534)\n"
        "print(sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM events').fetchone())"
    )
    with tempfile.TemporaryDirectory() as folder:
        CatalogWriter(Path(folder, "catalog.db")).close()
        for path in (*Path(folder).iterdir(), Path(folder)):
            path.chmod(0o555)
        result = subprocess.run([sys.executable, "-c", program, f"{folder}/catalog.db"], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("(0,)\n", "")
