CREATE TABLE IF NOT EXISTS {lease} (
    id integer PRIMARY KEY,
    outbox_id varchar(255) NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    holder varchar(255) NOT NULL DEFAULT '',
    expires_at bigint NOT NULL DEFAULT 0,
    holder_has_broker integer NOT NULL DEFAULT 0,
    holder_is_blocked integer NOT NULL DEFAULT 0,
    holder_load integer NOT NULL DEFAULT 0,
    holder_delivered bigint NOT NULL DEFAULT 0,
    renewed_at bigint NOT NULL DEFAULT 0,
    offered_at bigint NOT NULL DEFAULT 0,
    offered_by varchar(255) NOT NULL DEFAULT '',
    offered_load integer NOT NULL DEFAULT 0,
    paused integer NOT NULL DEFAULT 0
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT IGNORE INTO {lease} (id, outbox_id) VALUES (1, UUID());
CREATE TABLE IF NOT EXISTS {history} (
    version integer PRIMARY KEY,
    applied_at timestamp NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT IGNORE INTO {history} (version) VALUES (1);
