COLUMN last_error text
COLUMN dead_at timestamptz
COLUMN skipped_at timestamptz
COLUMN parked integer NOT NULL DEFAULT 0
INDEX "{name}_ready" ON {table} (parked, id) WHERE processed_at IS NULL AND dead_at IS NULL

CREATE TABLE IF NOT EXISTS {lease} (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    since bigint NOT NULL,
    expires_at bigint NOT NULL,
    stall text
);
INSERT INTO {history} (version) VALUES (-2) ON CONFLICT DO NOTHING;
