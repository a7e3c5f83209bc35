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

-- A row in every state, as workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, content, ordering_key, attempts, last_error, dead_at, skipped_at, processed_at, parked) VALUES
('events', '', 'events', 'processed', 'processed', NULL, 0, NULL, NULL, NULL, '2026-12-01 00:00:00', 0),
('events', '', 'events', 'skipped', 'skipped', NULL, 0, NULL, NULL, '2026-12-01 00:00:00', '2026-12-01 00:00:00', 0),
('events', '', 'events', 'dead', 'dead', 'order-7', 10, 'timeout', '2026-12-01 00:00:00', NULL, NULL, 0),
('events', '', 'events', 'held', 'held', 'order-7', 0, NULL, NULL, NULL, NULL, 1),
('events', '', 'events', 'retrying', 'retrying', NULL, 1, 'timeout', NULL, NULL, NULL, 0),
('events', '', 'events', 'ready', 'ready', NULL, 0, NULL, NULL, NULL, NULL, 0);
