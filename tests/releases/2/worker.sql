-- Take, on PostgreSQL
SELECT message.id, message.queue, message.ordering_key, message.content, head.id < message.id AS is_held
FROM rabbitmq_receive_record AS message
LEFT JOIN LATERAL (
  SELECT id, attempts > 0 OR dead_at IS NOT NULL AS has_failed FROM rabbitmq_receive_record
  WHERE ordering_key BETWEEN message.ordering_key AND message.ordering_key AND queue = message.queue AND processed_at IS NULL
  ORDER BY ordering_key, id LIMIT 1) AS head ON true
WHERE processed_at IS NULL AND dead_at IS NULL AND parked < 1
  AND (next_attempt_at IS NULL OR next_attempt_at <= CURRENT_TIMESTAMP)
  AND (ordering_key IS NULL OR head.id = message.id OR head.has_failed)
ORDER BY parked, message.id LIMIT 1
FOR UPDATE OF message SKIP LOCKED;

-- Take, on MySQL and MariaDB
SELECT id, queue, ordering_key, content, id > (
  SELECT head.id FROM rabbitmq_receive_record AS head FORCE INDEX (rabbitmq_receive_record_keys)
  WHERE head.ordering_key = message.ordering_key AND head.queue = message.queue AND head.processed_at IS NULL
  ORDER BY head.ordering_key, head.id LIMIT 1) AS is_held
FROM rabbitmq_receive_record AS message FORCE INDEX (rabbitmq_receive_record_ready)
WHERE processed_at IS NULL AND dead_at IS NULL AND parked = 0
  AND (next_attempt_at IS NULL OR next_attempt_at <= CURRENT_TIMESTAMP)
  AND (ordering_key IS NULL OR (
    SELECT head.id = message.id OR head.attempts > 0 OR head.dead_at IS NOT NULL
    FROM rabbitmq_receive_record AS head FORCE INDEX (rabbitmq_receive_record_keys)
    WHERE head.ordering_key = message.ordering_key AND head.queue = message.queue AND head.processed_at IS NULL
    ORDER BY head.ordering_key, head.id LIMIT 1))
ORDER BY id LIMIT 1
FOR UPDATE SKIP LOCKED;

-- Park
UPDATE rabbitmq_receive_record /*! FORCE INDEX (rabbitmq_receive_record_keys) */ SET parked = 1
WHERE ordering_key = :key AND queue = :queue AND processed_at IS NULL AND id >= :id AND parked = 0;

-- Finish
UPDATE rabbitmq_receive_record SET processed_at = CURRENT_TIMESTAMP WHERE id = :id;

-- Wake, on PostgreSQL
UPDATE rabbitmq_receive_record SET parked = 0 WHERE id = (SELECT id FROM (
  SELECT id, parked FROM rabbitmq_receive_record
  WHERE ordering_key BETWEEN :key AND :key AND queue = :queue AND processed_at IS NULL
  ORDER BY ordering_key, id LIMIT 1) AS head WHERE parked = 1);

-- Find the next row, on MySQL and MariaDB
SELECT id, parked FROM rabbitmq_receive_record FORCE INDEX (rabbitmq_receive_record_keys)
WHERE ordering_key = :key AND queue = :queue AND processed_at IS NULL
ORDER BY id LIMIT 1;

-- Wake it
UPDATE rabbitmq_receive_record SET parked = 0 WHERE id = :next;

-- Fail
UPDATE rabbitmq_receive_record SET
  last_error = :error,
  next_attempt_at = CASE
    WHEN attempts < 3 THEN CURRENT_TIMESTAMP + INTERVAL '5' SECOND
    WHEN attempts < 6 THEN CURRENT_TIMESTAMP + INTERVAL '1' MINUTE
    ELSE CURRENT_TIMESTAMP + INTERVAL '15' MINUTE END,
  dead_at = CASE WHEN attempts >= 9 THEN CURRENT_TIMESTAMP END,
  attempts = attempts + 1
WHERE id = :id;
