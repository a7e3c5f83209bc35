-- For table rabbitmq_send_record
CREATE TABLE `rabbitmq_send_record` (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    content longtext,
    exchange varchar(255),
    queue varchar(255),
    routing_key varchar(255),
    ack tinyint DEFAULT 0,
    return_message tinyint DEFAULT 1,
    update_time timestamp NULL DEFAULT CURRENT_TIMESTAMP ON UPDATE CURRENT_TIMESTAMP,
    create_time timestamp NULL DEFAULT CURRENT_TIMESTAMP,
    content_bytes longblob,
    message_id varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    headers mediumtext CHARACTER SET utf8mb4,
    properties mediumtext CHARACTER SET utf8mb4,
    ordering_key varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin,
    deliver_at timestamp(6) NULL,
    inserted_at timestamp(6) NULL DEFAULT CURRENT_TIMESTAMP(6),
    attempts integer DEFAULT 0,
    next_attempt_at timestamp(6) NULL,
    last_error text CHARACTER SET utf8mb4,
    dead_at timestamp(6) NULL,
    discarded_at timestamp(6) NULL,
    wake_at bigint NOT NULL DEFAULT 0,
    parked_key bigint,
    INDEX `rabbitmq_send_record_due` (wake_at, ack, return_message, id),
    INDEX `rabbitmq_send_record_parked` (parked_key, id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;

CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_lease` (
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
INSERT IGNORE INTO `rabbitmq_send_record_lease` (id, outbox_id) VALUES (1, UUID());
CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_migrations` (
    version integer PRIMARY KEY,
    applied_at timestamp NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (1);

-- For table rabbitmq_receive_record
CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record` (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    queue varchar(255) NOT NULL,
    exchange varchar(255),
    routing_key varchar(255),
    message_id varchar(255),
    ordering_key varchar(255),
    content longtext,
    content_bytes longblob,
    headers mediumtext,
    properties mediumtext,
    inserted_at timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
    processed_at timestamp(6) NULL,
    attempts integer NOT NULL DEFAULT 0,
    next_attempt_at timestamp(6) NULL,
    spelling integer NOT NULL DEFAULT 0,
    UNIQUE INDEX `rabbitmq_receive_record_once` (message_id, queue, spelling),
    INDEX `rabbitmq_receive_record_waiting` (processed_at, id),
    INDEX `rabbitmq_receive_record_keys` (ordering_key, processed_at, id)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record_migrations` (
    version integer PRIMARY KEY,
    applied_at timestamp NULL DEFAULT CURRENT_TIMESTAMP
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4;
INSERT IGNORE INTO `rabbitmq_receive_record_migrations` (version) VALUES (1);

SET SESSION lock_wait_timeout = 1;
ALTER TABLE `rabbitmq_receive_record`
    ADD COLUMN last_error mediumtext,
    ADD COLUMN dead_at timestamp(6) NULL,
    ADD COLUMN skipped_at timestamp(6) NULL,
    ADD COLUMN parked integer NOT NULL DEFAULT 0,
    ADD INDEX `rabbitmq_receive_record_ready` (processed_at, dead_at, parked, id),
    ALGORITHM = INPLACE, LOCK = NONE;

CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record_lease` (
    instance varchar(64) PRIMARY KEY,
    queue varchar(255) NOT NULL,
    since bigint NOT NULL,
    expires_at bigint NOT NULL,
    stall text
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO `rabbitmq_receive_record_migrations` (version) VALUES (-2);

-- A row in every state, as the relay left them. Its leader was stalled when it was killed, and the outbox then paused.
DELETE FROM rabbitmq_send_record_lease;
INSERT INTO rabbitmq_send_record_lease (id, outbox_id, epoch, holder, expires_at, holder_has_broker, holder_is_blocked, holder_load, holder_delivered, renewed_at, offered_at, offered_by, offered_load, paused) VALUES
('1', '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f', '1', 'relay-1:17013:e62e445b', '1798791225179707', '0', '0', '1', '1', '1798791223479707', '-1798791222729902', '
1 publish,1 0 - broker 127.0.0.1:46867, vhost "/": the connection closed; check that RabbitMQ is up, and its scheme, host and port in broker.url', '0', '1');
INSERT INTO rabbitmq_send_record (id, content, routing_key, ack, return_message, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key) VALUES
('1', 'delivered', 'events', '1', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL),
('2', 'dead', 'lost', '1', '0', 'order-7', NULL, '2026-12-01 00:00:00.000000', '1', NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "lost"', '2027-01-01 08:13:37.514489', NULL, '-2', '164682458'),
('3', 'held', 'events', '0', '1', 'order-7', NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '-1', '164682458'),
('4', 'returned', 'unbound', '1', '0', NULL, NULL, '2026-12-01 00:00:00.000000', '1', '2027-01-01 08:13:54.258351', 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "unbound"', NULL, NULL, '1798791234258351', '0'),
('5', 'unsent', 'events', '0', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL),
('6', 'scheduled', 'events', '0', '1', NULL, '2037-01-01 00:00:00.000000', '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '2114380800000000', '0'),
('7', 'discarded', 'events', '0', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, '2027-01-01 08:13:37.363590', '-3', '0'),
('8', 'nacked', 'full', '0', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, 'nacked: the broker nacks messages for exchange "", routing key "full"; a queue is full or failing', NULL, NULL, '-3590355655', '0');

-- A row in every state, as workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, content, ordering_key, attempts, last_error, dead_at, skipped_at, processed_at, parked) VALUES
('events', '', 'events', 'processed', 'processed', NULL, 0, NULL, NULL, NULL, '2026-12-01 00:00:00', 0),
('events', '', 'events', 'skipped', 'skipped', NULL, 0, NULL, NULL, '2026-12-01 00:00:00', '2026-12-01 00:00:00', 0),
('events', '', 'events', 'dead', 'dead', 'order-7', 10, 'timeout', '2026-12-01 00:00:00', NULL, NULL, 0),
('events', '', 'events', 'held', 'held', 'order-7', 0, NULL, NULL, NULL, NULL, 1),
('events', '', 'events', 'retrying', 'retrying', NULL, 1, 'timeout', NULL, NULL, NULL, 0),
('events', '', 'events', 'ready', 'ready', NULL, 0, NULL, NULL, NULL, NULL, 0);
