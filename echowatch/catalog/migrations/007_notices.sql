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
