COLUMN last_error text
COLUMN dead_at datetime
COLUMN skipped_at datetime
COLUMN parked integer NOT NULL DEFAULT 0
INDEX "{name}_ready" ON {table} (parked, id) WHERE processed_at IS NULL AND dead_at IS NULL

CREATE TABLE IF NOT EXISTS {lease} (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    since integer NOT NULL,
    expires_at integer NOT NULL,
    stall text
);
INSERT INTO {history} (version) VALUES (-2) ON CONFLICT DO NOTHING;
