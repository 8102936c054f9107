-- Times are Unix seconds. docs/forecast.md describes each table.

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
