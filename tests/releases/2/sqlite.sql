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

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN last_error text;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN dead_at datetime;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN skipped_at datetime;

ALTER TABLE "rabbitmq_receive_record" ADD COLUMN parked integer NOT NULL DEFAULT 0;

CREATE INDEX "rabbitmq_receive_record_ready" ON "rabbitmq_receive_record" (parked, id) WHERE processed_at IS NULL AND dead_at IS NULL;

CREATE TABLE IF NOT EXISTS "rabbitmq_receive_record_lease" (
    instance text PRIMARY KEY,
    queue text NOT NULL,
    since integer NOT NULL,
    expires_at integer NOT NULL,
    stall text
);
INSERT INTO "rabbitmq_receive_record_migrations" (version) VALUES (-2) ON CONFLICT DO NOTHING;

-- A row in every state, as the relay left them. Its leader was stalled when it was killed, and the outbox then paused.
DELETE FROM rabbitmq_send_record_lease;
INSERT INTO rabbitmq_send_record_lease (id, outbox_id, epoch, holder, expires_at, holder_has_broker, holder_is_blocked, holder_load, holder_delivered, renewed_at, offered_at, offered_by, offered_load, paused) VALUES
(1, '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f', 1, 'relay-1:17117:fa60d7ae', 1798791233292000, 0, 0, 1, 1, 1798791231592000, -1798791230858000, '
1 publish,2 0 - broker 127.0.0.1:46867, vhost "/": Connection reset by peer (os error 104); check that RabbitMQ is up, and its scheme, host and port in broker.url', 0, 1);
INSERT INTO rabbitmq_send_record (id, content, routing_key, ack, return_message, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key) VALUES
(1, 'delivered', 'events', 1, 1, NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL),
(2, 'dead', 'lost', 1, 0, 'order-7', NULL, '2026-12-01 00:00:00', 1, NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "lost"', '2027-01-01 08:13:45.611Z', NULL, -2, '6F726465722D37'),
(3, 'held', 'events', 0, 1, 'order-7', NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, -1, '6F726465722D37'),
(4, 'returned', 'unbound', 1, 0, NULL, NULL, '2026-12-01 00:00:00', 1, '2027-01-01 08:14:02.446Z', 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "unbound"', NULL, NULL, 1798791242446000, ''),
(5, 'unsent', 'events', 0, 1, NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 0, NULL),
(6, 'scheduled', 'events', 0, 1, NULL, '2037-01-01 00:00:00', '2026-12-01 00:00:00', 0, NULL, NULL, NULL, NULL, 2114380800000000, ''),
(7, 'discarded', 'events', 0, 1, NULL, NULL, '2026-12-01 00:00:00', 0, NULL, NULL, NULL, '2027-01-01 08:13:45.521Z', -3, ''),
(8, 'nacked', 'full', 0, 1, NULL, NULL, '2026-12-01 00:00:00', 0, NULL, 'nacked: the broker nacks messages for exchange "", routing key "full"; a queue is full or failing', NULL, NULL, -3590355655, '');

-- A row in every state, as workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, content, ordering_key, attempts, last_error, dead_at, skipped_at, processed_at, parked) VALUES
('events', '', 'events', 'processed', 'processed', NULL, 0, NULL, NULL, NULL, '2026-12-01 00:00:00', 0),
('events', '', 'events', 'skipped', 'skipped', NULL, 0, NULL, NULL, '2026-12-01 00:00:00', '2026-12-01 00:00:00', 0),
('events', '', 'events', 'dead', 'dead', 'order-7', 10, 'timeout', '2026-12-01 00:00:00', NULL, NULL, 0),
('events', '', 'events', 'held', 'held', 'order-7', 0, NULL, NULL, NULL, NULL, 1),
('events', '', 'events', 'retrying', 'retrying', NULL, 1, 'timeout', NULL, NULL, NULL, 0),
('events', '', 'events', 'ready', 'ready', NULL, 0, NULL, NULL, NULL, NULL, 0);
