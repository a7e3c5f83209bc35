LEASE COLUMN receipt_cause text
LEASE COLUMN owed_changed_at bigint

CREATE TABLE IF NOT EXISTS {receipts} (
    id bigint NOT NULL,
    row_stamp bigint NOT NULL,
    queue varbinary(255) NOT NULL,
    state varbinary(16) NOT NULL,
    scan_order bigint NOT NULL,
    chain_position bigint NOT NULL,
    chain_id bigint,
    open_chain_id bigint,
    message_id varbinary(255),
    confirmed_at bigint NOT NULL,
    sent_at bigint NOT NULL,
    closed_at bigint,
    repairs integer NOT NULL DEFAULT 0,
    deletes_row integer NOT NULL,
    last_error text,
    PRIMARY KEY (id, row_stamp, queue),
    INDEX `{name}_owed` (state, queue, scan_order),
    INDEX `{name}_chains` (open_chain_id, chain_position)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS {replays} (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    began_at bigint NOT NULL,
    actor text NOT NULL,
    queue varchar(255),
    rate integer,
    row_count bigint NOT NULL DEFAULT 0,
    sent bigint NOT NULL DEFAULT 0,
    skipped bigint NOT NULL DEFAULT 0,
    skip_cause text,
    error text,
    stopped_at bigint
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS {resends} (
    replay_id bigint NOT NULL,
    turn bigint NOT NULL,
    id bigint NOT NULL,
    row_stamp bigint NOT NULL,
    chosen_as varchar(16) NOT NULL,
    PRIMARY KEY (replay_id, turn),
    INDEX `{name}_resent` (id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO {history} (version) VALUES (-4);
