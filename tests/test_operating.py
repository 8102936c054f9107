"""What an operator does with the service: reloading, reading its log, and restoring a backup."""

import shutil
import signal
import stat
import sys

import pytest

from echowatch.api import open_catalog
from echowatch.catalog.ids import UNKNOWN_GAP
from echowatch.jobs import gpu_checks
from echowatch.simulate.loopback import Reply, loopback_server
from tests.faults import rig
from tests.spread_f.files import night
from tests.support.bench import contents
from tests.support.daemon import echowatch, wait_for
from tests.support.files import write
from tests.support.poison import starting_with
from tests.test_polling import ONLY_IONOGRAMS


def reload(daemon, settings=None):
    """Gives the daemon's answer."""
    before = len(daemon.log())
    if settings is not None:
        daemon.home.config.write_text(ONLY_IONOGRAMS + settings)
    daemon.process.send_signal(signal.SIGHUP)
    return wait_for(lambda: "".join(line for line in daemon.log()[before:].splitlines() if " reloaded" in line))


def test_reloads_under_load_lose_nothing(start_daemon, bench):
    files = night("NSSSNNUSSN" * 40)
    bench.feed(files)
    daemon, names = start_daemon(settings=ONLY_IONOGRAMS), list(files)
    for part in range(4):
        write(daemon.home.inbox("spread-f"), {name: files[name] for name in names[part::4]})
        wait_for(lambda part=part: sum(daemon.status()["inputs"].values()) > part * len(files) / 4)
        assert "the new settings are in use" in reload(daemon) and not daemon.health()
    daemon.wait_for_inputs(len(files))
    with bench.catalog.read() as db:
        assert rig.catalogued(daemon) == contents(db)
    assert daemon.terminate() == 0 and "Traceback" not in daemon.log()


def test_a_reload_applies_good_settings_and_keeps_the_old_ones_otherwise(start_daemon, tmp_path):
    folder = write(tmp_path / "sounder", night("S", "XY123"))
    daemon = start_daemon(settings=ONLY_IONOGRAMS)
    site = f'streams.spread-f.sites.XY123.sources = [{{ type = "folder", path = "{folder}" }}]\n'
    assert "in use" in reload(daemon, site + 'log_level = "DEBUG"')
    wait_for(lambda: "DEBUG read" in daemon.log())
    for wrong, cause in (("backnd = 1", "did you mean backend"), ('streams.spread-f.model = "gone"', "gone")):
        assert cause in (answer := reload(daemon, wrong)) and "the old settings stay" in answer
        assert cause in echowatch("run", "--check", "--home", daemon.home.root, status=2).stderr
    write(folder, night("SS", "XY123"))
    daemon.wait_for_inputs(2)
    assert not daemon.health()


def test_the_log_tells_of_new_sites_events_and_progress(start_daemon, tmp_path):
    hook = starting_with(tmp_path, "from echowatch.daemon import activity_log\nactivity_log.FIRST_SUMMARY_S = 0.1")
    daemon = start_daemon(settings=ONLY_IONOGRAMS, env={"PYTHONPATH": hook})
    write(daemon.home.inbox("spread-f"), night("SS"))
    wait_for(lambda: "The spread-f event 1 at Jicamarca (JI91J) began at" in daemon.log())
    write(daemon.home.inbox("spread-f"), night("..NN"))
    wait_for(lambda: "(JI91J) lasted 30 min" in daemon.log() and "inputs done, 0 rejected" in daemon.log())
    assert daemon.log().count("the new site JI91J") == 1


@pytest.mark.parametrize("is_same_home", [True, False])
def test_ids_are_not_used_again_after_a_restore(start_daemon, tmp_path, is_same_home):
    def run(home, marks, inputs):
        daemon = start_daemon(home, settings=ONLY_IONOGRAMS + hook)
        write(daemon.home.inbox("spread-f"), night(marks))
        daemon.wait_for_inputs(inputs)
        daemon.terminate()
        with open_catalog(home) as catalogue:
            return [{row["id"] for row in catalogue.query(f"SELECT id FROM {name}")} for name in ("events", "alerts")]

    with loopback_server(lambda *_: Reply()) as url:
        home, hook = tmp_path / "home", f'alerts.all = {{ url = "{url}", max_age_hours = 1e6 }}'
        kept = run(home, "SNN", 3)
        copy = echowatch("backup", f"{tmp_path}/backups/", "--home", home).stdout.strip()
        lost = run(home, "...SNN", 6)
        for path in [*home.glob("catalog.db*"), *home.glob("inbox/*/*")]:
            path.unlink()
        (home := home if is_same_home else tmp_path / "new").mkdir(exist_ok=True)
        shutil.copy(copy, home / "catalog.db")
        now = run(home, "......SNN", 6)
    assert copy.startswith(f"{tmp_path}/backups/catalog-")
    assert all(min(new - old) > max(gone) for old, gone, new in zip(kept, lost, now, strict=True))
    assert now[0] == {1, 3 if is_same_home else UNKNOWN_GAP + 2}


def test_settings_and_backups_are_private(bench, tmp_path):
    echowatch("init", "--home", bench.folder)
    echowatch("backup", tmp_path / "copy.db", "--home", bench.folder)
    settings = bench.folder / "echowatch.toml"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (settings, tmp_path / "copy.db")] == [0o600] * 2
    settings.write_text(f'listen = "127.0.0.1:0"\nreview_token = "{"x" * 20}"\n{ONLY_IONOGRAMS}')
    settings.chmod(0o644)
    assert "chmod 600" in echowatch("doctor", "--home", bench.folder).stdout


@pytest.mark.parametrize(
    ("card", "installed", "result", "advice"),
    [
        ("NVIDIA RTX A4000, 550.163.01, 8.6", [], "note", 'its "gpu-cu12" extra'),
        ("NVIDIA RTX A4000, 580.65.06, 8.6", [], "note", 'its "gpu" extra'),
        ("NVIDIA RTX A4000, 550.163.01, 8.6", ["tensorrt-cu13"], "FAIL", "needs driver 580"),
        ("NVIDIA RTX A4000, 580.65.06, 8.6", ["tensorrt-cu12"], "ok", 'suits the "gpu-cu12" extra'),
        ("Tesla V100, 550.163.01, 7.0", [], "note", "older than Turing"),
        ("Tesla T4, 525.147.05, 7.5", [], "note", "needs driver 535"),
        ("No devices were found", [], "note", "no card"),
    ],
)
def test_doctor_says_which_extra_suits_the_card(tmp_path, monkeypatch, card, installed, result, advice):
    write(
        tmp_path,
        {"nvidia-smi": f"#!/bin/sh\necho '{card}'\n"}
        | {f"{name.replace('-', '_')}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n" for name in installed},
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", [str(tmp_path)])
        first, *others = gpu_checks.check_gpu()
    assert (first.result, advice in first.detail) == (result, True)
    assert any("nvcc" in each.detail for each in others) == ("A4000" in card)
