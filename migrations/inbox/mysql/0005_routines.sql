COLUMN expires_at timestamp(6) NULL

-- Each body lies between two comments that hold a quote. The server skips them, while the mysql client takes
-- all between them for one text. So the script needs no DELIMITER, and runs through a driver too.
DROP PROCEDURE IF EXISTS {take};
CREATE PROCEDURE {take}(wanted_queue varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin)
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
        SELECT id FROM {table} FORCE INDEX (`{name}_keys`)
        WHERE ordering_key = head_key AND queue = head_queue AND processed_at IS NULL
            AND id >= from_id AND id < before_id AND (is_expired OR parked = 0);
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    search: LOOP
        SET candidate_id = NULL, head_queue = NULL, next_id = NULL;

        -- The next row that is a head and due, or that has yet to be parked behind a failed head.
        -- Times are compared as Unix times, which no change to daylight saving time makes ambiguous.
        SELECT id, COALESCE((
            SELECT head.id FROM {table} AS head FORCE INDEX (`{name}_keys`)
            WHERE head.ordering_key = message.ordering_key AND head.queue = message.queue AND head.processed_at IS NULL
            ORDER BY head.ordering_key, head.id LIMIT 1), id)
        INTO candidate_id, head_id
        FROM {table} AS message FORCE INDEX (`{name}_ready`)
        WHERE processed_at IS NULL AND dead_at IS NULL AND parked = 0 AND id > passed_id
            AND (wanted_queue IS NULL OR queue = wanted_queue)
            AND (next_attempt_at IS NULL OR UNIX_TIMESTAMP(next_attempt_at) <= @@timestamp)
            AND (ordering_key IS NULL OR (
                SELECT head.id = message.id
                    OR ((head.attempts > 0 OR head.dead_at IS NOT NULL) AND NOT FIND_IN_SET(head.id, busy_heads))
                FROM {table} AS head FORCE INDEX (`{name}_keys`)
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
        FROM {table} FORCE INDEX (`PRIMARY`) WHERE id = head_id AND processed_at IS NULL
        FOR UPDATE /*!80001 SKIP LOCKED */ /*M!100600 SKIP LOCKED */;

        -- A statement's time is that of its start, which was before any such wait.
        SELECT COALESCE(head_deadline <= @@timestamp, FALSE) INTO is_expired;

        IF head_queue IS NULL THEN
            SET busy_heads = CONCAT(busy_heads, ',', head_id);
            ITERATE search;
        ELSEIF is_expired THEN
            -- Skips the head and the expired rows right behind it, and wakes the row after those.
            SELECT id INTO next_id FROM {table} FORCE INDEX (`{name}_keys`)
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
                UPDATE {table} SET processed_at = NOW(6), skipped_at = NOW(6),
                    last_error = CONCAT_WS('; its last error was ', 'expired: its deadline passed before it was processed', last_error)
                WHERE id = follower_id AND processed_at IS NULL AND UNIX_TIMESTAMP(expires_at) <= @@timestamp;
            ELSE
                UPDATE {table} SET parked = 1 WHERE id = follower_id AND processed_at IS NULL;
            END IF;
            SET follower_id = NULL;
            FETCH followers INTO follower_id;
        UNTIL follower_id IS NULL END REPEAT;
        CLOSE followers;
        UPDATE {table} SET parked = 0 WHERE id = next_id AND parked <> 0;
    END LOOP;

    SELECT id, queue, exchange, routing_key, message_id, ordering_key, content, content_bytes, headers, properties, attempts
    FROM {table} WHERE id = taken_id FOR UPDATE;
/*!999999 " */ END;
DROP PROCEDURE IF EXISTS {finish};
CREATE PROCEDURE {finish}(finished_id bigint)
MODIFIES SQL DATA SQL SECURITY INVOKER
BEGIN /*!999999 " */
    DECLARE finished_queue, finished_key varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin;
    DECLARE next_id bigint;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;

    UPDATE {table} FORCE INDEX (`PRIMARY`) SET processed_at = NOW(6) WHERE id = finished_id AND processed_at IS NULL;
    IF ROW_COUNT() = 0 THEN
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT =
            'the inbox row is processed already, or does not exist; take it, do its work and finish it in one transaction';
    END IF;

    SELECT queue, ordering_key INTO finished_queue, finished_key FROM {table} WHERE id = finished_id;
    IF finished_key IS NOT NULL THEN
        SELECT id INTO next_id FROM {table} FORCE INDEX (`{name}_keys`)
        WHERE ordering_key = finished_key AND queue = finished_queue AND processed_at IS NULL
        ORDER BY id LIMIT 1;
        UPDATE {table} SET parked = 0 WHERE id = next_id AND parked <> 0;
    END IF;
/*!999999 " */ END;
DROP PROCEDURE IF EXISTS {fail};
CREATE PROCEDURE {fail}(failed_id bigint, cause mediumtext CHARACTER SET utf8mb4)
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
    UPDATE {table} FORCE INDEX (`PRIMARY`) SET
        last_error = cause,
        next_attempt_at = NOW(6) + INTERVAL CASE WHEN attempts < 3 THEN 5 WHEN attempts < 6 THEN 60 ELSE 900 END SECOND,
        dead_at = CASE WHEN attempts >= 9 THEN NOW(6) ELSE dead_at END,
        attempts = attempts + 1
    WHERE id = failed_id AND processed_at IS NULL;
    SET time_zone = own_zone;
/*!999999 " */ END;
INSERT IGNORE INTO {history} (version) VALUES (-5);
