"""A made-up catalogue of ten sounders over ten years, written straight into the tables."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from echowatch.catalog.connection import CatalogWriter

SITES, DAYS, CADENCE_S = 10, 3653, 300
FIRST = int(datetime(2012, 1, 1, tzinfo=UTC).timestamp())
SOUNDINGS = DAYS * 86_400 // CADENCE_S
# An event of one to five soundings starts on every 21st.
EVERY = 21
IS_SPREAD = f"(n % {EVERY} <= n / {EVERY} % 5)"
IS_UNSURE = f"(n % {EVERY} = 10 AND n % 4 = 0)"
TIME = f"{FIRST} + n * {CADENCE_S}"
DETAILS = '{"spread_type":"range","low_mhz":1.9,"high_mhz":11.4}'

# Longitudes are whole hours, so that SQL can total the hours and nights as the daemon would have.
ONE_SITE = f"""
INSERT INTO stations VALUES (:site, NULL, -10, :number * 30 - 150, NULL);
INSERT INTO clocks VALUES ('spread-f', :site, (:number * 30 - 150) * 240);
INSERT INTO observations SELECT :base + n, 1, 'spread-f', :site, {TIME}, {TIME}, x'' FROM counter;
INSERT INTO windows SELECT :base + n, 'spread-f', :site, {TIME}, {TIME} + 60, 1 FROM counter;
INSERT INTO coverage SELECT :base + n, :base + n, 'spread-f', :site, {TIME}, {TIME},
    iif({IS_SPREAD}, 'spread-f', iif({IS_UNSURE}, 'unsure', 'normal')), NOT {IS_UNSURE}, {IS_SPREAD}, 900,
    iif({IS_UNSURE}, 'unclear', NULL), iif({IS_SPREAD}, 0.9, iif({IS_UNSURE}, 0.4 + n % 199 / 1e3, 0.1)),
    json_object('form', 'raw', 'hF_km', 220.0 + n % 131, 'foF2_mhz', 4 + n % 61 / 10.0), {CADENCE_S}, NULL FROM counter;
INSERT INTO events SELECT n / {EVERY} * {SITES} + :number + 1, 'spread-f', :site, 'spread-f', {TIME},
    {TIME} + (n / {EVERY} % 5 + 1) * {CADENCE_S}, 0.6 + n * 7919 % 4001 / 1e4, 2e5 + n % 97 * 1e3, 4e5 + n % 389 * 1e3,
    '{DETAILS}', 'closed', NULL FROM counter WHERE n % {EVERY} = 0;
INSERT INTO detections SELECT NULL, :base + n, n / {EVERY} * {SITES} + :number + 1, 'spread-f', :site, 'spread-f',
    {TIME}, {TIME}, 0.9, 2e5, 5e5, '{{}}', NULL FROM counter WHERE {IS_SPREAD};
INSERT INTO hours SELECT 'spread-f', :site, hour + :number * 2 - 10, observed, 3600 - observed, detected,
    iif(detected, json_object('spread-f', 1.0 * detected), NULL),
    iif(detected, json_object('range', 1.0 * detected), NULL),
    iif(observed < 3600, json_object('unclear', 3600.0 - observed), NULL), NULL, NULL, NULL FROM hour_totals;
INSERT INTO event_hours SELECT 'spread-f', :site, ({TIME}) / 3600 + :number * 2 - 10,
    n / {EVERY} * {SITES} + :number + 1, 'range', count(*) * {CADENCE_S} FROM counter WHERE {IS_SPREAD} GROUP BY 3, 4;
INSERT INTO night_places VALUES ('spread-f', :site, (:number * 30 - 150) * 240, -10, :number * 30 - 150);
INSERT INTO night_totals SELECT 'spread-f', :site, number, noon + 21600, noon + 64800, observed, unusable, detected,
    round(observed / 86400, 3), true, events, detected, 'range', max(first.start, noon), min(last.end, noon + 86400),
    first.id, last.id, true, true, json_object('max_hF_km', 350.0, 'max_hF_time', noon + 30000, 'sunset_hF_km', 250.0,
        'hF_rise_km', 100.0, 'spread-f', json_object('events', events, 'seconds', detected, 'top_m', 5e5))
FROM (
    SELECT (hour - 12) / 24 AS number, ((hour - 12) / 24 * 24 + 22 - :number * 2) * 3600 AS noon,
        sum(observed_s) AS observed, sum(unusable_s) AS unusable, sum(detected_s) AS detected
    FROM hours WHERE stream = 'spread-f' AND site = :site GROUP BY 1
) JOIN (
    SELECT (hour - 12) / 24 AS number, count(DISTINCT event_id) AS events, min(event_id) AS low, max(event_id) AS high
    FROM event_hours WHERE stream = 'spread-f' AND site = :site GROUP BY 1
) USING (number) JOIN events AS first ON first.id = low JOIN events AS last ON last.id = high;
INSERT INTO site_totals SELECT 'spread-f', :site, {FIRST + DAYS * 86_400}, 0, sum(observed), sum(detected)
    FROM hour_totals
"""
SHARED = f"""
CREATE TEMP TABLE counter (n INTEGER PRIMARY KEY);
WITH RECURSIVE each(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM each LIMIT {SOUNDINGS})
INSERT INTO counter SELECT n FROM each;
CREATE TEMP TABLE hour_totals AS SELECT ({TIME}) / 3600 AS hour, sum(NOT {IS_UNSURE}) * {CADENCE_S} AS observed,
    sum({IS_SPREAD}) * {CADENCE_S} AS detected FROM counter GROUP BY hour;
INSERT INTO inputs (id, stream, site, name, sha256, state, reason, finished)
VALUES (1, 'spread-f', '', 'made up', '', 'done', NULL, 0);
INSERT INTO indices SELECT name, start, value, true, start, 'made up' FROM (
    SELECT 'kp' AS name, {FIRST} + n * 10800 AS start, n / 8 % 7 AS value FROM counter WHERE n < {8 * DAYS}
    UNION ALL SELECT 'ap', {FIRST} + n * 10800, n % 40 FROM counter WHERE n < {8 * DAYS}
    UNION ALL SELECT 'f107', {FIRST} + n * 86400, 70 + n % 127 FROM counter WHERE n < {DAYS}
);
INSERT INTO joining_rules VALUES ('spread-f', '{{}}');
INSERT INTO engines VALUES (1, '', 'cpu', 'none', '{{"name": "none"}}', 1, '');
"""
# About one event in ten is confirmed.
REVIEWS = f"""
INSERT INTO reviews SELECT id, stream, site, kind, start, end - {CADENCE_S}, bottom_m, top_m, NULL, 'confirmed', kind,
    '{{}}', '', '', end, NULL, NULL FROM events WHERE id % 11 = 0;
INSERT INTO review_parts SELECT event_id, start, end, bottom_m, top_m, NULL FROM detections WHERE event_id % 11 = 0;
INSERT INTO event_reviews SELECT id, id, 'confirmed', stream, site, kind, start, end, score, bottom_m, top_m, details,
    NULL, id FROM events WHERE id % 11 = 0;
INSERT INTO review_claims SELECT id, id, NULL, NULL FROM reviews;
INSERT INTO review_links SELECT id, id FROM reviews;
INSERT INTO sounding_reviews SELECT stream, site, start, kind, 'range', event_id, 'confirmed' FROM detections
    WHERE event_id % 11 = 0;
"""


def build(path: Path, sites: int = SITES) -> None:
    CatalogWriter(path).close()
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000; {SHARED}")
        for number in range(sites):
            for statement in ONE_SITE.split(";"):
                db.execute(statement, {"site": f"SIM0{number}", "number": number, "base": 1 + number * SOUNDINGS})
        db.executescript(REVIEWS)
