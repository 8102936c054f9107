-- Times are Unix seconds. docs/catalogue.md describes each table.

CREATE TABLE indices (
    name TEXT NOT NULL CHECK (name IN ('kp', 'ap', 'f107')),
    start INTEGER NOT NULL,  -- of three hours, or for f107 of a UT day
    value REAL NOT NULL,
    definitive INTEGER NOT NULL,
    as_of INTEGER NOT NULL,  -- the start of the last interval in the file that gave it
    source TEXT NOT NULL,
    PRIMARY KEY (name, start)
) STRICT, WITHOUT ROWID;
