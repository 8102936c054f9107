-- Times are Unix seconds. docs/catalogue.md and docs/forecast.md describe each table.

CREATE TABLE indices (
    name TEXT NOT NULL CHECK (name IN ('kp', 'ap', 'f107')),
    start INTEGER NOT NULL,  -- of three hours, or for f107 of a UT day
    value REAL NOT NULL,
    definitive INTEGER NOT NULL,
    as_of INTEGER NOT NULL,  -- the start of the last interval in the file that gave it
    source TEXT NOT NULL,
    PRIMARY KEY (name, start)
) STRICT, WITHOUT ROWID;

-- Records of scaled values, which have no coverage unless an ionogram shares their minute.
CREATE INDEX observations_scaled ON observations (stream, site, start)
WHERE substr(payload, 1, 9) = CAST('{"scaled"' AS BLOB);

-- The next three tables follow from the others, and are filled when this script has run.

-- The position for which each site's nights were summed up.
CREATE TABLE night_places (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    offset_s REAL,  -- NULL while the nights are waiting to be summed up again
    latitude REAL,
    longitude REAL,
    PRIMARY KEY (stream, site)
) STRICT;
INSERT INTO night_places (stream, site) SELECT stream, site FROM site_totals
UNION SELECT stream, site FROM observations WHERE substr(payload, 1, 9) = CAST('{"scaled"' AS BLOB);

CREATE TABLE night_totals (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    number INTEGER NOT NULL,  -- days from 1970 to the date of its evening
    sunset REAL,
    sunrise REAL,
    observed_s REAL NOT NULL,
    unusable_s REAL NOT NULL,
    detected_s REAL NOT NULL,
    usable_share REAL NOT NULL,
    is_usable INTEGER NOT NULL,  -- whether enough was usable to call it quiet
    events INTEGER NOT NULL,
    duration_s INTEGER NOT NULL,
    type TEXT,
    onset REAL,
    end REAL,
    first_event_id INTEGER,
    last_event_id INTEGER,
    usable_before INTEGER,
    usable_after INTEGER,
    details TEXT NOT NULL,
    PRIMARY KEY (stream, site, number)
) STRICT, WITHOUT ROWID;

-- Each sounding that reviews may have changed, as it is listed.
CREATE TABLE sounding_reviews (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    start REAL NOT NULL,
    kind TEXT,
    type TEXT,
    event_id INTEGER,
    review TEXT,
    PRIMARY KEY (stream, site, start)
) STRICT, WITHOUT ROWID;

CREATE VIEW soundings AS
SELECT stream, site, time,
       strftime('%Y-%m-%dT%H:%M:%SZ', CAST(time AS INTEGER), 'unixepoch') AS time_utc,
       strftime('%Y-%m-%dT%H:%M:%S', CAST(time + longitude * 240 AS INTEGER), 'unixepoch') AS local_time,
       date(time + coalesce(longitude, 0) * 240 - 43200, 'unixepoch') AS night,
       verdict, reason, type, score, review, detector_verdict, event_id, duration_s, form,
       json_extract(details, '$.hF_km') AS hF_km,
       json_extract(details, '$.foF2_mhz') AS foF2_mhz,
       json_extract(details, '$.fxI_mhz') AS fxI_mhz,
       json_extract(details, '$.foEs_mhz') AS foEs_mhz,
       json_extract(details, '$.range_spread_km') AS range_spread_km,
       json_extract(details, '$.frequency_spread_mhz') AS frequency_spread_mhz,
       iif(form = 'sao', (SELECT group_concat(key, ' ') FROM json_each(details)), iif(
           instr(details, '"sao"'),
           (SELECT group_concat(key, ' ') FROM json_each(details, '$.scaled_from') WHERE value = 'sao'), NULL
       )) AS from_sao
FROM (
    SELECT own.stream, own.site, own.start AS time, (SELECT longitude FROM stations WHERE code = own.site) AS longitude,
           iif(listed.start IS NULL, outcome, coalesce(listed.kind, 'normal')) AS verdict,
           iif(listed.start IS NULL, reason, NULL) AS reason,
           iif(listed.start IS NULL AND detected, (
               SELECT json_extract(details, '$.spread_type') FROM detections INDEXED BY detections_by_window
               WHERE window_id = own.window_id AND start = own.start
           ), listed.type) AS type,
           score, review, outcome AS detector_verdict,
           iif(listed.start IS NULL AND detected, (
               SELECT event_id FROM detections INDEXED BY detections_by_window
               WHERE window_id = own.window_id AND start = own.start
           ), listed.event_id) AS event_id,
           seconds AS duration_s, json_extract(details, '$.form') AS form, details
    FROM coverage AS own LEFT JOIN sounding_reviews AS listed USING (stream, site, start) WHERE hold_s
    UNION ALL
    -- Of several records for one time, the fullest is listed.
    SELECT stream, site, start, (SELECT longitude FROM stations WHERE code = site), NULL,
           'it holds scaled values but no echoes', NULL, NULL, NULL, NULL, NULL, NULL, 'sao',
           json_extract(CAST(payload AS TEXT), '$.scaled')
    FROM observations AS own INDEXED BY observations_scaled WHERE substr(payload, 1, 9) = CAST('{"scaled"' AS BLOB)
    AND NOT EXISTS (
        SELECT 1 FROM coverage WHERE stream = own.stream AND site = own.site
        AND start >= CAST(own.start - (own.start % 60 + 60) % 60 AS INTEGER)
        AND start < CAST(own.start - (own.start % 60 + 60) % 60 AS INTEGER) + 60
    ) AND id = (
        SELECT id FROM observations INDEXED BY observations_scaled
        WHERE stream = own.stream AND site = own.site AND start = own.start
        AND substr(payload, 1, 9) = CAST('{"scaled"' AS BLOB) ORDER BY length(payload) DESC, payload, id
    )
);

-- An interval of Kp belongs to the night that holds its middle, so that each night has eight.
CREATE VIEW nights AS
SELECT stream, site, date(number * 86400, 'unixepoch') AS night, number, noon,
       CASE WHEN detected_s THEN stream WHEN is_usable THEN 'quiet' WHEN observed_s + unusable_s THEN 'unsure' END AS verdict,
       sunset, sunrise, onset,
       strftime('%Y-%m-%dT%H:%M:%S', CAST(onset + longitude * 240 AS INTEGER), 'unixepoch') AS local_onset,
       CAST(round((onset - sunset) / 60) AS INTEGER) AS minutes_from_sunset, end, duration_s, type, events,
       usable_before AND (SELECT start > own.onset - 1 FROM reviewed_events WHERE id = first_event_id) AS onset_seen,
       usable_after AND (SELECT end < own.end + 1 AND state != 'open' FROM reviewed_events WHERE id = last_event_id) AS end_seen,
       usable_share, observed_s, unusable_s, detected_s,
       json_extract(details, '$.max_hF_km') AS max_hF_km,
       json_extract(details, '$.max_hF_time') AS max_hF_time,
       json_extract(details, '$.sunset_hF_km') AS sunset_hF_km,
       json_extract(details, '$.hF_rise_km') AS hF_rise_km,
       json_extract(details, '$.insect-take-off.start') AS take_off,
       CAST(round((json_extract(details, '$.insect-take-off.start') - sunset) / 60) AS INTEGER) AS take_off_minutes_from_sunset,
       coalesce(json_extract(details, '$.insect-take-off.events'), none_found) AS take_offs,
       coalesce(json_extract(details, '$.insect-layer.events'), none_found) AS layers,
       coalesce(json_extract(details, '$.insect-layer.seconds'), none_found) AS layer_s,
       json_extract(details, '$.insect-layer.top_m') AS layer_top_m,
       json_extract(details, '$.mean_count') AS mean_count,
       json_extract(details, '$.mean_occupancy') AS mean_occupancy,
       (SELECT iif(count(*) = 8, max(value), NULL) FROM indices
        WHERE name = 'kp' AND start >= noon - 5400 AND start < noon + 81000) AS kp,
       (SELECT iif(count(*) = 8, round(avg(value), 1), NULL) FROM indices
        WHERE name = 'ap' AND start >= noon - 5400 AND start < noon + 81000) AS ap,
       (SELECT value FROM indices WHERE name = 'f107' AND start = number * 86400) AS f107,
       (SELECT iif(count(*) >= 75, round(avg(value), 1), NULL) FROM indices
        WHERE name = 'f107' AND start BETWEEN (number - 40) * 86400 AND (number + 40) * 86400) AS f107_mean
FROM (
    SELECT *, number * 86400 + 43200 - offset_s AS noon, iif(stream = 'insects', 0, NULL) AS none_found
    FROM night_places CROSS JOIN night_totals USING (stream, site)
) AS own;

CREATE TABLE forecasts (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    issued INTEGER NOT NULL,  -- a whole hour: nothing later was used
    made REAL NOT NULL,
    offset_s INTEGER NOT NULL,  -- the site's clock less UTC, to the nearest hour
    basis TEXT NOT NULL,  -- none, climatology, own or shipped
    nights INTEGER NOT NULL,  -- the observed nights that it had learned from
    note TEXT NOT NULL,
    echowatch TEXT NOT NULL,
    former_site TEXT,  -- its code before the site was last renamed
    UNIQUE (stream, site, issued)
) STRICT;

CREATE TABLE forecast_hours (
    forecast_id INTEGER NOT NULL REFERENCES forecasts,
    start INTEGER NOT NULL,
    probability REAL NOT NULL,
    climatology REAL NOT NULL,
    outcome INTEGER,  -- NULL until the hour is over, and if it had no usable sounding
    PRIMARY KEY (forecast_id, start)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER forecast_unchanged BEFORE UPDATE OF forecast_id, start, probability, climatology ON forecast_hours BEGIN
    SELECT raise(ABORT, 'a forecast stays as it was issued');
END;

CREATE VIEW forecast_list AS
SELECT stream, site, strftime('%Y-%m-%dT%H:%M:%SZ', issued, 'unixepoch') AS issued_utc,
       strftime('%Y-%m-%dT%H:%M:%SZ', start, 'unixepoch') AS start_utc,
       probability, climatology, outcome, basis, issued, start, forecast_id
FROM forecasts CROSS JOIN forecast_hours ON forecast_id = id;

-- An alert need not be about an event. One that was refused for good has both `delivered` and `error`.
CREATE TABLE new_alerts (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    webhook TEXT NOT NULL,  -- its name: the URL may be a secret
    event_id INTEGER REFERENCES events,
    change TEXT NOT NULL,
    event TEXT NOT NULL,
    made REAL NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    due REAL NOT NULL DEFAULT 0,
    error TEXT,
    delivered REAL
) STRICT;
INSERT INTO new_alerts SELECT * FROM alerts;
DROP TABLE alerts;
ALTER TABLE new_alerts RENAME TO alerts;
CREATE INDEX alerts_by_event ON alerts (event_id, webhook);
CREATE INDEX alerts_waiting ON alerts (webhook, id) WHERE delivered IS NULL;
CREATE INDEX alerts_refused ON alerts (delivered) WHERE error IS NOT NULL;
