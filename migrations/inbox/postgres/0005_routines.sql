COLUMN expires_at timestamptz

-- The functions name the table with its schema, so that a caller's search path cannot lead them to another.
DO $install$ BEGIN EXECUTE replace($routines$

-- The head of a key is its first unprocessed row, and a row without a key is its own head. Whoever
-- changes any row of a key holds the lock on its head, so no two workers ever wait for each other.
CREATE OR REPLACE FUNCTION @schema."{name}_take"(
    OUT id bigint, INOUT queue text DEFAULT NULL, OUT exchange text, OUT routing_key text,
    OUT message_id text, OUT ordering_key text, OUT content text, OUT content_bytes bytea,
    OUT headers text, OUT properties text, OUT attempts integer)
RETURNS SETOF record LANGUAGE plpgsql SECURITY INVOKER ROWS 1
-- An inbox's statistics are always stale, so the planner is left no choice but the right indexes.
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $take$
#variable_conflict use_column
DECLARE
    wanted_queue text := queue;
    passed_id bigint := -9223372036854775807;
    busy_heads bigint[] := ARRAY[]::bigint[];
    head_id bigint;
    next_id bigint;
    head record;
BEGIN
    LOOP
        -- The next row that is a head and due, or that has yet to be parked behind a failed head.
        SELECT message.id, COALESCE(first.id, message.id) INTO passed_id, head_id
        FROM @schema."{name}" AS message
        LEFT JOIN LATERAL (
            SELECT id, attempts > 0 OR dead_at IS NOT NULL AS has_failed FROM @schema."{name}"
            WHERE ordering_key BETWEEN message.ordering_key AND message.ordering_key
                AND queue = message.queue AND processed_at IS NULL
            ORDER BY ordering_key, id LIMIT 1) AS first ON true
        WHERE processed_at IS NULL AND dead_at IS NULL AND (parked, message.id) > (0, passed_id) AND parked < 1
            AND (wanted_queue IS NULL OR queue = wanted_queue)
            AND (next_attempt_at IS NULL OR next_attempt_at <= clock_timestamp())
            AND (ordering_key IS NULL OR first.id = message.id OR (first.has_failed AND first.id <> ALL (busy_heads)))
        ORDER BY parked, message.id LIMIT 1;
        IF NOT FOUND THEN
            RETURN;
        END IF;

        SELECT queue, ordering_key, expires_at <= clock_timestamp() AS is_expired,
            dead_at IS NOT NULL OR next_attempt_at > clock_timestamp() AS must_wait
        INTO head FROM @schema."{name}" WHERE id = head_id AND processed_at IS NULL FOR UPDATE SKIP LOCKED;

        IF NOT FOUND THEN
            busy_heads := busy_heads || head_id;
        ELSIF head.is_expired THEN
            -- Skips the head and the expired rows right behind it, and wakes the row after those.
            SELECT id INTO next_id FROM @schema."{name}"
            WHERE (ordering_key, id) > (head.ordering_key, head_id) AND ordering_key <= head.ordering_key
                AND queue = head.queue AND processed_at IS NULL AND (expires_at <= clock_timestamp()) IS NOT TRUE
            ORDER BY ordering_key, id LIMIT 1;
            UPDATE @schema."{name}" SET processed_at = clock_timestamp(), skipped_at = clock_timestamp(),
                last_error = concat('expired: its deadline passed before it was processed', '; its last error was ' || last_error)
            WHERE id = ANY (head_id || ARRAY(
                SELECT id FROM @schema."{name}"
                WHERE ordering_key >= head.ordering_key
                    AND (ordering_key, id) < (head.ordering_key, COALESCE(next_id, 9223372036854775807))
                    AND queue = head.queue AND processed_at IS NULL AND expires_at <= clock_timestamp()
                ORDER BY ordering_key, id));
            UPDATE @schema."{name}" SET parked = 0 WHERE id = next_id AND parked <> 0;
            passed_id := head_id;
        ELSIF head.must_wait THEN
            -- Parks the rest of the key, so that no worker has to step over it again.
            UPDATE @schema."{name}" SET parked = 1
            WHERE id = ANY (ARRAY(
                SELECT id FROM @schema."{name}"
                WHERE (ordering_key, id) >= (head.ordering_key, GREATEST(passed_id, head_id + 1))
                    AND ordering_key <= head.ordering_key AND queue = head.queue AND processed_at IS NULL AND parked = 0
                ORDER BY ordering_key, id));
        ELSE
            RETURN QUERY SELECT id, queue, exchange, routing_key, message_id, ordering_key,
                content, content_bytes, headers, properties, attempts FROM @schema."{name}" WHERE id = head_id;
            RETURN;
        END IF;
    END LOOP;
END
$take$;

CREATE OR REPLACE FUNCTION @schema."{name}_finish"(id bigint)
RETURNS void LANGUAGE plpgsql SECURITY INVOKER
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
AS $finish$
#variable_conflict use_column
DECLARE
    finished_id bigint := id;
    finished record;
BEGIN
    -- A deferred constraint would speak only at the commit, too late for the failure to be recorded.
    -- Undoing the block leaves the constraints deferred, for any further work in the transaction.
    BEGIN
        SET CONSTRAINTS ALL IMMEDIATE;
        RAISE SQLSTATE 'OR001';
    EXCEPTION WHEN SQLSTATE 'OR001' THEN
        NULL;
    END;

    UPDATE @schema."{name}" SET processed_at = clock_timestamp() WHERE id = finished_id AND processed_at IS NULL
    RETURNING queue, ordering_key INTO finished;
    IF NOT FOUND THEN
        RAISE USING MESSAGE = concat('inbox row ', finished_id, ' is processed already, or does not exist'),
            HINT = 'Take a row, do its work and finish it in one transaction.';
    END IF;

    IF finished.ordering_key IS NOT NULL THEN
        UPDATE @schema."{name}" SET parked = 0 WHERE parked <> 0 AND id = (
            SELECT id FROM @schema."{name}"
            WHERE ordering_key BETWEEN finished.ordering_key AND finished.ordering_key
                AND queue = finished.queue AND processed_at IS NULL
            ORDER BY ordering_key, id LIMIT 1);
    END IF;
END
$finish$;

CREATE OR REPLACE FUNCTION @schema."{name}_fail"(id bigint, error text)
RETURNS void LANGUAGE sql SECURITY INVOKER
AS $fail$
    UPDATE @schema."{name}" SET
        last_error = $2,
        next_attempt_at = clock_timestamp() + CASE
            WHEN attempts < 3 THEN interval '5 seconds'
            WHEN attempts < 6 THEN interval '1 minute'
            ELSE interval '15 minutes' END,
        dead_at = CASE WHEN attempts >= 9 THEN clock_timestamp() ELSE dead_at END,
        attempts = attempts + 1
    WHERE id = $1 AND processed_at IS NULL
$fail$;

$routines$, '@schema', (SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = '{table}'::regclass)); END $install$;
INSERT INTO {history} (version) VALUES (-5) ON CONFLICT DO NOTHING;
