import os
import shutil
import time

import pytest

from echowatch.errors import SourceError
from echowatch.ingest.sources import watcher as watching
from tests.support.daemon import wait_for


@pytest.fixture
def watched(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    offers = []
    watcher = watching.FolderWatcher(
        inbox, lambda files: offers.extend((p.name, int(s.split(":")[0])) for p, s in files)
    )
    watcher.scan()
    yield inbox, watcher, offers
    watcher.stop()


def test_a_file_is_not_offered_during_a_pause_in_its_writing(watched):
    inbox, _, offers = watched
    with (inbox / "slow").open("wb", buffering=0) as file:
        for _ in range(3):
            file.write(b"1234")
            time.sleep(5 * watching.CLOSED_QUIET_S)
    assert set(wait_for(lambda: offers)) == {("slow", 12)}


def test_a_file_that_never_rests_is_offered_all_the_same(watched, monkeypatch):
    inbox, _, offers = watched
    monkeypatch.setattr(watching, "MAX_WAIT_S", 0.3)
    with (inbox / "log").open("wb", buffering=0) as file:
        assert wait_for(lambda: file.write(b"1") and len(offers) > 1)


def test_only_the_final_name_of_a_transfer_is_offered(watched):
    inbox, _, offers = watched
    os.mkfifo(inbox / "pipe")
    for name in ("a.part", "b.TMP", ".c.Xq3"):
        (inbox / name).write_bytes(b"12")
    time.sleep(5 * watching.CLOSED_QUIET_S)
    (inbox / ".c.Xq3").rename(inbox / "c")
    assert wait_for(lambda: offers) == [("c", 2)]


def test_files_and_folders_moved_in_from_elsewhere(watched, tmp_path):
    inbox, _, offers = watched
    (tmp_path / "day/deep").mkdir(parents=True)
    for path in (tmp_path / "single", tmp_path / "day/deep/nested"):
        path.write_bytes(b"1")
    for name in ("single", "day"):
        (tmp_path / name).rename(inbox / name)
    wait_for(lambda: len(set(offers)) == 2)
    assert set(offers) == {("single", 1), ("nested", 1)}


def test_a_folder_that_vanishes_is_reported_and_watched_again_when_it_returns(watched):
    inbox, watcher, offers = watched
    shutil.rmtree(inbox)
    with pytest.raises(SourceError, match="No such file"):
        watcher.scan()
    inbox.mkdir()
    (inbox / "missed").write_bytes(b"1")
    time.sleep(0.2)
    watcher.scan()
    (inbox / "live").write_bytes(b"1")
    wait_for(lambda: len(set(offers)) == 2)
    assert set(offers) == {("missed", 1), ("live", 1)}
