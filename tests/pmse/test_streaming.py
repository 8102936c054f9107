import random
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from echowatch.simulate.eiscat.files import guisdap_files, level3_file, madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from tests.pmse.runs import part_of, run_of, sky

RUN = run_of(sky([Layer(20, 45), Layer(70, 80, 83, heated=True)], records=100))


@pytest.fixture
def new_bench(new_bench, pmse_engine):
    return lambda: new_bench(pmse_engine)


def test_an_event_opens_promptly_grows_in_place_and_closes(new_bench):
    bench, seen = new_bench(), []
    for name, content in list(guisdap_files(RUN).items())[:65]:
        bench.feed({name: content})
        seen.append([(event["id"], event["state"]) for event in bench.events()])
    assert not any(seen[:20])
    assert seen[22:54] == [[(1, "open")]] * 32
    assert seen[57:] == [[(1, "closed")]] * 8


@pytest.mark.parametrize(
    "run",
    [RUN, run_of(sky([Layer(12, 34)], 110, record_s=24), 24), run_of(sky([Layer(20, 70)], 30, record_s=300), 300)],
)
def test_one_at_a_time_shuffled_or_as_one_file(new_bench, run):
    whole, results = new_bench(), guisdap_files(run)
    whole.feed({"whole.hdf5": madrigal_file(run)})
    assert whole.events()
    for order in (list(results), random.Random(0).sample(sorted(results), len(results))):
        bench = new_bench()
        for name in order:
            bench.feed({name: results[name]})
        assert bench.contents() == whole.contents()


def test_the_same_records_in_several_files_count_once(new_bench):
    once, thrice = new_bench(), new_bench()
    once.feed({"a.hdf5": madrigal_file(RUN)})
    for name, content in (
        ("b.hdf5", level3_file(part_of(RUN, 0, 50))),
        ("a.hdf5", madrigal_file(RUN)),
        ("c.hdf5", madrigal_file(part_of(RUN, 25, 90))),
    ):
        thrice.feed({name: content})
    assert thrice.contents() == once.contents()
    assert once.rows("SELECT observed_s FROM site_totals") == [(6000,)]


@pytest.mark.parametrize("order", [1, -1])
def test_the_later_analysis_wins_whichever_arrives_first(new_bench, order):
    later = run_of(sky(records=250, record_s=24), 24, analysed=datetime(2022, 1, 1, tzinfo=UTC))
    bench = new_bench()
    for folder, run in list(enumerate((RUN, later)))[::order]:
        bench.feed({f"{folder}/same-name.hdf5": madrigal_file(run)})
    assert bench.rows("SELECT state FROM events") == ([("withdrawn",)] * 2 if order == 1 else [])
    assert bench.rows("SELECT observed_s, detected_s FROM site_totals") == [(6000, 0)]


def test_a_coarse_analysis_adds_no_coverage_and_replaces_no_fine_one(new_bench):
    coarse = madrigal_file(run_of(sky(records=100, gates=5), analysed=datetime(2022, 1, 1, tzinfo=UTC)))
    bench = new_bench()
    bench.feed({"coarse.hdf5": coarse})
    assert bench.rows("SELECT state, observed_s FROM inputs, site_totals") == [("done", 0)]
    bench.feed({"fine.hdf5": madrigal_file(RUN)})
    assert len(bench.events()) == 2


def test_two_radars_keep_their_own_events(new_bench):
    bench = new_bench()
    bench.feed({"vhf.hdf5": madrigal_file(RUN), "uhf.hdf5": madrigal_file(replace(RUN, site="TRO-UHF"))})
    assert [event["site"] for event in bench.events()] == ["TRO-UHF", "TRO-VHF"] * 2


def test_the_daemon_follows_a_live_folder_whose_files_are_written_in_place(start_daemon, tmp_path):
    (live := tmp_path / "guisdap").mkdir()
    daemon = start_daemon(settings=f'[streams.pmse.sites.TRO-VHF]\nsources = [{{ type = "folder", path = "{live}" }}]')
    (day := live / "2021-07-01_manda_60@vhf").mkdir()
    (day / "gfd_setup.m").write_text("settings")
    for index, (name, content) in enumerate(list(guisdap_files(RUN).items())[:40]):
        for mode, half in (("wb", content[:700]), ("ab", content[700:])):
            with (day / name).open(mode) as file:
                file.write(half)
            time.sleep(0.15 * (index % 10 == 0))
    daemon.wait_for_inputs(40)
    assert [(event["kind"], event["state"]) for event in daemon.events()] == [("pmse", "open")]
    assert daemon.metric("observed_seconds", stream="pmse") == 2400 and "rejected" not in daemon.log()
