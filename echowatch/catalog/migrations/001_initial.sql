-- Times are Unix seconds. docs/catalogue.md describes each table.

CREATE TABLE inputs (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,  -- the configured site that it came in for; '' from the inbox
    name TEXT NOT NULL,
    sha256 TEXT NOT NULL,  -- '' if it was too large or could not be read
    state TEXT NOT NULL CHECK (state IN ('done', 'rejected')),
    reason TEXT,
    finished REAL NOT NULL,
    UNIQUE (stream, site, name, sha256)
) STRICT;
CREATE INDEX inputs_with_faults ON inputs (finished) WHERE reason IS NOT NULL;

CREATE TABLE files (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    path BLOB NOT NULL,  -- a name on disk need not be valid text
    signature TEXT NOT NULL,
    pending INTEGER NOT NULL,
    bookmark TEXT,  -- how far a growing file has been read
    input_id INTEGER REFERENCES inputs,
    UNIQUE (stream, path)
) STRICT;
CREATE INDEX files_pending ON files (stream, id) WHERE pending;
CREATE INDEX files_by_input ON files (input_id);

CREATE TABLE sources (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    name TEXT NOT NULL,
    position TEXT,
    succeeded REAL,
    error TEXT,
    PRIMARY KEY (stream, site, name)
) STRICT;

CREATE TABLE stations (
    code TEXT PRIMARY KEY,
    name TEXT,
    latitude REAL,
    longitude REAL
) STRICT;

CREATE TABLE observations (
    id INTEGER PRIMARY KEY,
    input_id INTEGER NOT NULL REFERENCES inputs,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    payload BLOB NOT NULL
) STRICT;
CREATE INDEX observations_by_time ON observations (stream, site, start);
CREATE INDEX observations_by_input ON observations (input_id);

CREATE TABLE engines (
    id INTEGER PRIMARY KEY,
    model_sha256 TEXT NOT NULL,
    backend TEXT NOT NULL,
    runtime TEXT NOT NULL,
    card TEXT NOT NULL,
    UNIQUE (model_sha256, runtime)
) STRICT;

CREATE TABLE windows (
    id INTEGER PRIMARY KEY,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    engine_id INTEGER NOT NULL REFERENCES engines,
    UNIQUE (stream, site, start)
) STRICT;

CREATE TABLE window_inputs (
    window_id INTEGER NOT NULL REFERENCES windows,
    input_id INTEGER NOT NULL REFERENCES inputs,
    PRIMARY KEY (window_id, input_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX window_inputs_by_input ON window_inputs (input_id);

CREATE TABLE coverage (
    id INTEGER PRIMARY KEY,
    window_id INTEGER NOT NULL REFERENCES windows,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    outcome TEXT NOT NULL,
    usable INTEGER NOT NULL,
    detected INTEGER NOT NULL,
    hold_s REAL NOT NULL,
    reason TEXT,
    score REAL,
    details TEXT NOT NULL,
    seconds REAL NOT NULL DEFAULT 0,
    CHECK (usable OR (reason IS NOT NULL AND NOT detected))
) STRICT;
CREATE INDEX coverage_by_time ON coverage (stream, site, start);
CREATE INDEX coverage_by_window ON coverage (window_id);

CREATE TABLE events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    score REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    details TEXT NOT NULL,
    state TEXT NOT NULL CHECK (state IN ('open', 'closed', 'merged', 'withdrawn')),
    merged_into INTEGER REFERENCES events,
    CHECK ((state = 'merged') = (merged_into IS NOT NULL))
) STRICT;
CREATE INDEX events_by_time ON events (start, site);
CREATE INDEX events_open ON events (stream, site) WHERE state = 'open';
CREATE INDEX events_merged ON events (merged_into) WHERE merged_into IS NOT NULL;

CREATE TABLE detections (
    id INTEGER PRIMARY KEY,
    window_id INTEGER NOT NULL REFERENCES windows,
    event_id INTEGER REFERENCES events,
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    score REAL NOT NULL,
    bottom_m REAL,
    top_m REAL,
    details TEXT NOT NULL,
    mask BLOB
) STRICT;
CREATE INDEX detections_by_time ON detections (stream, site, start);
CREATE INDEX detections_by_window ON detections (window_id);
CREATE INDEX detections_by_event ON detections (event_id);

CREATE VIEW provenance AS
SELECT detections.id AS detection_id, event_id, inputs.name AS input_name, inputs.sha256 AS input_sha256,
       model_sha256, backend, runtime
FROM detections
JOIN windows ON windows.id = detections.window_id
JOIN engines ON engines.id = windows.engine_id
JOIN window_inputs ON window_inputs.window_id = windows.id
JOIN inputs ON inputs.id = window_inputs.input_id;

-- Running totals, so that status and metrics cost the same however large the catalogue grows.

CREATE TABLE site_totals (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    newest REAL NOT NULL,
    arrived REAL NOT NULL,
    observed_s REAL NOT NULL DEFAULT 0,
    detected_s REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (stream, site)
) STRICT;
CREATE TRIGGER coverage_measured AFTER UPDATE OF seconds ON coverage BEGIN
    UPDATE site_totals SET observed_s = observed_s + new.usable * (new.seconds - old.seconds),
                           detected_s = detected_s + new.detected * (new.seconds - old.seconds)
    WHERE stream = new.stream AND site = new.site;
END;
CREATE TRIGGER coverage_removed AFTER DELETE ON coverage BEGIN
    UPDATE site_totals SET observed_s = observed_s - old.usable * old.seconds,
                           detected_s = detected_s - old.detected * old.seconds
    WHERE stream = old.stream AND site = old.site;
END;

CREATE TABLE event_totals (
    stream TEXT NOT NULL,
    site TEXT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (stream, site, kind, state)
) STRICT;
CREATE TRIGGER event_added AFTER INSERT ON events BEGIN
    INSERT INTO event_totals VALUES (new.stream, new.site, new.kind, new.state, 1)
    ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER event_changed AFTER UPDATE OF kind, state ON events BEGIN
    UPDATE event_totals SET count = count - 1
    WHERE stream = old.stream AND site = old.site AND kind = old.kind AND state = old.state;
    INSERT INTO event_totals VALUES (new.stream, new.site, new.kind, new.state, 1)
    ON CONFLICT DO UPDATE SET count = count + 1;
END;

CREATE TABLE input_totals (
    stream TEXT NOT NULL,
    state TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (stream, state)
) STRICT;
CREATE TRIGGER input_added AFTER INSERT ON inputs BEGIN
    INSERT INTO input_totals VALUES (new.stream, new.state, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER input_changed AFTER UPDATE OF state ON inputs WHEN old.state != new.state BEGIN
    UPDATE input_totals SET count = count - 1 WHERE stream = old.stream AND state = old.state;
    INSERT INTO input_totals VALUES (new.stream, new.state, 1) ON CONFLICT DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER input_removed AFTER DELETE ON inputs BEGIN
    UPDATE input_totals SET count = count - 1 WHERE stream = old.stream AND state = old.state;
END;
