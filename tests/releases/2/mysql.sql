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

-- A row in every state, as workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, content, ordering_key, attempts, last_error, dead_at, skipped_at, processed_at, parked) VALUES
('events', '', 'events', 'processed', 'processed', NULL, 0, NULL, NULL, NULL, '2026-12-01 00:00:00', 0),
('events', '', 'events', 'skipped', 'skipped', NULL, 0, NULL, NULL, '2026-12-01 00:00:00', '2026-12-01 00:00:00', 0),
('events', '', 'events', 'dead', 'dead', 'order-7', 10, 'timeout', '2026-12-01 00:00:00', NULL, NULL, 0),
('events', '', 'events', 'held', 'held', 'order-7', 0, NULL, NULL, NULL, NULL, 1),
('events', '', 'events', 'retrying', 'retrying', NULL, 1, 'timeout', NULL, NULL, NULL, 0),
('events', '', 'events', 'ready', 'ready', NULL, 0, NULL, NULL, NULL, NULL, 0);
