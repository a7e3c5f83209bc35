CREATE TABLE IF NOT EXISTS {tally} (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    stored_count bigint NOT NULL DEFAULT 0,
    stored_at bigint NOT NULL DEFAULT 0,
    lost_count bigint,
    lost_from bigint,
    lost_until bigint,
    noticed_at bigint
);
INSERT INTO {history} (version) VALUES (-3) ON CONFLICT DO NOTHING;
