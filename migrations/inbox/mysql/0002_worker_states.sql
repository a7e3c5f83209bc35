COLUMN last_error mediumtext
COLUMN dead_at timestamp(6) NULL
COLUMN skipped_at timestamp(6) NULL
COLUMN parked integer NOT NULL DEFAULT 0
INDEX `{name}_ready` (processed_at, dead_at, parked, id)

CREATE TABLE IF NOT EXISTS {lease} (
    instance varchar(64) PRIMARY KEY,
    queue varchar(255) NOT NULL,
    since bigint NOT NULL,
    expires_at bigint NOT NULL,
    stall text
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO {history} (version) VALUES (-2);
