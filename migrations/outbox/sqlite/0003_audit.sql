LEASE COLUMN broker_cause text
LEASE COLUMN broker_refused integer
LEASE COLUMN suspended_by integer
LEASE COLUMN suspended_until integer

CREATE TABLE IF NOT EXISTS {audit} (
    id integer PRIMARY KEY AUTOINCREMENT,
    began_at integer NOT NULL,
    queue text,
    actor text NOT NULL,
    via text NOT NULL,
    action text NOT NULL,
    choice text NOT NULL,
    matched integer,
    row_count integer NOT NULL DEFAULT 0,
    outcome text NOT NULL,
    error text
);
INSERT OR IGNORE INTO {history} (version) VALUES (-3);
