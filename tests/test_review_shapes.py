"""What a review covers, through the real pipeline, to the rates, the exported masks and the dataset."""

import numpy as np
import pytest

from echowatch.catalog.queries import event_list, stored
from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.answer import event_parts
from echowatch.catalog.reviews.records import Part, ReviewVerdict
from echowatch.catalog.reviews.shapes import clipped
from echowatch.catalog.reviews.writing import ReviewError, StaleReview
from echowatch.core.masks import StoredMask, decode_mask
from echowatch.simulate.eiscat.files import madrigal_file
from echowatch.simulate.eiscat.mesosphere import Layer
from echowatch.training.datasets.reviewed import insect_samples, pmse_samples, spread_f_samples
from tests.pmse.runs import LATE_EVENING, run_of, sky
from tests.spread_f.files import night
from tests.support.agreement import check_agreement
from tests.support.daemon import echowatch
from tests.test_reviews import SITE, T0, listed, minutes, write

CONFIRMED, REJECTED, CORRECTED = ReviewVerdict.CONFIRMED, ReviewVerdict.REJECTED, ReviewVerdict.CORRECTED


def samples(bench, make):
    detector = bench.stream.detector
    with bench.catalog.read() as db:
        check_agreement(db, bench.stream.name, tolerance_s=4)
        windows = stored.reviewed_windows(db, bench.stream.name, detector.window_s, detector.context_s)
        return [sample for window in windows for sample in make(window)]


def parts_of(bench, event_id):
    with bench.catalog.read() as db:
        return event_parts(db, event_id)


@pytest.fixture
def radar(new_bench, pmse_engine):
    """Two PMSE events, from about minute 20 to 45 and from 70 to 90."""
    bench = new_bench(pmse_engine)
    bench.feed({"run.hdf5": madrigal_file(run_of(sky([Layer(20, 45, 84), Layer(70, 90, 84)])))})
    assert len(bench.events()) == 2
    return bench


def drawn(radar, first, last, bottom_km=83, top_km=85):
    heights = decode_mask(parts_of(radar, 1)[0].mask).altitude_m
    starts = LATE_EVENING + 60.0 * np.arange(first, last)
    mask = np.tile((heights >= 1000 * bottom_km) & (heights <= 1000 * top_km), (len(starts), 1))
    encoded = StoredMask(starts, starts + 60, heights, mask).encode()
    return Part(float(starts[0]), float(starts[-1] + 60), 1000.0 * bottom_km, 1000.0 * top_km, encoded)


def pmse_minutes(radar):
    return sum(int((each.arrays["mask"] == 1).any(axis=0).sum()) for each in samples(radar, pmse_samples))


def test_a_mask_that_is_extended_trimmed_rejected_and_confirmed_counts_as_it_is_listed(radar):
    other = radar.events()[1]["duration_s"] / 60
    long, short = drawn(radar, 5, 55), drawn(radar, 25, 40)
    steps = (CORRECTED, [long], 50), (CORRECTED, [short], 15), (REJECTED, None, 0), (CONFIRMED, None, 15)
    for verdict, parts, length in steps:
        write(radar, writing.review_event, 1, verdict, parts=parts)
        assert (minutes(radar)[0], pmse_minutes(radar)) == (length + other, length)
    assert (parts_of(radar, 1), radar.events()[0]["review"]) == ([short], "corrected")


def test_a_mask_drawn_over_a_neighbour_leaves_that_alone(radar):
    neighbour, its_parts, long = radar.events()[1], parts_of(radar, 2), drawn(radar, 20, 100, 80, 88)
    write(radar, writing.review_event, 1, CORRECTED, parts=[long])
    assert (radar.events()[1], parts_of(radar, 2), parts_of(radar, 1)) == (neighbour, its_parts, [long])
    write(radar, writing.review_event, 2, REJECTED)
    assert (parts_of(radar, 1), minutes(radar)[0], pmse_minutes(radar)) == ([long], 80, 80)


def test_a_missed_layer_beside_a_detected_one_is_listed_once_and_its_rejection_can_be_undone(radar):
    before, missed = radar.events(), drawn(radar, 22, 44, 88, 89)
    for _ in range(2):
        write(radar, writing.add_missed_event, "pmse", before[0]["site"], "pmse", [missed])
    assert [each for each in radar.events() if each["id"] != 3] == before and parts_of(radar, 3) == [missed]
    rejection = write(radar, writing.review_event, 3, REJECTED)
    with radar.catalog.read() as db:
        assert radar.events() == before and event_list.event(db, 3)["review"] == "rejected"
        assert stored.provenance(db, 3)["reviews"][0]["id"] == rejection
    write(radar, writing.undo_review, rejection)
    assert [each["review"] for each in radar.events()] == [None, "missed", None]


def test_each_cloudnet_layer_is_reviewed_without_its_neighbours(new_bench, insect_engine, insects):
    bench = new_bench(insect_engine)
    bench.feed({"granada.nc": (insects / "cloudnet/20180703_granada_classification.nc").read_bytes()})
    start = bench.contents()
    for event in (events := bench.events()):
        seen = parts_of(bench, event["id"])
        half = [left for part in seen for left in clipped(part, 0, (seen[0].start + seen[-1].end) / 2)]
        made = [write(bench, writing.review_event, event["id"], CORRECTED, parts=half)]
        made.append(write(bench, writing.review_event, event["id"], REJECTED))
        assert bench.events() == [each for each in events if each != event]
        assert not any(len(sample.arrays["kinds"]) for sample in samples(bench, insect_samples))
        for review in reversed(made):
            write(bench, writing.undo_review, review)
    assert len(events) > 5 and bench.contents() == start


def labels(bench):
    return {sample.name[-9:-4]: sample.label for sample in samples(bench, spread_f_samples)}


def test_a_missed_episode_takes_in_detected_soundings_and_leaves_out_empty_ones(bench):
    bench.feed(night("NSNUSNN"))
    for _ in range(2):
        write(bench, writing.add_missed_event, *SITE, "spread-f", [Part(T0, T0 + 4500)])
    assert (listed(bench), minutes(bench)) == ([(1, "00:00", "01:30", "missed")], (75, 90))
    assert labels(bench) == dict.fromkeys(["00:00", "00:15", "00:30", "01:00", "01:15"], "spread-f")
    with pytest.raises(ReviewError, match="one by one"):
        write(bench, writing.add_missed_event, *SITE, "spread-f", [Part(T0 + 2600, T0 + 2800)])


def test_labelled_soundings_join_each_other_and_their_neighbours(bench):
    bench.feed(night("NUUNSSN"))
    for index, expected in ((1, [("00:15", "00:30")]), (2, [("00:15", "00:45")]), (3, [("00:15", "01:30")])):
        write(bench, writing.review_sounding, *SITE, T0 + 900 * index, "spread-f", True)
        assert [each[1:3] for each in listed(bench)][:1] == expected
    assert [(event["id"], event["soundings"], event["start_seen"]) for event in bench.events()] == [(1, 5, True)]
    assert bench.rows("SELECT id FROM event_list") == [(1,)]


@pytest.mark.parametrize(("verdict", "label", "detected"), [(CONFIRMED, "spread-f", 45), (REJECTED, "normal", 0)])
def test_labels_of_soundings_and_a_verdict_on_their_episode_give_one_answer(bench, verdict, label, detected):
    bench.feed(night("SSUSN"))
    for index, present in ((0, False), (2, True)):
        write(bench, writing.review_sounding, *SITE, T0 + 900 * index, "spread-f", present)
    write(bench, writing.review_event, 1, verdict)
    assert labels(bench) == {"00:00": "normal", "00:15": label, "00:30": label, "00:45": label}
    assert minutes(bench) == (detected, 75)


def test_a_verdict_on_a_state_that_was_not_seen_is_refused(bench):
    bench.feed(night("SS"))
    seen, sounding_seen = write(bench, writing.event_state, 1), write(bench, writing.span_state, *SITE, T0, T0)
    first = write(bench, writing.review_event, 1, CONFIRMED, reviewer="Ana", seen=seen)
    for state in (seen, None):
        with pytest.raises(StaleReview):
            write(bench, writing.review_event, 1, REJECTED, reviewer="Ben", seen=state)
    for state in (sounding_seen, None):
        with pytest.raises(StaleReview):
            write(bench, writing.review_sounding, *SITE, T0, "spread-f", False, "Ben", seen=state)
    seen = write(bench, writing.event_state, 1)
    bench.feed(night("..S"))
    with pytest.raises(StaleReview):
        write(bench, writing.review_event, 1, REJECTED, reviewer="Ana", seen=seen)
    reject = "review", "reject", 1, "--reviewer", "Ben", "--home", bench.folder
    assert "Ana has reviewed this already" in echowatch(*reject, status=2).stderr
    echowatch(*reject, "--replace")
    with pytest.raises(ReviewError, match="by Ben has replaced it"):
        write(bench, writing.undo_review, first)
    span = "--start", "2022-01-01T00:00", "--end", "2022-01-01T00:30"
    missed = "review", "missed", "--stream", SITE[0], "--site", SITE[1], *span
    assert "Ben has reviewed" in echowatch(*missed, "--reviewer", "Ana", "--home", bench.folder, status=2).stderr
    assert listed(bench) == []
