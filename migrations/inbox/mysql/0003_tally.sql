CREATE TABLE IF NOT EXISTS {tally} (
    instance varchar(64) PRIMARY KEY,
    queue varchar(255) NOT NULL,
    stored_count bigint NOT NULL DEFAULT 0,
    stored_at bigint NOT NULL DEFAULT 0,
    lost_count bigint,
    lost_from bigint,
    lost_until bigint,
    noticed_at bigint
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO {history} (version) VALUES (-3);
