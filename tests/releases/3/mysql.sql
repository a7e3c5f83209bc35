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
    expires_at timestamp(6) NULL,
    fired_at timestamp(6) NULL,
    late_stamp tinyint,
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

SET SESSION lock_wait_timeout = 1;
ALTER TABLE `rabbitmq_send_record_lease`
    ADD COLUMN stall_stage text,
    ADD COLUMN stall_cause text,
    ADD COLUMN stall_seconds bigint,
    ADD COLUMN wants_takeover integer,
    ADD COLUMN unwritable_rows bigint,
    ADD COLUMN unwritable_ids text,
    ADD COLUMN unwritable_cause text,
    ADD COLUMN topology_gap_from bigint,
    ADD COLUMN topology_gap_until bigint,
    ADD COLUMN recalled_at bigint,
    ALGORITHM = INPLACE, LOCK = NONE;

UPDATE `rabbitmq_send_record_lease` SET offered_by = '' WHERE id = 1;
INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (-2);

SET SESSION lock_wait_timeout = 1;
ALTER TABLE `rabbitmq_send_record_lease`
    ADD COLUMN broker_cause text,
    ADD COLUMN broker_refused integer,
    ADD COLUMN suspended_by bigint,
    ADD COLUMN suspended_until bigint,
    ALGORITHM = INPLACE, LOCK = NONE;

CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_relay_log` (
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
INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (-3);

SET SESSION lock_wait_timeout = 1;
ALTER TABLE `rabbitmq_send_record_lease`
    ADD COLUMN receipt_cause text,
    ADD COLUMN owed_changed_at bigint,
    ALGORITHM = INPLACE, LOCK = NONE;

CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_receipts` (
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
    INDEX `rabbitmq_send_record_owed` (state, queue, scan_order),
    INDEX `rabbitmq_send_record_chains` (open_chain_id, chain_position)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_replays` (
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
CREATE TABLE IF NOT EXISTS `rabbitmq_send_record_resends` (
    replay_id bigint NOT NULL,
    turn bigint NOT NULL,
    id bigint NOT NULL,
    row_stamp bigint NOT NULL,
    chosen_as varchar(16) NOT NULL,
    PRIMARY KEY (replay_id, turn),
    INDEX `rabbitmq_send_record_resent` (id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (-4);

INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (-5);

SET SESSION lock_wait_timeout = 1;
ALTER TABLE `rabbitmq_send_record_lease`
    ADD COLUMN stamps_marked_since bigint,
    ALGORITHM = INPLACE, LOCK = NONE;

INSERT IGNORE INTO `rabbitmq_send_record_migrations` (version) VALUES (-6);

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
    ADD COLUMN expires_at timestamp(6) NULL,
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

CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record_tally` (
    instance varchar(64) PRIMARY KEY,
    queue varchar(255) NOT NULL,
    stored_count bigint NOT NULL DEFAULT 0,
    stored_at bigint NOT NULL DEFAULT 0,
    lost_count bigint,
    lost_from bigint,
    lost_until bigint,
    noticed_at bigint
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO `rabbitmq_receive_record_migrations` (version) VALUES (-3);

CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record_relay_log` (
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
CREATE TABLE IF NOT EXISTS `rabbitmq_receive_record_causes` (
    id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
    queue varchar(255) NOT NULL,
    cause text NOT NULL
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_bin;
INSERT IGNORE INTO `rabbitmq_receive_record_migrations` (version) VALUES (-4);

-- Each body lies between two comments that hold a quote. The server skips them, while the mysql client takes
-- all between them for one text. So the script needs no DELIMITER, and runs through a driver too.
DROP PROCEDURE IF EXISTS `rabbitmq_receive_record_take`;
CREATE PROCEDURE `rabbitmq_receive_record_take`(wanted_queue varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin)
MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN /*!999999 " */
    -- The head of a key is its first unprocessed row, and a row without a key is its own head. Whoever
    -- changes any row of a key holds the lock on its head, so no two workers ever wait for each other.
    DECLARE passed_id bigint DEFAULT -9223372036854775807;
    DECLARE busy_heads mediumtext DEFAULT '';
    DECLARE candidate_id, head_id, follower_id, next_id, taken_id, from_id, before_id bigint;
    DECLARE head_queue, head_key varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
    DECLARE head_deadline decimal(20, 6);
    DECLARE is_expired, must_wait boolean;
    -- An UPDATE of this range would lock its neighbours in the index too, and so wait for other keys' workers.
    DECLARE followers CURSOR FOR
        SELECT id FROM `rabbitmq_receive_record` FORCE INDEX (`rabbitmq_receive_record_keys`)
        WHERE ordering_key = head_key AND queue = head_queue AND processed_at IS NULL
            AND id >= from_id AND id < before_id AND (is_expired OR parked = 0);
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    search: LOOP
        SET candidate_id = NULL, head_queue = NULL, next_id = NULL;

        -- The next row that is a head and due, or that has yet to be parked behind a failed head.
        -- Times are compared as Unix times, which no change to daylight saving time makes ambiguous.
        SELECT id, COALESCE((
            SELECT head.id FROM `rabbitmq_receive_record` AS head FORCE INDEX (`rabbitmq_receive_record_keys`)
            WHERE head.ordering_key = message.ordering_key AND head.queue = message.queue AND head.processed_at IS NULL
            ORDER BY head.ordering_key, head.id LIMIT 1), id)
        INTO candidate_id, head_id
        FROM `rabbitmq_receive_record` AS message FORCE INDEX (`rabbitmq_receive_record_ready`)
        WHERE processed_at IS NULL AND dead_at IS NULL AND parked = 0 AND id > passed_id
            AND (wanted_queue IS NULL OR queue = wanted_queue)
            AND (next_attempt_at IS NULL OR UNIX_TIMESTAMP(next_attempt_at) <= @@timestamp)
            AND (ordering_key IS NULL OR (
                SELECT head.id = message.id
                    OR ((head.attempts > 0 OR head.dead_at IS NOT NULL) AND NOT FIND_IN_SET(head.id, busy_heads))
                FROM `rabbitmq_receive_record` AS head FORCE INDEX (`rabbitmq_receive_record_keys`)
                WHERE head.ordering_key = message.ordering_key AND head.queue = message.queue AND head.processed_at IS NULL
                ORDER BY head.ordering_key, head.id LIMIT 1))
        ORDER BY id LIMIT 1;
        IF candidate_id IS NULL THEN
            LEAVE search;
        END IF;
        SET passed_id = candidate_id;

        -- MySQL 5.7 skips both comments, and waits for the lock.
        SELECT queue, ordering_key, UNIX_TIMESTAMP(expires_at),
            dead_at IS NOT NULL OR UNIX_TIMESTAMP(next_attempt_at) > @@timestamp
        INTO head_queue, head_key, head_deadline, must_wait
        FROM `rabbitmq_receive_record` FORCE INDEX (`PRIMARY`) WHERE id = head_id AND processed_at IS NULL
        FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */;

        -- A statement's time is that of its start, which was before any such wait.
        SELECT COALESCE(head_deadline <= @@timestamp, FALSE) INTO is_expired;

        IF head_queue IS NULL THEN
            SET busy_heads = CONCAT(busy_heads, ',', head_id);
            ITERATE search;
        ELSEIF is_expired THEN
            -- Skips the head and the expired rows right behind it, and wakes the row after those.
            SELECT id INTO next_id FROM `rabbitmq_receive_record` FORCE INDEX (`rabbitmq_receive_record_keys`)
            WHERE ordering_key = head_key AND queue = head_queue AND processed_at IS NULL AND id > head_id
                AND (expires_at IS NULL OR UNIX_TIMESTAMP(expires_at) > @@timestamp)
            ORDER BY id LIMIT 1;
            SET follower_id = head_id, from_id = head_id + 1, passed_id = head_id;
        ELSEIF must_wait THEN
            -- Parks the rest of the key, so that no worker has to step over it again.
            SET follower_id = NULL, from_id = GREATEST(candidate_id, head_id + 1);
        ELSE
            SET taken_id = head_id;
            LEAVE search;
        END IF;

        SET before_id = COALESCE(next_id, 9223372036854775807);
        OPEN followers;
        REPEAT
            IF is_expired THEN
                UPDATE `rabbitmq_receive_record` SET processed_at = NOW(6), skipped_at = NOW(6),
                    last_error = CONCAT_WS('; its last error was ', 'expired: its deadline passed before it was processed', last_error)
                WHERE id = follower_id AND processed_at IS NULL AND UNIX_TIMESTAMP(expires_at) <= @@timestamp;
            ELSE
                UPDATE `rabbitmq_receive_record` SET parked = 1 WHERE id = follower_id AND processed_at IS NULL;
            END IF;
            SET follower_id = NULL;
            FETCH followers INTO follower_id;
        UNTIL follower_id IS NULL END REPEAT;
        CLOSE followers;
        UPDATE `rabbitmq_receive_record` SET parked = 0 WHERE id = next_id AND parked <> 0;
    END LOOP;

    SELECT id, queue, exchange, routing_key, message_id, ordering_key, content, content_bytes, headers, properties, attempts
    FROM `rabbitmq_receive_record` WHERE id = taken_id FOR UPDATE;
/*!999999 " */ END;
DROP PROCEDURE IF EXISTS `rabbitmq_receive_record_finish`;
CREATE PROCEDURE `rabbitmq_receive_record_finish`(finished_id bigint)
MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN /*!999999 " */
    DECLARE finished_queue, finished_key varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
    DECLARE next_id bigint;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    UPDATE `rabbitmq_receive_record` FORCE INDEX (`PRIMARY`) SET processed_at = NOW(6) WHERE id = finished_id AND processed_at IS NULL;
    IF ROW_COUNT() = 0 THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT =
            'the inbox row is processed already, or does not exist; take it, do its work and finish it in one transaction';
    END IF;

    SELECT queue, ordering_key INTO finished_queue, finished_key FROM `rabbitmq_receive_record` WHERE id = finished_id;
    IF finished_key IS NOT NULL THEN
        SELECT id INTO next_id FROM `rabbitmq_receive_record` FORCE INDEX (`rabbitmq_receive_record_keys`)
        WHERE ordering_key = finished_key AND queue = finished_queue AND processed_at IS NULL
        ORDER BY id LIMIT 1;
        UPDATE `rabbitmq_receive_record` SET parked = 0 WHERE id = next_id AND parked <> 0;
    END IF;
/*!999999 " */ END;
DROP PROCEDURE IF EXISTS `rabbitmq_receive_record_fail`;
CREATE PROCEDURE `rabbitmq_receive_record_fail`(failed_id bigint, cause mediumtext CHARACTER SET utf8mb4)
MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN /*!999999 " */
    -- A time is written in the session's zone. Where the clocks go back, it could come out an hour early or late.
    DECLARE own_zone varchar(255) DEFAULT @@time_zone;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION
    BEGIN
        SET time_zone = own_zone;
        RESIGNAL;
    END;

    SET time_zone = '+00:00';
    UPDATE `rabbitmq_receive_record` FORCE INDEX (`PRIMARY`) SET
        last_error = cause,
        next_attempt_at = NOW(6) + INTERVAL CASE WHEN attempts < 3 THEN 5 WHEN attempts < 6 THEN 60 ELSE 900 END SECOND,
        dead_at = CASE WHEN attempts >= 9 THEN NOW(6) ELSE dead_at END,
        attempts = attempts + 1
    WHERE id = failed_id AND processed_at IS NULL;
    SET time_zone = own_zone;
/*!999999 " */ END;
INSERT IGNORE INTO `rabbitmq_receive_record_migrations` (version) VALUES (-5);

-- A row in every state, as the relay left them. The outbox was paused, and its leader then killed.
-- A column that is NULL in every row is left out, and so is an id that the table must count on from.
DELETE FROM rabbitmq_send_record_lease;
INSERT INTO rabbitmq_send_record_lease (id, outbox_id, epoch, holder, expires_at, holder_has_broker, holder_is_blocked, holder_load, holder_delivered, renewed_at, offered_at, offered_by, offered_load, paused, wants_takeover, recalled_at, owed_changed_at) VALUES
('1', '7d3c2f0e-5b1a-4c8e-9f60-2a4b6c8d0e1f', '1', 'relay-1:12696:43880ac8', '1798863151133975', '1', '0', '1', '3', '1798863149433975', '0', '', '0', '1', '0', '1798863146453790', '1798863149654880');
INSERT INTO rabbitmq_send_record (id, content, exchange, routing_key, ack, return_message, update_time, create_time, ordering_key, deliver_at, inserted_at, attempts, next_attempt_at, last_error, dead_at, discarded_at, wake_at, parked_key, expires_at, fired_at) VALUES
('1', 'delivered', 'release3', 'events', '1', '1', '2027-01-02 04:12:27', '2027-01-02 04:12:26', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL, NULL, NULL),
('2', 'dead', 'release3', 'lost', '1', '0', '2027-01-02 04:12:27', '2027-01-02 04:12:26', 'order-7', NULL, '2026-12-01 00:00:00.000000', '1', NULL, 'returned: 312 NO_ROUTE: no queue is bound for exchange "release3", routing key "lost"', '2027-01-02 04:12:27.079939', NULL, '-2', '164682458', NULL, NULL),
('3', 'held', 'release3', 'events', '0', '1', '2027-01-02 04:12:26', '2027-01-02 04:12:26', 'order-7', NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '-1', '164682458', NULL, NULL),
('4', 'returned', 'release3', 'unbound', '1', '0', '2027-01-02 04:12:27', '2027-01-02 04:12:26', NULL, NULL, '2026-12-01 00:00:00.000000', '1', '2027-01-02 04:12:39.449494', 'returned: 312 NO_ROUTE: no queue is bound for exchange "release3", routing key "unbound"', NULL, NULL, '-4609887155267938410', '0', NULL, NULL),
('5', 'unsent', 'release3', 'events', '0', '1', '2027-01-02 04:12:29', '2027-01-02 04:12:29', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL, NULL, NULL),
('6', 'scheduled', 'release3', 'events', '0', '1', '2027-01-02 04:12:26', '2027-01-02 04:12:26', NULL, '2037-01-01 00:00:00.000000', '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '2114380800000000', '0', NULL, NULL),
('7', 'discarded', 'release3', 'events', '0', '1', '2027-01-02 04:12:26', '2027-01-02 04:12:26', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, '2027-01-02 04:12:26.449477', '-3', '0', NULL, NULL),
('8', 'nacked', 'release3', 'full', '0', '1', '2027-01-02 04:12:27', '2027-01-02 04:12:26', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, 'nacked: the broker nacks messages for exchange "release3", routing key "full"; a queue is full or failing', NULL, NULL, '-6586201076481166', '0', NULL, NULL),
('9', 'fired', 'release3', 'events', '1', '1', '2027-01-02 04:12:27', '2027-01-02 04:12:26', NULL, '2026-12-02 00:00:00.000000', '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL, NULL, '2027-01-02 04:12:27.068143'),
('10', 'expired', 'release3', 'events', '0', '1', '2027-01-02 04:12:27', '2027-01-02 04:12:26', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, 'expired: its deadline passed before it could be sent', NULL, '2027-01-02 04:12:27.068370', '-3', '0', '2026-12-02 00:00:00.000000', NULL),
('11', 'deadline', 'release3', 'events', '0', '1', '2027-01-02 04:12:29', '2027-01-02 04:12:29', NULL, NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL, '2037-01-01 00:00:00.000000', NULL),
('12', 'awaited', 'release3', 'watched', '1', '1', '2027-01-02 04:12:27', '2027-01-02 04:12:26', 'order-8', NULL, '2026-12-01 00:00:00.000000', '0', NULL, NULL, NULL, NULL, '0', NULL, NULL, NULL);

-- Row 12 awaits a receipt, and a background replay has yet to send row 1. Their queue has been renamed
-- to the table's name, and the chain ids are still those that the relay wrote.
INSERT INTO rabbitmq_send_record_receipts (id, row_stamp, queue, state, scan_order, chain_position, chain_id, open_chain_id, message_id, confirmed_at, sent_at, repairs, deletes_row) VALUES
('12', '1796083200000000', 'rabbitmq_send_record', 'awaited', '1798863147076937', '12', '-569167628183209272', '-569167628183209272', '088729b5-a997-5968-aa6d-b49acf60c521', '1798863147076937', '1798863147076937', '0', '0');
INSERT INTO rabbitmq_send_record_replays (began_at, actor, queue, row_count, sent, skipped) VALUES
('1798863149650410', 'operator@relay-1', 'rabbitmq_send_record', '1', '0', '0');
INSERT INTO rabbitmq_send_record_resends (replay_id, turn, id, row_stamp, chosen_as) VALUES
('1', '0', '1', '1796083200000000', 'delivered');
INSERT INTO rabbitmq_send_record_relay_log (began_at, actor, via, action, choice, matched, row_count, outcome) VALUES
('1798863146442071', 'operator@relay-1', 'command', 'discard', '{"ids":["7"]}', '1', '1', 'done'),
('1798863147229583', 'operator@relay-1', 'command', 'pause', '{}', NULL, '0', 'done'),
('1798863149619467', 'operator@relay-1', 'command', 'replay', '{"ids":["1"],"to_queue":"rabbitmq_send_record"}', '1', '1', 'done');

-- A row in every state, as the inbox, workers and operators left them.
INSERT INTO rabbitmq_receive_record (queue, exchange, routing_key, message_id, ordering_key, content, headers, inserted_at, processed_at, attempts, next_attempt_at, spelling, last_error, dead_at, skipped_at, parked, expires_at) VALUES
('events', '', 'events', 'processed', NULL, 'processed', NULL, '2027-01-02 04:12:27.105916', '2027-01-02 04:12:28.055970', '0', NULL, '0', NULL, NULL, NULL, '0', NULL),
('events', '', 'events', 'skipped', NULL, 'skipped', NULL, '2027-01-02 04:12:27.105916', '2027-01-02 04:12:27.842828', '0', NULL, '0', NULL, NULL, '2027-01-02 04:12:27.842828', '0', NULL),
('events', '', 'events', 'dead', 'order-7', 'dead', '{"x-outbox-key":"order-7"}', '2027-01-02 04:12:27.105916', NULL, '10', '2027-01-02 04:27:28.059777', '0', 'timeout', '2027-01-02 04:12:28.059777', NULL, '0', NULL),
('events', '', 'events', 'held', 'order-7', 'held', '{"x-outbox-key":"order-7"}', '2027-01-02 04:12:27.105916', NULL, '0', NULL, '0', NULL, NULL, NULL, '1', NULL),
('events', '', 'events', 'retrying', NULL, 'retrying', NULL, '2027-01-02 04:12:27.105916', NULL, '1', '2027-01-02 04:12:33.060255', '0', 'timeout', NULL, NULL, '0', NULL),
('events', '', 'events', 'ready', NULL, 'ready', NULL, '2027-01-02 04:12:27.105916', NULL, '0', NULL, '0', NULL, NULL, NULL, '0', NULL),
('events', '', 'events', 'expired', NULL, 'expired', '{"x-outbox-expires-at":1796169600000}', '2027-01-02 04:12:27.105916', '2027-01-02 04:12:27.105916', '0', NULL, '0', 'expired: its deadline passed before it was processed', NULL, '2027-01-02 04:12:27.105916', '0', '2026-12-02 00:00:00.000000'),
('events', '', 'events', 'deadline', NULL, 'deadline', '{"x-outbox-expires-at":2114380800000}', '2027-01-02 04:12:27.105916', NULL, '0', NULL, '0', NULL, NULL, NULL, '0', '2037-01-01 00:00:00.000000');
INSERT INTO rabbitmq_receive_record_lease (instance, queue, since, expires_at, stall) VALUES
('53e85e81-7dc7-4b38-8596-45c4cda7ab71', 'events', '1798863146834988', '1798863151351524', 'null');
INSERT INTO rabbitmq_receive_record_tally (instance, queue, stored_count, stored_at) VALUES
('fd116373-ae32-46db-b46c-f3106fa43958', 'events', '8', '1798863147106448');
INSERT INTO rabbitmq_receive_record_relay_log (began_at, queue, actor, via, action, choice, matched, row_count, outcome) VALUES
('1798863147831834', 'events', 'operator@relay-1', 'command', 'skip', '{"ids":["2"]}', '1', '1', 'done');
