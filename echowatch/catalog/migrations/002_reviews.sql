-- Times are Unix seconds. docs/catalogue.md describes each table.
-- No table of 001 changes shape, so a reader can lay these tables and views over an older file as temporary ones.

CREATE TABLE reviews (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,  -- what the detector called it, or should have
    start REAL NOT NULL,
    end REAL NOT NULL CHECK (end >= start),
    bottom_m REAL,  -- NULL for all heights
    top_m REAL,
    bbox TEXT,  -- [west, south, east, north] for an event with a place of its own
    verdict TEXT NOT NULL CHECK (verdict IN ('confirmed', 'rejected', 'relabelled', 'missed', 'corrected')),
    label TEXT CHECK ((label IS NULL) = (verdict = 'rejected')),  -- the kind that is really there
    details TEXT NOT NULL,  -- fields that replace the event's, such as spread_type
    reviewer TEXT NOT NULL,
    note TEXT NOT NULL,
    made REAL NOT NULL,
    replaces INTEGER REFERENCES reviews,
    undone REAL
) STRICT;
CREATE INDEX reviews_by_time ON reviews (stream, site, start);
CREATE INDEX reviews_by_length ON reviews (stream, site, end - start);
CREATE INDEX reviews_replacing ON reviews (replaces) WHERE replaces IS NOT NULL;

-- Where the label is: the detections as the reviewer saw them, or what the reviewer drew.
CREATE TABLE review_parts (
    review_id INTEGER NOT NULL REFERENCES reviews,
    start REAL NOT NULL,
    end REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    mask BLOB
) STRICT;
CREATE INDEX review_parts_by_review ON review_parts (review_id);

CREATE TRIGGER review_kept BEFORE DELETE ON reviews BEGIN
    SELECT raise(ABORT, 'a review is never deleted: undo it');
END;
CREATE TRIGGER review_unchanged BEFORE UPDATE OF
    id, stream, site, kind, start, end, bottom_m, top_m, bbox, verdict, label, details, reviewer, note, made, replaces
ON reviews BEGIN
    SELECT raise(ABORT, 'a review is never changed: make another');
END;

CREATE VIEW standing_reviews AS
SELECT * FROM reviews WHERE undone IS NULL
AND NOT EXISTS (SELECT 1 FROM reviews AS later WHERE later.replaces = reviews.id AND later.undone IS NULL);

-- The next four tables follow from the others, and are kept in step with them.

CREATE TABLE event_reviews (
    event_id INTEGER PRIMARY KEY REFERENCES events,
    review_id INTEGER NOT NULL REFERENCES reviews,
    review TEXT NOT NULL,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    score REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    details TEXT NOT NULL
) STRICT;
CREATE INDEX event_reviews_by_time ON event_reviews (start, site, kind, bottom_m, top_m, end, score, stream, review);
CREATE INDEX event_reviews_by_site ON event_reviews (site, start, kind, bottom_m, top_m, end, score, stream, review);
CREATE INDEX event_reviews_by_length ON event_reviews (end - start);

-- The event that stands for a review while the detector sees nothing there.
CREATE TABLE stand_ins (
    review_id INTEGER PRIMARY KEY REFERENCES reviews,
    event_id INTEGER NOT NULL REFERENCES events
) STRICT;

CREATE TABLE hours (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    hour INTEGER NOT NULL,  -- since 1970 on the site's clock
    observed_s REAL NOT NULL,
    unusable_s REAL NOT NULL,
    detected_s REAL NOT NULL,
    by_kind TEXT,
    PRIMARY KEY (stream, site, hour)
) STRICT, WITHOUT ROWID;

CREATE TABLE clocks (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    offset_s REAL NOT NULL,  -- mean solar time less UTC; 0 where the longitude is unknown
    PRIMARY KEY (stream, site)
) STRICT;

CREATE TABLE alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook TEXT NOT NULL,  -- its name: the URL may be a secret
    event_id INTEGER NOT NULL REFERENCES events,
    change TEXT NOT NULL CHECK (change IN ('opened', 'closed', 'merged', 'withdrawn')),
    event TEXT NOT NULL,
    made REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    error TEXT,
    delivered REAL
) STRICT;
CREATE INDEX alerts_by_event ON alerts (event_id, webhook);
CREATE INDEX alerts_waiting ON alerts (webhook, id) WHERE delivered IS NULL;

-- Each holds all that the filters test, so that a search reads only the events that it finds.
CREATE INDEX events_listed ON events (start, site, kind, bottom_m, top_m, end, score, stream, state)
WHERE state IN ('open', 'closed');
CREATE INDEX events_by_site ON events (site, start, kind, bottom_m, top_m, end, score, stream, state)
WHERE state IN ('open', 'closed');
CREATE INDEX events_by_score ON events (score, stream, site, state) WHERE state IN ('open', 'closed');
CREATE INDEX events_by_length ON events (end - start);
CREATE INDEX coverage_undecided ON coverage (abs(score - 0.5), stream, site, start) WHERE NOT usable AND score IS NOT NULL;

CREATE VIEW reviewed_events AS
SELECT id, stream, site, state, kind, start, end, score, bottom_m, top_m, details, NULL AS review, NULL AS review_id
FROM events WHERE state IN ('open', 'closed') AND id NOT IN (SELECT event_id FROM event_reviews)
UNION ALL
SELECT id, r.stream, r.site, state, r.kind, r.start, r.end, r.score, r.bottom_m, r.top_m, r.details, review, review_id
FROM event_reviews AS r CROSS JOIN events ON id = event_id;

CREATE VIEW event_list AS
SELECT id, stream, site, state, kind,
       strftime('%Y-%m-%dT%H:%M:%SZ', start, 'unixepoch') AS start_utc,
       strftime('%Y-%m-%dT%H:%M:%SZ', end, 'unixepoch') AS end_utc,
       strftime('%Y-%m-%dT%H:%M:%S', start + longitude * 240, 'unixepoch') AS local_start,
       round((end - start) / 60, 1) AS minutes, score, bottom_m, top_m, review, details, start, end
FROM reviewed_events LEFT JOIN stations ON code = site
WHERE review IS NOT 'rejected';

CREATE VIEW hourly AS
SELECT stream, site, hour * 3600 - offset_s AS start, date(hour * 3600, 'unixepoch') AS local_date,
       (hour % 24 + 24) % 24 AS local_hour, observed_s, unusable_s, detected_s, by_kind, hour
FROM clocks JOIN hours USING (stream, site);

CREATE VIEW class_areas AS
SELECT stream, site, start, strftime('%Y-%m-%dT%H:%M:%SZ', start, 'unixepoch') AS start_utc,
       json_extract(details, '$.relative_orbit') AS relative_orbit, area.key AS class, area.value AS hectares,
       json_extract(details, '$.maps') AS maps
FROM coverage, json_each(details, '$.hectares') AS area
WHERE usable AND instr(details, '"hectares"');
CREATE INDEX coverage_with_areas ON coverage (site, start) WHERE instr(details, '"hectares"');
