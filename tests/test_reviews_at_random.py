"""After any sequence of reviews, drawings, undos and new data, by two reviewers, everything gives one answer.

REVIEW_SEEDS sets how many sequences are tried for each stream.
"""

import os
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pytest

from echowatch.catalog.events.hours import set_clocks
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.selection import select
from echowatch.catalog.reviews import writing
from echowatch.catalog.reviews.anchoring import anchor_reviews
from echowatch.catalog.reviews.answer import event_parts
from echowatch.catalog.reviews.records import Part, ReviewVerdict
from echowatch.catalog.reviews.shapes import clipped
from echowatch.catalog.reviews.writing import ReviewError
from echowatch.core.masks import StoredMask
from echowatch.core.records import Coverage, Findings
from echowatch.streams.registry import STREAMS
from tests.support.agreement import check_agreement
from tests.support.bench import without_ids
from tests.test_joining import FIRST_S, SITE, Site, echoes, insect_part, sounding

SEEDS, STEPS = int(os.environ.get("REVIEW_SEEDS", 3)), 40
RECORD_S, GATES_M = 120, np.arange(300.0, 2300, 100)
WINDOWS = {"spread-f": 24, "pmse": 4, "insects": 2}


def band(start, end, gate):
    """A mask three gates deep."""
    starts = np.arange(start, end, RECORD_S, float)
    mask = np.zeros((len(starts), len(GATES_M)), bool)
    mask[:, gate : gate + 3] = True
    encoded = StoredMask(starts, starts + RECORD_S, GATES_M, mask).encode()
    return Part(float(start), float(end), GATES_M[gate] - 50, GATES_M[gate + 2] + 50, encoded)


def some_span(rng, start, length):
    first, last = sorted(rng.sample(range(length // RECORD_S + 1), 2))
    return start + RECORD_S * first, start + RECORD_S * last


def soundings(rng, start, length, unbroken):
    return sounding(rng, start, length, False) if rng.random() < 0.5 else normal(rng, start)


def normal(rng, start):
    usable = rng.random() < 0.7
    reason, score = None if usable else "unsure", rng.choice([0.01, 0.3])
    return Findings([Coverage(start + 5, start + 5, "normal", usable, False, 900, reason, score)], [])


def masks(stream):
    """Layers with masks, of which insects have several side by side, and a spell of rain."""

    def findings(rng, start, length, unbroken):
        dry, found = length - RECORD_S * rng.choice([0, 0, 5]), []
        for gate in (2, 6, 12) if stream == "insects" else (rng.choice([2, 3, 12]),):
            span = rng.choice([(start, start + dry), some_span(rng, start, dry), some_span(rng, start, dry)])
            part = band(*span, gate)
            made = (
                insect_part(rng, *span, GATES_M[gate + 1], 5)
                if stream == "insects"
                else echoes(rng, 0, 900, True)[1][0]
            )
            found += [replace(made, **part._asdict())] * (rng.random() < 0.8)
        rain = [Coverage(start + dry, start + length, "unusable", False, False, reason="rain")] * (dry < length)
        return Findings([Coverage(start, start + dry, stream, True, bool(found)), *rain], found)

    return findings


class Observatory(Site):
    """A site at which two people review, while data comes late, is reprocessed and is forgotten."""

    def __init__(self, folder, stream, seed):
        super().__init__(folder, stream, seed, step=15 if stream == "spread-f" else 1)
        self.findings = soundings if stream == "spread-f" else masks(stream)
        self.db.execute("INSERT INTO stations VALUES (?, NULL, 0, -72, NULL)", (SITE,))
        self.first, self.length = int(self.window(0).start), WINDOWS[stream] * self.window_s * self.step
        self.made, self.looked_at = [], {}

    def listed(self, review=None):
        return list(event_list.events(self.db, select(review=review)))

    def answer(self):
        tables = [self.rows(f"SELECT * FROM {table}") for table in ("hours", "event_hours", "nights", "soundings")]
        return self.listed("any"), [event_parts(self.db, event["id"]) for event in self.listed()], *tables

    def new_data(self):
        numbers = self.rng.sample(range(WINDOWS[self.stream]), self.rng.randint(1, WINDOWS[self.stream] // 2))
        self.retrack(*(self.empty(numbers[:1]) if self.rng.random() < 0.1 else self.replace(numbers)))
        self.rows("DELETE FROM windows WHERE id NOT IN (SELECT window_id FROM coverage)")

    def drawing(self):
        return band(*some_span(self.rng, self.first, self.length), self.rng.choice([2, 3, 6, 9, 12]))

    def judge(self, reviewer):
        """Look at an event, or give a verdict on the one that was looked at, which may have changed since."""
        if reviewer not in self.looked_at:
            event = self.rng.choice(self.listed("any") or [{"id": 0}])
            self.looked_at[reviewer] = (
                event,
                event_parts(self.db, event["id"]),
                writing.event_state(self.db, event["id"]),
            )
            if self.rng.random() < 0.3:
                return None
        event, seen, state = self.looked_at.pop(reviewer)
        verdicts = [ReviewVerdict.CONFIRMED, ReviewVerdict.REJECTED, ReviewVerdict.RELABELLED, ReviewVerdict.CORRECTED]
        verdict, options = self.rng.choice(verdicts[: 3 if self.stream == "spread-f" else 4]), {}
        if verdict == ReviewVerdict.RELABELLED:
            options = {"label": "insect-landing"} if self.stream == "insects" else {"details": {"spread_type": "mixed"}}
        if verdict == ReviewVerdict.CORRECTED:
            kept = some_span(self.rng, self.first, self.length)
            trimmed = [left for part in seen for left in clipped(part, *kept)]
            options = {"parts": self.rng.choice([trimmed, sorted({*seen, self.drawing()}, key=lambda p: p[:2])])}
        others = {each["id"]: event_parts(self.db, each["id"]) for each in self.listed() if each["id"] != event["id"]}
        now = event_parts(self.db, event["id"])
        review = writing.review_event(self.db, event["id"], verdict, reviewer=reviewer, seen=state, **options)
        assert now == seen
        if event["review"] != "rejected" or self.stream != "spread-f":  # otherwise it may join its neighbours
            assert {each: event_parts(self.db, each) for each in others} == others
            shown = event_list.event(self.db, event["id"])
            assert set(event_parts(self.db, shown["id"])) == set(options.get("parts", seen))
            assert shown["review"] and (shown["review"] == "rejected") == (verdict == ReviewVerdict.REJECTED)
        return review

    def add(self, reviewer):
        kind, time = STREAMS[self.stream].detector.kinds[0], self.first + 900 * self.rng.randrange(24)
        if self.stream != "spread-f":
            review = writing.add_missed_event(self.db, self.stream, SITE, kind, [part := self.drawing()], reviewer)
            assert sum(part in event_parts(self.db, event["id"]) for event in self.listed()) >= 1
            return review
        if self.rng.random() < 0.3:
            return writing.add_missed_event(self.db, self.stream, SITE, kind, [Part(time, time + 2760)], reviewer)
        return writing.review_sounding(self.db, self.stream, SITE, time + 30, kind, self.rng.random() < 0.5, reviewer)

    def review(self):
        before, action = self.answer(), self.rng.choice([self.judge, self.judge, self.add])
        try:
            review = action(self.rng.choice("AB"))
        except ReviewError:
            review = None
        if review and self.rng.random() < 0.2:
            writing.undo_review(self.db, review)
            assert without_ids(self.listed()) == without_ids(e for e in before[0] if e["review"] != "rejected")
            assert self.answer()[1:3] == before[1:3]
        elif review:
            self.made.append(review)
        else:
            assert self.answer() == before

    def undo(self):
        with suppress(ReviewError):
            writing.undo_review(self.db, review := self.rng.choice(self.made or [0]))
            self.made.remove(review)

    def recount(self):
        anchor_reviews(self.db, self.stream, SITE, 0, 2 * FIRST_S)
        self.rows("DELETE FROM clocks")
        self.rows("UPDATE night_places SET offset_s = NULL")
        set_clocks(self.db)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("stream", WINDOWS)
def test_everything_gives_one_answer_and_undoing_it_all_restores_the_start(tmp_path, stream, seed):
    with closing(Observatory(tmp_path, stream, seed)) as site:
        site.retrack(*site.replace(range(1, WINDOWS[stream])))
        start, has_new_data = site.answer(), seed % 4 > 0
        for _ in range(STEPS):
            site.rng.choice([site.review] * 5 + [site.undo] + [site.new_data] * 2 * has_new_data)()
            check_agreement(site.db, stream)
            running = site.answer()
            site.recount()
            assert site.answer() == running
        for review in reversed(site.made):
            writing.undo_review(site.db, review)
        check_agreement(site.db, stream)
        assert has_new_data or site.answer() == start
        assert site.rows("SELECT * FROM event_reviews") == []
        assert sorted(site.events().values(), key=str) == sorted((each[:2] for each in site.fresh_events()), key=str)
