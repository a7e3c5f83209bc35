LEASE COLUMN broker_cause text
LEASE COLUMN broker_refused integer
LEASE COLUMN suspended_by bigint
LEASE COLUMN suspended_until bigint

CREATE TABLE IF NOT EXISTS {audit} (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    began_at bigint NOT NULL,
    queue varchar(255),
    actor text NOT NULL,
    via varchar(32) NOT NULL,
    action varchar(32) NOT NULL,
    choice text NOT NULL,
    matched bigint,
    row_count bigint NOT NULL DEFAULT 0,
    outcome varchar(32) NOT NULL,
    error text
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO {history} (version) VALUES (-3);
