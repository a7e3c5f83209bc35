LEASE COLUMN receipt_cause text
LEASE COLUMN owed_changed_at integer

CREATE TABLE IF NOT EXISTS {receipts} (
    id integer NOT NULL,
    row_stamp integer NOT NULL,
    queue text NOT NULL,
    state text NOT NULL,
    scan_order integer NOT NULL,
    chain_position integer NOT NULL,
    chain_id integer,
    open_chain_id integer,
    message_id text,
    confirmed_at integer NOT NULL,
    sent_at integer NOT NULL,
    closed_at integer,
    repairs integer NOT NULL DEFAULT 0,
    deletes_row integer NOT NULL,
    last_error text,
    PRIMARY KEY (id, row_stamp, queue)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "{name}_owed" ON {receipts} (state, queue, scan_order) WHERE closed_at IS NULL;
CREATE INDEX IF NOT EXISTS "{name}_chains" ON {receipts} (open_chain_id, chain_position) WHERE open_chain_id IS NOT NULL;
CREATE TABLE IF NOT EXISTS {replays} (
    id integer PRIMARY KEY AUTOINCREMENT,
    began_at integer NOT NULL,
    actor text NOT NULL,
    queue text,
    rate integer,
    row_count integer NOT NULL DEFAULT 0,
    sent integer NOT NULL DEFAULT 0,
    skipped integer NOT NULL DEFAULT 0,
    skip_cause text,
    error text,
    stopped_at integer
);
CREATE TABLE IF NOT EXISTS {resends} (
    replay_id integer NOT NULL,
    turn integer NOT NULL,
    id integer NOT NULL,
    row_stamp integer NOT NULL,
    chosen_as text NOT NULL,
    PRIMARY KEY (replay_id, turn)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "{name}_resent" ON {resends} (id);
INSERT OR IGNORE INTO {history} (version) VALUES (-4);
