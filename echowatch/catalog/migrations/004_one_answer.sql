-- Times are Unix seconds. docs/catalogue.md describes each table.

ALTER TABLE sources ADD COLUMN failing_since REAL;
CREATE INDEX coverage_unusable ON coverage (stream, site, start) WHERE NOT usable;
CREATE INDEX forgotten_by_time ON forgotten (site, end, start);
CREATE INDEX events_by_type ON events (
    coalesce(coalesce(json_extract(details, '$.spread_type'), json_extract(details, '$.change')), 'unknown')
) WHERE state IN ('open', 'closed');

-- The rule by which a stream's stored soundings were joined. Earlier versions let no normal sounding into an episode.
CREATE TABLE joining_rules (stream TEXT PRIMARY KEY, rule TEXT NOT NULL) STRICT;
INSERT INTO joining_rules SELECT DISTINCT stream, '{"gap_s": 5400.0, "weak_soundings": 0}' FROM site_totals
WHERE stream = 'spread-f';

-- An episode now ends when its last sounding's time does.
UPDATE events SET end = coalesce((
    SELECT start + seconds FROM coverage
    WHERE (stream, site, start) = (events.stream, events.site, events.end) AND detected
), end) WHERE stream = 'spread-f';

-- The detector's shape that a review judged, where that is not the review's own parts.
CREATE TABLE review_scopes (
    review_id INTEGER NOT NULL REFERENCES reviews,
    start REAL NOT NULL,
    end REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    mask BLOB
) STRICT;
CREATE INDEX review_scopes_by_review ON review_scopes (review_id, start);
CREATE INDEX review_scopes_by_length ON review_scopes (review_id, end - start);
INSERT INTO review_scopes SELECT reviews.id, found.start, found.end, found.bottom_m, found.top_m, mask
FROM reviews JOIN stand_ins ON review_id = reviews.id JOIN events ON events.id = stand_ins.event_id
JOIN detections AS found ON found.event_id = coalesce(merged_into, events.id)
WHERE verdict IN ('rejected', 'corrected') AND mask IS NOT NULL AND found.start < reviews.end AND found.end > reviews.start;

-- An event can hold several reviews. A verdict on it replaces them all, and `reviews.replaces` names only one.
CREATE TABLE replaced_reviews (
    replaced_id INTEGER NOT NULL REFERENCES reviews,
    review_id INTEGER NOT NULL REFERENCES reviews,
    PRIMARY KEY (replaced_id, review_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX replaced_reviews_by_review ON replaced_reviews (review_id);
INSERT INTO replaced_reviews SELECT replaces, id FROM reviews WHERE replaces IS NOT NULL;
-- Earlier versions left a drawing standing when the next drawing of the same event erased one of its ends.
WITH drawings AS (SELECT * FROM reviews JOIN stand_ins ON review_id = id WHERE verdict IN ('corrected', 'missed'))
INSERT OR IGNORE INTO replaced_reviews SELECT earlier.id, later.id
FROM drawings AS earlier JOIN drawings AS later USING (event_id)
WHERE later.verdict = 'corrected' AND earlier.id < later.id AND earlier.start < later.end AND earlier.end > later.start;
DROP INDEX reviews_replacing;
DROP VIEW standing_reviews;
CREATE VIEW standing_reviews AS
SELECT * FROM reviews WHERE undone IS NULL AND NOT EXISTS (
    SELECT 1 FROM replaced_reviews CROSS JOIN reviews AS later ON later.id = review_id
    WHERE replaced_id = reviews.id AND later.undone IS NULL
);

-- In earlier versions a missed episode overruled the labels of its soundings. Now it must name a sounding to do so.
INSERT INTO review_parts (review_id, start, end) SELECT DISTINCT missed.id, label.start, label.start
FROM reviews AS missed JOIN review_parts AS part ON part.review_id = missed.id AND part.start < part.end
JOIN standing_reviews AS label ON (label.stream, label.site) = (missed.stream, missed.site)
AND label.start BETWEEN part.start - 29 AND part.end + 29
WHERE missed.stream = 'spread-f' AND label.id < missed.id AND label.start = label.end AND label.label IS NULL;

-- The rest follows from the other tables, and is filled when this script has run.

DROP VIEW event_list;
DROP VIEW reviewed_events;
DROP TABLE event_reviews;
-- Each event that reviews have changed or judged, as it is listed.
CREATE TABLE event_reviews (
    event_id INTEGER PRIMARY KEY REFERENCES events,
    review_id INTEGER REFERENCES reviews,  -- NULL if too little of it was reviewed
    review TEXT,  -- the verdict, or 'joined'
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    score REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    details TEXT NOT NULL,
    joined_to INTEGER REFERENCES events,  -- the event as part of which it is listed
    last_event_id INTEGER REFERENCES events  -- the detector's event with which it ends, and whose state it has
) STRICT;
CREATE INDEX event_reviews_by_time ON event_reviews (start, site, kind, bottom_m, top_m, end, score, stream, review);
CREATE INDEX event_reviews_by_site ON event_reviews (site, start, kind, bottom_m, top_m, end, score, stream, review);
CREATE INDEX event_reviews_by_length ON event_reviews (end - start);
CREATE INDEX event_reviews_unjudged ON event_reviews (score) WHERE review IS NULL;
CREATE INDEX event_reviews_by_type ON event_reviews (
    coalesce(coalesce(json_extract(details, '$.spread_type'), json_extract(details, '$.change')), 'unknown'), start
);
CREATE INDEX event_reviews_joined ON event_reviews (joined_to) WHERE joined_to IS NOT NULL;

-- The detector's events that each review applies to. It removes their detections from `low` to `high`, if these are set.
CREATE TABLE review_claims (
    event_id INTEGER NOT NULL REFERENCES events,
    review_id INTEGER NOT NULL REFERENCES reviews,
    low REAL,
    high REAL,
    PRIMARY KEY (event_id, review_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX review_claims_by_review ON review_claims (review_id);

-- The reviews that each listed event holds.
CREATE TABLE review_links (
    event_id INTEGER NOT NULL REFERENCES events,
    review_id INTEGER NOT NULL REFERENCES reviews,
    PRIMARY KEY (event_id, review_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX review_links_by_review ON review_links (review_id);

DELETE FROM clocks;
DELETE FROM hours;
ALTER TABLE hours ADD COLUMN by_type TEXT;
ALTER TABLE hours ADD COLUMN by_reason TEXT;
-- These three are set only for a satellite.
ALTER TABLE hours ADD COLUMN passes INTEGER;
ALTER TABLE hours ADD COLUMN unusable_passes INTEGER;
ALTER TABLE hours ADD COLUMN detected_passes INTEGER;

-- The listed events that hold each hour's detected time.
CREATE TABLE event_hours (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    hour INTEGER NOT NULL,
    event_id INTEGER NOT NULL,
    type TEXT NOT NULL,  -- '' if the stream has no types
    seconds REAL NOT NULL,
    PRIMARY KEY (stream, site, hour, event_id, type)
) STRICT, WITHOUT ROWID;

CREATE VIEW reviewed_events AS
SELECT id, stream, site, state, kind, start, end, score, bottom_m, top_m, details, NULL AS review, NULL AS review_id
FROM events WHERE state IN ('open', 'closed') AND id NOT IN (SELECT event_id FROM event_reviews)
UNION ALL
SELECT event_id, stream, site, coalesce((SELECT state FROM events WHERE id = last_event_id), 'closed'),
       kind, start, end, score, bottom_m, top_m, details, review, review_id
FROM event_reviews WHERE review IS NOT 'joined';

CREATE VIEW event_list AS
SELECT id, stream, site, state, kind,
       strftime('%Y-%m-%dT%H:%M:%SZ', start, 'unixepoch') AS start_utc,
       strftime('%Y-%m-%dT%H:%M:%SZ', end, 'unixepoch') AS end_utc,
       strftime('%Y-%m-%dT%H:%M:%S', start + longitude * 240, 'unixepoch') AS local_start,
       round((end - start) / 60, 1) AS minutes, score, bottom_m, top_m, review, details, start, end,
       coalesce(json_extract(details, '$.spread_type'), json_extract(details, '$.change')) AS type
FROM reviewed_events LEFT JOIN stations ON code = site
WHERE review IS NOT 'rejected';

DROP VIEW hourly;
CREATE VIEW hourly AS
SELECT stream, site, hour * 3600 - offset_s AS start, date(hour * 3600, 'unixepoch') AS local_date,
       (hour % 24 + 24) % 24 AS local_hour, observed_s, unusable_s, detected_s, by_kind, hour,
       by_type, by_reason, passes, unusable_passes, detected_passes
FROM clocks JOIN hours USING (stream, site);
