-- Times are Unix seconds. docs/catalogue.md describes each table.

-- How each input was read.
CREATE TABLE readers (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    settings TEXT NOT NULL,  -- JSON; null where an earlier echowatch did not record them
    version INTEGER NOT NULL,
    model_sha256 TEXT NOT NULL,  -- '' unless the reader runs the network
    echowatch TEXT NOT NULL,  -- '' where an earlier echowatch did not record its version
    UNIQUE (stream, site, settings, version, model_sha256, echowatch)
) STRICT;
ALTER TABLE inputs ADD COLUMN reader_id INTEGER REFERENCES readers;
-- These three are set once a file has moved on from an input that still has observations.
ALTER TABLE inputs ADD COLUMN former_file_id INTEGER REFERENCES files;
ALTER TABLE inputs ADD COLUMN former_start REAL;
ALTER TABLE inputs ADD COLUMN former_end REAL;
-- The position that the input gives for its site.
ALTER TABLE inputs ADD COLUMN latitude REAL;
ALTER TABLE inputs ADD COLUMN longitude REAL;
CREATE INDEX inputs_by_former_file ON inputs (former_file_id, former_end) WHERE former_file_id IS NOT NULL;

ALTER TABLE files ADD COLUMN identity INTEGER;  -- tells a renamed file from a new one
-- While a growing list is read in parts: the id of the input that its last whole reading gave.
ALTER TABLE files ADD COLUMN first_part_id INTEGER;
UPDATE files SET first_part_id = (
    SELECT coalesce(max(whole.id), part.id) FROM inputs AS part LEFT JOIN inputs AS whole
    ON (whole.stream, whole.site, whole.name) = (part.stream, part.site, rtrim(rtrim(part.name, '0123456789'), '@'))
    AND whole.id <= part.id WHERE part.id = input_id
) WHERE bookmark IS NOT NULL;
CREATE INDEX files_by_identity ON files (identity) WHERE identity IS NOT NULL;
CREATE INDEX files_read_in_parts ON files (id) WHERE first_part_id IS NOT NULL;
-- Where the home was when files were last queued, so that their paths can follow if it is moved or copied.
CREATE TABLE home (path BLOB NOT NULL) STRICT;
-- pending is now 1 for a new or changed file, and 2 for one that is read again when none of those waits.
DROP INDEX files_pending;
CREATE INDEX files_pending ON files (stream, pending, id) WHERE pending;

-- A replaced version of a file is deleted, but was done all the same.
DROP TRIGGER input_removed;
CREATE TRIGGER input_removed AFTER DELETE ON inputs WHEN old.state = 'rejected' BEGIN
    UPDATE input_totals SET count = count - 1 WHERE stream = old.stream AND state = old.state;
END;

-- What `forget` took out of an input, so that `retry` can bring it back, and reading its file again does not.
CREATE TABLE forgotten (
    id INTEGER PRIMARY KEY,
    input_id INTEGER NOT NULL REFERENCES inputs,
    site TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    payload BLOB NOT NULL
) STRICT;
CREATE INDEX forgotten_by_input ON forgotten (input_id);

-- The same model now has a row for each version of the detector and of echowatch.
CREATE INDEX windows_by_engine ON windows (engine_id, stream);
PRAGMA defer_foreign_keys = ON;
CREATE TEMP TABLE old_engines AS SELECT * FROM engines;
DROP TABLE engines;
CREATE TABLE engines (
    id INTEGER PRIMARY KEY,
    model_sha256 TEXT NOT NULL,
    backend TEXT NOT NULL,
    runtime TEXT NOT NULL,
    card TEXT NOT NULL,
    detector_version INTEGER NOT NULL,
    echowatch TEXT NOT NULL,
    UNIQUE (model_sha256, runtime, detector_version, echowatch)
) STRICT;
INSERT INTO engines SELECT *, 1, '' FROM old_engines;
DROP TABLE old_engines;

DROP VIEW provenance;
CREATE VIEW provenance AS
SELECT detections.id AS detection_id, event_id, inputs.name AS input_name, inputs.sha256 AS input_sha256,
       engines.model_sha256, backend, runtime, settings, readers.version AS reader_version,
       readers.echowatch AS read_by, detector_version, engines.echowatch AS detected_by
FROM detections
JOIN windows ON windows.id = detections.window_id
JOIN engines ON engines.id = windows.engine_id
JOIN window_inputs ON window_inputs.window_id = windows.id
JOIN inputs ON inputs.id = window_inputs.input_id
LEFT JOIN readers ON readers.id = reader_id;

-- What the detector took each part of the observation for, in its stream's encoding.
ALTER TABLE coverage ADD COLUMN labels BLOB;

-- Windows whose observations have changed since the detector last saw them.
CREATE TABLE stale_windows (window_id INTEGER PRIMARY KEY REFERENCES windows ON DELETE CASCADE) STRICT;

-- Summaries of an event's detections that start in an aligned block of time, so that a long event is quick to join.
CREATE TABLE detection_blocks (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    length_s INTEGER NOT NULL,
    start INTEGER NOT NULL,
    event_id INTEGER NOT NULL,
    summary TEXT NOT NULL,
    PRIMARY KEY (stream, site, length_s, start, event_id)
) STRICT, WITHOUT ROWID;
DROP INDEX detections_by_event;
CREATE INDEX detections_by_event ON detections (event_id, start);
CREATE INDEX review_parts_by_length ON review_parts (review_id, end - start);
DROP INDEX review_parts_by_review;
CREATE INDEX review_parts_by_review ON review_parts (review_id, start);

CREATE TABLE site_aliases (alias TEXT PRIMARY KEY, code TEXT NOT NULL) STRICT;
-- These two say what `sites rename` has moved, so that it can be taken back.
CREATE TABLE renamed_inputs (
    input_id INTEGER NOT NULL REFERENCES inputs ON DELETE CASCADE,
    former_site TEXT NOT NULL,
    PRIMARY KEY (input_id, former_site)
) STRICT, WITHOUT ROWID;
CREATE TABLE renamed_reviews (
    review_id INTEGER NOT NULL REFERENCES reviews,
    former_site TEXT NOT NULL,
    PRIMARY KEY (review_id, former_site)
) STRICT, WITHOUT ROWID;
CREATE TABLE retired_sites (code TEXT PRIMARY KEY, since REAL NOT NULL) STRICT;
-- The time of the observation that gave the position, if it is not from the settings or the shipped table.
ALTER TABLE stations ADD COLUMN position_time REAL;
-- What the settings and models were last found to ask for, so that `status` need not load them.
CREATE TABLE wanted_versions (settings_sha256 TEXT PRIMARY KEY, versions TEXT NOT NULL) STRICT;

-- Files in the inbox that no stream reads, as the daemon last found them.
CREATE TABLE unread_files (reason TEXT PRIMARY KEY, files INTEGER NOT NULL, example TEXT NOT NULL) STRICT;

DROP TRIGGER review_unchanged;
CREATE TRIGGER review_unchanged BEFORE UPDATE OF
    id, stream, kind, start, end, bottom_m, top_m, bbox, verdict, label, details, reviewer, note, made, replaces
ON reviews BEGIN
    SELECT raise(ABORT, 'a review is never changed: make another');
END;
CREATE TRIGGER review_stays_at_its_site BEFORE UPDATE OF site ON reviews
WHEN NOT EXISTS (SELECT 1 FROM renamed_reviews WHERE review_id = old.id AND former_site IN (old.site, new.site)) BEGIN
    SELECT raise(ABORT, 'a review is never changed: make another');
END;

-- Each version of a Madrigal file is downloaded as NAME.TIME.hdf5. Only the newest of them now holds its input.
CREATE TEMP TABLE madrigal_versions AS
SELECT * FROM (
    SELECT files.id, input_id, last_value(input_id) OVER (
        PARTITION BY rtrim(substr(CAST(path AS TEXT), 1, length(CAST(path AS TEXT)) - 5), '0123456789')
        ORDER BY path ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
    ) AS newest_input_id
    FROM files JOIN inputs ON inputs.id = input_id
    WHERE files.stream = 'pmse' AND state = 'done' AND CAST(path AS TEXT) GLOB '*/downloads/pmse/*/madrigal/*.[0-9]*.hdf5'
) WHERE input_id != newest_input_id;
UPDATE files SET input_id = NULL WHERE id IN (SELECT id FROM madrigal_versions);

-- An insect file that was renamed after its time zone was set was stored twice, at different times. The earlier reading
-- is dropped. If its file still exists, the next scan reads it again.
CREATE TEMP TABLE misread AS
SELECT id FROM (
    SELECT id, start, last_value(start) OVER (
        PARTITION BY site, sha256 ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
    ) AS latest_start
    FROM (
        SELECT id, site, sha256, (SELECT min(start) FROM observations WHERE input_id = inputs.id) AS start FROM inputs
        WHERE stream = 'insects' AND state = 'done' AND rtrim(name, '0123456789') NOT LIKE '%@'
    )
) WHERE start != latest_start;
DELETE FROM observations WHERE input_id IN misread;
INSERT OR IGNORE INTO stale_windows SELECT window_id FROM window_inputs WHERE input_id IN misread;
DELETE FROM files WHERE input_id IN misread;

-- Earlier schemas kept every version of a rewritten file. An old version is an input that no file holds any more,
-- and it is known by its name. Its observations go where the next version, or the current one, covers their time.
CREATE TEMP TABLE old_versions (id INTEGER PRIMARY KEY, stream, site, name, next_id);
INSERT INTO old_versions
SELECT id, stream, site, name, (
    SELECT min(id) FROM inputs AS later
    WHERE (stream, site, name) = (inputs.stream, inputs.site, inputs.name) AND id > inputs.id AND state = 'done'
) FROM inputs WHERE state = 'done' AND NOT EXISTS (SELECT 1 FROM files WHERE input_id = inputs.id);
UPDATE old_versions SET next_id = newest_input_id FROM madrigal_versions WHERE input_id = old_versions.id;

-- A version covers its runs of observations, and a gap between two runs if the old version has data in both.
CREATE TEMP TABLE version_runs AS
WITH own AS (
    SELECT inputs.id, inputs.stream, inputs.site, name, observations.site AS observed_site, start, end,
           coalesce(start - lag(end) OVER (PARTITION BY inputs.id, observations.site ORDER BY start) > 3600, 0) AS is_first
    FROM inputs JOIN observations ON input_id = inputs.id
    WHERE (inputs.stream, inputs.site, name) IN (SELECT stream, site, name FROM old_versions)
       OR inputs.id IN (SELECT next_id FROM old_versions)
), numbered AS (
    SELECT *, sum(is_first) OVER (PARTITION BY id, observed_site ORDER BY start) AS run FROM own
)
SELECT id, stream, site, name, observed_site, min(start) - 1 AS start, max(end) + 1 AS end,
       lead(min(start) - 1) OVER later AS next_start, lead(max(end) + 1) OVER later AS next_end,
       EXISTS (SELECT 1 FROM files WHERE input_id = numbered.id) AS is_current
FROM numbered GROUP BY id, observed_site, run WINDOW later AS (PARTITION BY id, observed_site ORDER BY run);
CREATE INDEX temp.version_runs_by_id ON version_runs (id);
CREATE INDEX temp.version_runs_by_name ON version_runs (name, is_current);

CREATE TEMP TABLE replaced AS
SELECT own.id, own.input_id FROM old_versions AS version CROSS JOIN observations AS own ON own.input_id = version.id
WHERE EXISTS (
    SELECT 1 FROM version_runs AS run WHERE run.rowid IN (
        SELECT rowid FROM version_runs WHERE id = version.next_id UNION ALL SELECT rowid FROM version_runs
        WHERE (name, is_current, stream, site) = (version.name, 1, version.stream, version.site)
    ) AND observed_site = own.site AND run.start <= own.start AND (
        run.end >= own.end OR next_end >= own.end AND next_start - run.end <= 31 * 86400
        AND EXISTS (SELECT 1 FROM observations WHERE input_id = version.id AND start <= run.end AND end >= run.start)
        AND EXISTS (SELECT 1 FROM observations WHERE input_id = version.id AND start <= next_end AND end >= next_start)
    )
);
DELETE FROM observations WHERE id IN (SELECT id FROM replaced);
INSERT OR IGNORE INTO stale_windows SELECT window_id FROM window_inputs WHERE input_id IN (SELECT input_id FROM replaced);
CREATE TEMP TABLE emptied AS
SELECT id FROM old_versions WHERE NOT EXISTS (SELECT 1 FROM observations WHERE input_id = old_versions.id);
DELETE FROM window_inputs WHERE input_id IN emptied;
DELETE FROM inputs WHERE id IN emptied;

-- What is left belongs to the file of that name that was read next. A part of a list is named NAME@OFFSET.
CREATE TEMP TABLE file_names AS
SELECT files.id, input_id, inputs.stream, inputs.site,
       iif(rtrim(name, '0123456789') LIKE '%@', rtrim(name, '0123456789'), name || '@') AS name
FROM files JOIN inputs ON inputs.id = input_id WHERE EXISTS (SELECT 1 FROM old_versions);
CREATE INDEX temp.file_names_by_name ON file_names (name, input_id);
UPDATE inputs SET (former_start, former_end) = (SELECT min(start), max(end) FROM observations WHERE input_id = inputs.id),
    former_file_id = (
        SELECT id FROM file_names WHERE (stream, site) = (inputs.stream, inputs.site) AND input_id > inputs.id
        AND name = iif(rtrim(inputs.name, '0123456789') LIKE '%@', rtrim(inputs.name, '0123456789'), inputs.name || '@')
        ORDER BY input_id
    )
WHERE id IN (SELECT id FROM old_versions);

DROP TABLE madrigal_versions;
DROP TABLE misread;
DROP TABLE old_versions;
DROP TABLE version_runs;
DROP TABLE replaced;
DROP TABLE emptied;
DROP TABLE file_names;

INSERT INTO readers (stream, site, settings, version, model_sha256, echowatch)
SELECT DISTINCT stream, site, 'null', 1, '', '' FROM inputs WHERE state = 'done';
UPDATE inputs SET reader_id = (SELECT id FROM readers WHERE (stream, site) = (inputs.stream, inputs.site))
WHERE state = 'done';
CREATE INDEX inputs_by_reader ON inputs (reader_id);
