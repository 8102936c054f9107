"""The real command, with its child processes or a real dask cluster on loopback."""

import json
import random
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from datetime import timedelta

import onnx
import pytest
from distributed import Client

from echowatch.catalog.connection import open_read_only
from echowatch.engines.bundle import write_bundle
from echowatch.pipeline.batch import Batch
from echowatch.simulate.eiscat.files import guisdap_files
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.simulate.ionograms.archives import NoaaArchive
from echowatch.simulate.loopback import Reply, loopback_server
from echowatch.simulate.sar import copernicus_server
from echowatch.simulate.sar.feed import BOX
from echowatch.streams.registry import STREAMS
from tests.land_cover import scenes
from tests.pmse.runs import run_of, sky
from tests.spread_f.files import MIDNIGHT, night, picture
from tests.support.bench import contents
from tests.support.daemon import COMMAND, echowatch, wait_for
from tests.support.poison import poisoned

MARKS = "".join(random.Random(1).choices(["SSS", "NNNN", "S", "U", "."], k=160))


def backfill(stream, home, *arguments, status=0):
    return json.loads(echowatch("backfill", stream, *arguments, "--home", home, "--json", status=status).stdout)


def held(home):
    with open_read_only(home / "catalog.db") as db:
        return contents(db)


def rows(home, query):
    if not (home / "catalog.db-wal").exists():
        return [(0,)]
    with open_read_only(home / "catalog.db") as db:
        return [tuple(row) for row in db.execute(query)]


def has_begun(home):
    try:
        return rows(home, "SELECT count(*) FROM inputs")[0][0]
    except Exception:  # its schema is being made
        return False


def twin_model(stream, folder):
    """The shipped network under another hash."""
    bundle = STREAMS[stream].bundle()
    model = onnx.load_from_string(bundle.onnx)
    model.doc_string = "twin"
    card = {key: value for key, value in bundle.card.items() if key != "sha256"}
    return write_bundle(folder, model.SerializeToString(), card, bundle.probe_input, bundle.probe_outputs).sha256


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    """A folder of ionograms, and what a backfill on this machine makes of it."""
    folder, home = tmp_path_factory.mktemp("archive"), tmp_path_factory.mktemp("home")
    scenes.write(folder, night(MARKS))
    assert backfill("spread-f", home, folder)["done"] == len(night(MARKS))
    return folder, held(home)


def test_a_backfill_gives_the_daemons_catalogue_and_resumes_after_a_kill(archive, bench, tmp_path):
    folder, expected = archive
    bench.feed(night(MARKS))
    assert bench.contents() == expected and len(expected[0]) > 5
    process = subprocess.Popen([*COMMAND, "backfill", "spread-f", folder, "--home", tmp_path, "--workers", "1"])
    wait_for(lambda: has_begun(tmp_path))
    process.kill()
    process.wait()
    counts = backfill("spread-f", tmp_path, folder)
    assert counts["done"] and counts["skipped"] and held(tmp_path) == expected


def test_beside_a_daemon_that_writes_the_same_windows(start_daemon, new_bench, pmse_engine, tmp_path):
    files = guisdap_files(run_of(sky([Layer(20, 300)], records=360)))
    (bench := new_bench(pmse_engine)).feed(files)
    live, old = (list(files.items())[first::2] for first in (0, 1))
    daemon = start_daemon()
    scenes.write(tmp_path / "old", dict(old + live[:20]))
    process = subprocess.Popen([*COMMAND, "backfill", "pmse", tmp_path / "old", "--home", daemon.home.root])
    wait_for(lambda: has_begun(daemon.home.root))
    scenes.write(daemon.home.inbox("pmse"), dict(live[::-1]))
    assert process.wait(120) == 0
    daemon.wait_for_inputs(done=len(files))
    assert held(daemon.home.root) == bench.contents()


def test_a_window_that_gains_data_during_inference_is_inferred_again(new_bench, pmse_engine, monkeypatch):
    files = list(guisdap_files(run_of(sky([Layer(5, 25)], records=28))).items())
    whole, first = new_bench(pmse_engine), new_bench(pmse_engine)
    whole.feed(dict(files))
    results = Batch.results

    def with_a_backfill_meanwhile(batch):
        monkeypatch.setattr(Batch, "results", results)
        backfill("pmse", first.folder, scenes.write(first.folder / "old", dict(files[1::2])).parent)
        return results(batch)

    monkeypatch.setattr(Batch, "results", with_a_backfill_meanwhile)
    first.feed(dict(files[::2]))
    assert first.contents() == whole.contents()


def test_bad_files_and_ones_that_kill_their_reader_stop_nothing(tmp_path, monkeypatch):
    files = night("SSSNNN") | {"JI91J_2022001120000_segfault.PNG": picture("N"), "JI91J_2022001130000.PNG": b"junk"}
    scenes.write(tmp_path / "in", files)
    monkeypatch.setenv("PYTHONPATH", poisoned(tmp_path))
    counts = backfill("spread-f", tmp_path, tmp_path / "in", status=1)
    assert (counts["done"], counts["rejected"], len(held(tmp_path)[0])) == (6, 2, 1)
    monkeypatch.undo()
    counts = backfill("spread-f", tmp_path, tmp_path / "in", status=1)
    assert (counts["done"], counts["skipped"], counts["rejected"]) == (1, 6, 1)


def test_a_range_of_days_is_downloaded_through_a_rest_and_leaves_the_daemons_position(tmp_path):
    noaa, faults = NoaaArchive(), {4: Reply(status=429, headers={"Retry-After": "1"})}
    for day in range(5):
        noaa.publish("JI91J", MIDNIGHT + timedelta(day), picture("S"))
    requests = iter(range(999))
    with loopback_server(lambda *asked: faults.get(next(requests)) or noaa.respond(*asked)) as url:
        source = f'[[streams.spread-f.sites.JI91J.sources]]\ntype = "noaa"\nurl = "{url}"\npause_seconds = 0'
        (tmp_path / "echowatch.toml").write_text(source)
        days = "--site", "jicamarca", "--since", "2022-01-02", "--until", "2022-01-04"
        assert [backfill("spread-f", tmp_path, *days)["done"] for _ in range(2)] == [3, 0]
    assert rows(tmp_path, "SELECT date(start, 'unixepoch') FROM coverage") == [
        (f"2022-01-0{day}",) for day in (2, 3, 4)
    ]
    assert rows(tmp_path, "SELECT * FROM sources") == []
    assert "a --site that has" in echowatch("backfill", "pmse", *days, "--home", tmp_path, status=2).stderr


def test_reprocessing_needs_no_files_and_keeps_ids_and_reviews(tmp_path):
    file = scenes.write(tmp_path / "in", night("SSSNNNNSSS") | night("SSS", "CS999"))
    backfill("spread-f", tmp_path, file.parent)
    echowatch("review", "reject", 1, "--home", tmp_path)
    before = rows(tmp_path, "SELECT * FROM events"), rows(tmp_path, "SELECT * FROM reviews")
    file.parent.rename(tmp_path / "gone")
    sha256 = twin_model("spread-f", tmp_path / "twin")
    (tmp_path / "echowatch.toml").write_text('[streams.spread-f]\nmodel = "twin"')
    scopes = (("--until", "2021-12-31"), ("--site", "CS999"), (), ())
    assert [backfill("spread-f", tmp_path, "--reprocess", *scope)["windows"] for scope in scopes] == [0, 3, 10, 0]
    assert (rows(tmp_path, "SELECT * FROM events"), rows(tmp_path, "SELECT * FROM reviews")) == before
    assert rows(tmp_path, "SELECT DISTINCT model_sha256 FROM provenance") == [(sha256,)]


def test_scenes_are_mapped_again_and_fetched_again_if_they_are_gone(tmp_path, monkeypatch):
    server = copernicus_server.CopernicusServer([])
    for index in range(3):
        ((name, content),) = scenes.zipped(index).items()
        server.publish(name.removesuffix(".zip"), content)
    scenes.terrain(tmp_path)
    monkeypatch.setenv("CDSE_USERNAME", copernicus_server.USERNAME)
    monkeypatch.setenv("CDSE_PASSWORD", copernicus_server.PASSWORD)
    with loopback_server(server.respond) as url:
        settings = f"""
            terrain = {{ dem = "dem", geoid = "geoid.tif", fetch = false }}
            [streams.land-cover.sites.A]
            bbox = {BOX}
            [[streams.land-cover.sites.A.sources]]
            type = "copernicus"
            url = "{url}odata/v1/"
            download_url = "{url}odata/v1/"
            token_url = "{url}token"
            pause_seconds = 0"""
        (tmp_path / "echowatch.toml").write_text(f"[streams.land-cover]{settings}")
        days = "--site", "A", "--since", "2025-05-01", "--until", "2025-05-15"
        assert backfill("land-cover", tmp_path, *days)["done"] == 2
        sha256 = twin_model("land-cover", tmp_path / "twin")
        (tmp_path / "echowatch.toml").write_text(f'[streams.land-cover]\nmodel = "twin"{settings}')
        next(tmp_path.glob("downloads/**/*.zip")).unlink()
        counts = backfill("land-cover", tmp_path, "--reprocess", status=1)
        assert (counts["done"], counts["missed"]) == (1, 1)
        assert backfill("land-cover", tmp_path, "--reprocess", "--source", "copernicus", *days)["done"] == 1
    assert rows(tmp_path, "SELECT json_extract(details, '$.model_sha256') FROM coverage") == [(sha256,)] * 2
    assert rows(tmp_path, "SELECT count(*) FROM observations") == [(2,)]


@contextmanager
def dask(*arguments):
    local = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    process = subprocess.Popen([sys.executable, "-m", "dask", *map(str, arguments), *local], stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def test_a_cluster_with_a_dead_worker_a_frozen_one_and_a_file_that_hangs_finishes(archive, tmp_path, monkeypatch):
    (folder, expected), meeting = archive, tmp_path / "scheduler.json"
    scenes.write(hanging := tmp_path / "bad", {"JI91J_2020001000000_hang.PNG": picture("S")})
    (tmp_path / "echowatch.toml").write_text("hang_seconds = 0.2")
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler", "--port", 0, "--scheduler-file", meeting))
        options = "--scheduler-file", meeting, "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path
        with monkeypatch.context() as patch:
            patch.setenv("PYTHONPATH", poisoned(tmp_path))
            workers = [stack.enter_context(dask("worker", *options)) for _ in range(3)]
        wait_for(lambda: meeting.exists() and meeting.read_text().endswith("}"))
        address = json.loads(meeting.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(3)
        process = subprocess.Popen(
            [*COMMAND, "backfill", "spread-f", folder, hanging, "--home", tmp_path, "--scheduler", address]
        )
        stack.callback(process.kill)
        assert wait_for(lambda: has_begun(tmp_path)) < len(night(MARKS))
        workers[0].kill()
        workers[1].send_signal(signal.SIGSTOP)
        assert process.wait(150) == 1
    ((reason,),) = rows(tmp_path, "SELECT reason FROM inputs WHERE state = 'rejected'")
    assert "hung for 3 s" in reason and held(tmp_path) == expected
