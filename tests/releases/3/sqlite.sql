-- For table rabbitmq_send_record
CREATE TABLE "rabbitmq_send_record" (
    id integer PRIMARY KEY AUTOINCREMENT,
    content text,
    exchange text,
    queue text,
    routing_key text,
    ack integer DEFAULT 0,
    return_message integer DEFAULT 1,
    update_time text DEFAULT CURRENT_TIMESTAMP,
    create_time text DEFAULT CURRENT_TIMESTAMP,
    content_bytes blob,
    message_id text,
    headers text,
    properties text,
    ordering_key text,
    deliver_at datetime,
    inserted_at text DEFAULT (strftime('%Y-%m-%d %H:%M:%fZ', 'now')),
    attempts integer DEFAULT 0,
    next_attempt_at text,
    last_error text,
    dead_at text,
    discarded_at text,
    wake_at integer NOT NULL DEFAULT 0,
    parked_key text,
    expires_at datetime,
    fired_at text,
    late_stamp integer
);
CREATE INDEX "rabbitmq_send_record_due" ON "rabbitmq_send_record" (wake_at, id) WHERE (ack IS NULL OR ack = 0 OR return_message = 0);
CREATE INDEX "rabbitmq_send_record_parked" ON "rabbitmq_send_record" (parked_key, id) WHERE parked_key IS NOT NULL;

CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_lease" (
    id integer PRIMARY KEY,
    outbox_id text NOT NULL,
    epoch bigint NOT NULL DEFAULT 0,
    holder text NOT NULL DEFAULT '',
    expires_at bigint NOT NULL DEFAULT 0,
    holder_has_broker integer NOT NULL DEFAULT 0,
    holder_is_blocked integer NOT NULL DEFAULT 0,
    holder_load integer NOT NULL DEFAULT 0,
    holder_delivered bigint NOT NULL DEFAULT 0,
    renewed_at bigint NOT NULL DEFAULT 0,
    offered_at bigint NOT NULL DEFAULT 0,
    offered_by text NOT NULL DEFAULT '',
    offered_load integer NOT NULL DEFAULT 0,
    paused integer NOT NULL DEFAULT 0
);
INSERT OR IGNORE INTO "rabbitmq_send_record_lease" (id, outbox_id) VALUES (1, lower(hex(randomblob(16))));
CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_migrations" (
    version integer PRIMARY KEY,
    applied_at text DEFAULT CURRENT_TIMESTAMP
);
INSERT OR IGNORE INTO "rabbitmq_send_record_migrations" (version) VALUES (1);

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN stall_stage text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN stall_cause text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN stall_seconds integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN wants_takeover integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN unwritable_rows integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN unwritable_ids text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN unwritable_cause text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN topology_gap_from integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN topology_gap_until integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN recalled_at integer;

UPDATE "rabbitmq_send_record_lease" SET offered_by = '' WHERE id = 1;
INSERT OR IGNORE INTO "rabbitmq_send_record_migrations" (version) VALUES (-2);

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN broker_cause text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN broker_refused integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN suspended_by integer;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN suspended_until integer;

CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_relay_log" (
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
INSERT OR IGNORE INTO "rabbitmq_send_record_migrations" (version) VALUES (-3);

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN receipt_cause text;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN owed_changed_at integer;

CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_receipts" (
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
CREATE INDEX IF NOT EXISTS "rabbitmq_send_record_owed" ON "rabbitmq_send_record_receipts" (state, queue, scan_order) WHERE closed_at IS NULL;
CREATE INDEX IF NOT EXISTS "rabbitmq_send_record_chains" ON "rabbitmq_send_record_receipts" (open_chain_id, chain_position) WHERE open_chain_id IS NOT NULL;
CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_replays" (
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
CREATE TABLE IF NOT EXISTS "rabbitmq_send_record_resends" (
    replay_id integer NOT NULL,
    turn integer NOT NULL,
    id integer NOT NULL,
    row_stamp integer NOT NULL,
    chosen_as text NOT NULL,
    PRIMARY KEY (replay_id, turn)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS "rabbitmq_send_record_resent" ON "rabbitmq_send_record_resends" (id);
INSERT OR IGNORE INTO "rabbitmq_send_record_migrations" (version) VALUES (-4);

INSERT INTO "rabbitmq_send_record_migrations" (version) VALUES (-5) ON CONFLICT DO NOTHING;

ALTER TABLE "rabbitmq_send_record_lease" ADD COLUMN stamps_marked_since integer;

INSERT OR IGNORE INTO "rabbitmq_send_record_migrations" (version) VALUES (-6);

-- For table rabbitmq_receive_record
CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record" (
    id integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL,
    exchange text,
    routing_key text,
    message_id text,
    ordering_key text,
    content text,
    content_bytes blob,
    headers text,
    properties text,
    inserted_at text NOT NULL DEFAULT (strftime('%Y-%m-%d %H:%M:%fZ', 'now')),
    processed_at datetime,
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at datetime,
    spelling integer NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX IF NOT EXISTS "rabbitmq_receive_record_once" ON "rabbitmq_receive_record" (message_id, queue, spelling);
CREATE INDEX IF NOT EXISTS "rabbitmq_receive_record_waiting" ON "rabbitmq_receive_record" (id) WHERE processed_at IS NULL;
CREATE INDEX IF NOT EXISTS "rabbitmq_receive_record_keys" ON "rabbitmq_receive_record" (ordering_key, id) WHERE processed_at IS NULL AND ordering_key IS NOT NULL;
CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_migrations" (
    version integer PRIMARY KEY,
    applied_at text DEFAULT CURRENT_TIMESTAMP
);
INSERT INTO "rabbitmq_receive_record_migrations" (version) VALUES (1) ON CONFLICT DO NOTHING;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN last_error text;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN dead_at datetime;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN skipped_at datetime;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN parked integer NOT NULL DEFAULT 0;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN expires_at datetime;

CREATE INDEX "rabbitmq_receive_record_ready" ON "rabbitmq_receive_record" (parked, id) WHERE processed_at IS NULL AND dead_at IS NULL;

CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_lease" (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    since integer NOT NULL,
    expires_at integer NOT NULL,
    stall text
);
INSERT INTO "rabbitmq_receive_record_migrations" (version) VALUES (-2) ON CONFLICT DO NOTHING;

CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_tally" (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    stored_count bigint NOT NULL DEFAULT 0,
    stored_at bigint NOT NULL DEFAULT 0,
    lost_count bigint,
    lost_from bigint,
    lost_until bigint,
    noticed_at bigint
);
INSERT INTO "rabbitmq_receive_record_migrations" (version) VALUES (-3) ON CONFLICT DO NOTHING;

CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_relay_log" (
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
CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_causes" (
    id integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL,
    cause text NOT NULL
);
INSERT OR IGNORE INTO "rabbitmq_receive_record_migrations" (version) VALUES (-4);

INSERT INTO "rabbitmq_receive_record_migrations" (version) VALUES (-5) ON CONFLICT DO NOTHING;

-- A row in every state, as the relay left them. The outbox was paused, and its leader then killed.
-- A column that is NULL in every row is left out, and so is an id that the table must count on from.
DELETE FROM rabbitmq_send_record_lease;
INSERT INTO rabbitmq_send_record_lease (id, outbox_id, epoch, holder, expires_at, holder_has_broker, holder_is_blocked, holder_load, holder_delivered, renewed_at, offered_at, offered_by, offered_load, paused, wants_takeover, recalled_at, owed_changed_at) VALUES
(1, '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f', 1, 'relay-1:12982:caf965f8', 1798863155081000, 1, 0, 1, 3, 1798863153381000, 0, '', 0, 1, 0, 1798863150386000, 1798863153663000);
INSERT INTO rabbitmq_send_record (id, content, exchange, routing_key, ack, return_message, update_time, create_time, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key, expires_at, fired_at) VALUES
(1, 'delivered', 'release3', 'events', 1, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL),
(2, 'dead', 'release3', 'lost', 1, 0, '2027-01-02 04:12:30', '2027-01-02 04:12:30', 'order-7', NULL, '2026-12-01 00:00:00', 1, NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "release3", routing key "lost"', '2027-01-02 04:12:30.878Z', NULL, -2, '6F726465722D37', NULL, NULL),
(3, 'held', 'release3', 'events', 0, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', 'order-7', NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, -1, '6F726465722D37', NULL, NULL),
(4, 'returned', 'release3', 'unbound', 1, 0, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, NULL, '2026-12-01 00:00:00', 1, '2027-01-02 04:12:45.856Z', 'returned: 312 NO_ROUTE: no queue is bound for exchange "release3", routing key "unbound"', NULL, NULL, -4609887155261531904, '', NULL, NULL),
(5, 'unsent', 'release3', 'events', 0, 1, '2027-01-02 04:12:33', '2027-01-02 04:12:33', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL),
(6, 'scheduled', 'release3', 'events', 0, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, '2037-01-01 00:00:00', '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 2114380800000000, '', NULL, NULL),
(7, 'discarded', 'release3', 'events', 0, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, '2027-01-02 04:12:30.374Z', -3, '', NULL, NULL),
(8, 'nacked', 'release3', 'full', 0, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, 'nacked: the broker nacks messages for exchange "release3", routing key "full"; a queue is full or failing', NULL, NULL, -6586201076481166, '', NULL, NULL),
(9, 'fired', 'release3', 'events', 1, 1, '2027-01-02 04:12:31', '2027-01-02 04:12:30', NULL, '2026-12-02 00:00:00', '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, '2027-01-02 04:12:30.878Z'),
(10, 'expired', 'release3', 'events', 0, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, 'expired: its deadline passed before it could be sent', NULL, '2027-01-02 04:12:30.877Z', -3, '', '2026-12-02 00:00:00', NULL),
(11, 'deadline', 'release3', 'events', 0, 1, '2027-01-02 04:12:33', '2027-01-02 04:12:33', NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL, '2037-01-01 00:00:00', NULL),
(12, 'awaited', 'release3', 'watched', 1, 1, '2027-01-02 04:12:30', '2027-01-02 04:12:30', 'order-8', NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL);

-- Row 12 awaits a receipt, and a background replay has yet to send row 1. Their queue has been renamed
-- to the table's name, and the chain ids are still those that the relay wrote.
INSERT INTO rabbitmq_send_record_receipts (id, row_stamp, queue, state, scan_order, chain_position, chain_id, open_chain_id, message_id, confirmed_at, sent_at, repairs, deletes_row) VALUES
(12, 1796083200000000, 'rabbitmq_send_record', 'awaited', 1798863150894000, 12, -6842393366640648976, -6842393366640648976, '088729b5-a997-5968-aa6d-b49acf60c521', 1798863150894000, 1798863150894000, 0, 0);
INSERT INTO rabbitmq_send_record_replays (began_at, actor, queue, row_count, sent, skipped) VALUES
(1798863153632000, 'operator@relay-1', 'rabbitmq_send_record', 1, 0, 0);
INSERT INTO rabbitmq_send_record_resends (replay_id, turn, id, row_stamp, chosen_as) VALUES
(1, 0, 1, 1796083200000000, 'delivered');
INSERT INTO rabbitmq_send_record_relay_log (began_at, actor, via, action, choice, matched, row_count, outcome) VALUES
(1798863150365000, 'operator@relay-1', 'command', 'discard', '{"ids":["7"]}', 1, 1, 'done'),
(1798863151134000, 'operator@relay-1', 'command', 'pause', '{}', NULL, 0, 'done'),
(1798863153576000, 'operator@relay-1', 'command', 'replay', '{"ids":["1"],"to_queue":"rabbitmq_send_record"}', 1, 1, 'done');

-- A row in every state, as the inbox, workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, ordering_key, content, headers, inserted_at, processed_at, attempts, next_attempt_at, spelling, last_error, dead_at, skipped_at, parked, expires_at) VALUES
('events', '', 'events', 'processed', NULL, 'processed', NULL, '2027-01-02 04:12:30.996Z', '2027-01-02 04:12:31', 0, NULL, 0, NULL, NULL, NULL, 0, NULL),
('events', '', 'events', 'skipped', NULL, 'skipped', NULL, '2027-01-02 04:12:30.996Z', '2027-01-02 04:12:31.688Z', 0, NULL, 0, NULL, NULL, '2027-01-02 04:12:31.688Z', 0, NULL),
('events', '', 'events', 'dead', 'order-7', 'dead', '{"x-outbox-key":"order-7"}', '2027-01-02 04:12:30.996Z', NULL, 10, '2027-01-02 04:27:31', 0, 'timeout', '2027-01-02 04:12:31', NULL, 0, NULL),
('events', '', 'events', 'held', 'order-7', 'held', '{"x-outbox-key":"order-7"}', '2027-01-02 04:12:30.996Z', NULL, 0, NULL, 0, NULL, NULL, NULL, 1, NULL),
('events', '', 'events', 'retrying', NULL, 'retrying', NULL, '2027-01-02 04:12:30.996Z', NULL, 1, '2027-01-02 04:12:36', 0, 'timeout', NULL, NULL, 0, NULL),
('events', '', 'events', 'ready', NULL, 'ready', NULL, '2027-01-02 04:12:30.996Z', NULL, 0, NULL, 0, NULL, NULL, NULL, 0, NULL),
('events', '', 'events', 'expired', NULL, 'expired', '{"x-outbox-expires-at":1796169600000}', '2027-01-02 04:12:30.996Z', '2027-01-02 04:12:30.996Z', 0, NULL, 0, 'expired: its deadline passed before it was processed', NULL, '2027-01-02 04:12:30.996Z', 0, '2026-12-02 00:00:00.000Z'),
('events', '', 'events', 'deadline', NULL, 'deadline', '{"x-outbox-expires-at":2114380800000}', '2027-01-02 04:12:30.996Z', NULL, 0, NULL, 0, NULL, NULL, NULL, 0, '2037-01-01 00:00:00.000Z');
INSERT INTO rabbitmq_receive_record_lease (instance, queue, since, expires_at, stall) VALUES
('f9cd7fae-7ea4-417b-95b8-3c3be6d5185a', 'events', 1798863150735000, 1798863155332000, 'null');
INSERT INTO rabbitmq_receive_record_tally (instance, queue, stored_count, stored_at) VALUES
('34923d29-6f00-4939-a733-fa464326ee58', 'events', 8, 1798863150998000);
INSERT INTO rabbitmq_receive_record_relay_log (began_at, queue, actor, via, action, choice, matched, row_count, outcome) VALUES
(1798863151684000, 'events', 'operator@relay-1', 'command', 'skip', '{"ids":["2"]}', 1, 1, 'done');
