"""Checks that rates, lists, exports and datasets agree, by working each out again from what the events hold."""

import csv
import io
from collections import Counter
from datetime import datetime

import numpy as np
import pytest

from echowatch.api import formats
from echowatch.api.night_tables import night_table, sounding_table
from echowatch.catalog.extents import united
from echowatch.catalog.queries import event_list, rates, stored
from echowatch.catalog.queries.selection import Binning, select
from echowatch.catalog.reviews.answer import event_parts
from echowatch.streams.registry import STREAMS


def seconds_of(text):
    return datetime.fromisoformat(text).timestamp()


def seconds_in(spans):
    """The whole seconds whose middles are in the spans."""
    return np.concatenate([[], *(np.arange(np.ceil(a - 0.5), b - 0.5) + 0.5 for a, b in united(map(tuple, spans)))])


def held_seconds(db, event):
    """The usable seconds that an event's exported parts stand for."""
    parts, place = event_parts(db, event["id"]), (event["stream"], event["site"])
    assert seconds_of(event["start"]) == int(parts[0].start)
    if parts[0].start == parts[0].end:
        query = "SELECT start, start + seconds FROM coverage WHERE (stream, site, start) = (?, ?, ?)"
        spans = [tuple(db.execute(query, (*place, part.start)).fetchone()) for part in parts]
        assert (seconds_of(event["end"]), event["soundings"]) == (int(spans[-1][1]), len(spans))
        return seconds_in(spans)
    assert seconds_of(event["end"]) == int(max(part.end for part in parts))
    query = """SELECT start, start + seconds FROM coverage
               WHERE (stream, site) = (?, ?) AND usable AND end >= ? AND start <= ?"""
    usable = db.execute(query, (*place, parts[0].start, seconds_of(event["end"]) + 1))
    return np.intersect1d(seconds_in(part[:2] for part in parts), seconds_in(usable), assume_unique=True)


def check_rates(db, held, by, tolerance_s, **filters):
    for rate in rates.rates(db, select(**filters), by):
        if not (rate.observed_h or rate.unusable_h):
            continue
        linked = [event["id"] for event in event_list.events(db, select(**rates.bin_filters(filters, rate)))]
        in_bin = []
        for event_id in linked:
            hour = ((held[event_id] + rate.offset_s) // 3600).astype(int)
            if by == Binning.HOUR:
                in_bin.append(held[event_id][hour % 24 == rate.bin["hour"]])
            else:
                in_bin.append(held[event_id][hour // 24 == np.datetime64(rate.bin["day"]).astype(int)])
        assert np.count_nonzero(np.diff(np.sort(np.concatenate([[0], *in_bin])))) == pytest.approx(
            3600 * rate.detected_h, abs=tolerance_s
        )
        assert tolerance_s > 2 or all(map(len, in_bin))


def check_dataset(db, stream, listed):
    """What the dataset calls an event is what the listed events hold, wherever a review has judged it."""
    parts = {(event["site"], event["kind"], part) for event in listed for part in event_parts(db, event["id"])}
    for each in stored.reviewed_windows(db, stream, STREAMS[stream].detector.window_s, 0):
        window = each.window
        own = {
            (kind, p)
            for site, kind, p in parts
            if site == window.site and p.start < window.end and p.end >= window.start
        }
        for sounding in each.soundings:
            assert (
                bool(sounding.kind) == any(part.start == sounding.time for _, part in own)
                or sounding.time == window.end
            )
        labelled = {(kind, part) for kind, found in each.events for part in found}
        assert {(window.site, *pair) for pair in labelled} <= parts
        assert {part[:2] for _, part in own - labelled if part.end > window.start} <= set(each.unjudged)


def check_nights(db, stream, listed, tolerance_s):
    """Each night holds what the rates and the events have for it."""
    nights = {(each["site"], each["night"]): each for each in night_table(db, select(stream=stream)).records()}
    for rate in rates.rates(db, select(stream=stream, count="nights"), Binning.NIGHT):
        if not (night := nights.get((rate.site, rate.bin["night"]))):
            assert rate.passes is not None or not (rate.observed_h or rate.unusable_h)
            continue
        hours = [night[f"{name}_s"] / 3600 for name in ("observed", "detected", "unusable")]
        assert hours == pytest.approx([rate.observed_h, rate.detected_h, rate.unusable_h], abs=1e-3)
        # A poorly observed night keeps its event, although it counts in no rate.
        poor = stream if rate.detected_h else "unsure"
        verdicts = {(1, 1, 0): stream, (1, 0, 0): "quiet", (0, 0, 1): poor, (0, 0, 0): None}
        assert night["verdict"] == verdicts[rate.tally[2:]]
        own = list(event_list.events(db, select(**rates.bin_filters({}, rate))))
        assert night["events"] == len(own) or tolerance_s > 2
        for edge, field, pick in (("onset", "start", min), ("end", "end", max)):
            if own and (event := pick(own, key=lambda each: each[field]))[field] == night[edge]:
                assert night[f"{edge}_seen"] == event[f"{field}_seen"]
            elif own:
                assert night[f"{edge}_seen"] is False or tolerance_s > 2
    if soundings := [each for each in sounding_table(db, select(stream=stream)).records() if each["verdict"]]:
        spread = Counter(each["event_id"] for each in soundings if each["event_id"])
        assert spread == {event["id"]: event["soundings"] for event in listed}
        unsure_s = sum(each["duration_s"] for each in soundings if each["reason"])
        assert unsure_s == pytest.approx(sum(night["unusable_s"] for night in nights.values()), abs=0.1)


def check_agreement(db, stream, tolerance_s=2):
    """Times that are whole seconds agree within the rounding of the rates."""
    selection = select(stream=stream)
    listed = list(event_list.events(db, selection))
    held = {event["id"]: held_seconds(db, event) for event in listed}
    for by in (Binning.HOUR, Binning.DAY):
        check_rates(db, held, by, tolerance_s, stream=stream)
    if kinds := ",".join({event["kind"] for event in listed} - {stream}):
        check_rates(db, held, Binning.DAY, tolerance_s, stream=stream, kind=kinds)
    formats.write_events(db, selection, event_list.batches(db, selection), "csv", text := io.StringIO())
    exported = [(int(row["id"]), int(row["duration_s"])) for row in csv.DictReader(io.StringIO(text.getvalue()))]
    assert exported == [(e["id"], seconds_of(e["end"]) - seconds_of(e["start"])) for e in listed]
    assert event_list.count(db, selection) == len(listed)
    check_dataset(db, stream, listed)
    check_nights(db, stream, listed, tolerance_s)
