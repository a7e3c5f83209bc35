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

-- A row in every state, as the relay left them.
UPDATE rabbitmq_send_record_lease SET outbox_id = '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f';
INSERT INTO rabbitmq_send_record (id, content, routing_key, ack, return_message, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key) VALUES
('1', 'delivered', 'events', '1', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL),
('2', 'dead', 'lost', '1', '0', 'order-7', NULL, '2026-12-01 00:00:00.000000', '1', NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "lost"', '2026-12-25 19:36:45.254581', NULL, '-2', '164682458'),
('3', 'held', 'events', '0', '1', 'order-7', NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '-1', '164682458'),
('4', 'returned', 'unbound', '1', '0', NULL, NULL, '2026-12-01 00:00:00.000000', '1', '2026-12-25 19:36:46.062163', 'returned: 312 NO_ROUTE: no queue is bound for exchange "", routing key "unbound"', NULL, NULL, '1798227406062163', '0'),
('5', 'unsent', 'events', '0', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL),
('6', 'scheduled', 'events', '0', '1', NULL, '2037-01-01 00:00:00.000000', '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '2114380800000000', '0'),
('7', 'discarded', 'events', '0', '1', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, '2026-12-25 19:36:44.920250', '-3', '0');
INSERT INTO rabbitmq_receive_record (queue, message_id, content) VALUES ('events', 'known', 'known');
