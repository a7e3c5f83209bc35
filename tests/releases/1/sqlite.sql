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
    parked_key text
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

-- A row in every state, as the relay left them.
UPDATE rabbitmq_send_record_lease SET outbox_id = '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f';
INSERT INTO rabbitmq_send_record (id, content, routing_key, ack, return_message, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key) VALUES
(1, 'delivered', 'events', 1, 1, NULL, NULL, '2026-12-01 00:00:00.000Z', 0, NULL, NULL, NULL, NULL, 0, NULL),
(2, 'dead', 'lost', 1, 0, 'order-7', NULL, '2026-12-01 00:00:00.000Z', 1, NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "lost"', '2026-12-25 19:36:46.590Z', NULL, -2, '6F726465722D37'),
(3, 'held', 'events', 0, 1, 'order-7', NULL, '2026-12-01 00:00:00.000Z', 0, NULL, NULL, NULL, NULL, -1, '6F726465722D37'),
(4, 'returned', 'unbound', 1, 0, NULL, NULL, '2026-12-01 00:00:00.000Z', 1, '2026-12-25 19:36:47.526Z', 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "unbound"', NULL, NULL, 1798227407526000, ''),
(5, 'unsent', 'events', 0, 1, NULL, NULL, '2026-12-01 00:00:00.000Z', 0, NULL, NULL, NULL, NULL, 0, NULL),
(6, 'scheduled', 'events', 0, 1, NULL, '2037-01-01 00:00:00.000Z', '2026-12-01 00:00:00.000Z', 0, NULL, NULL, NULL, NULL, 2114380800000000, ''),
(7, 'discarded', 'events', 0, 1, NULL, NULL, '2026-12-01 00:00:00.000Z', 0, NULL, NULL, NULL, '2026-12-25 19:36:46.308Z', -3, '');
INSERT INTO rabbitmq_receive_record (queue, message_id, content) VALUES ('events', 'known', 'known');
