-- List a backlog
SELECT
  r.id AS "id",
  (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint AS "stamp",
  CASE
    WHEN octet_length(ordering_key) > 0 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p
        WHERE
          parked_key >= hashtextextended(r.ordering_key, 0)
          AND parked_key <= hashtextextended(r.ordering_key, 0)
          AND p.ordering_key = r.ordering_key
          AND COALESCE(
            (
              ack IS NULL
              OR ack = '0'
              OR return_message = '0'
            )
            AND discarded_at IS NULL,
            false
          )
        ORDER BY parked_key,
        p.id
        LIMIT 1
      ),
      9223372036854775807
    )
  END AS "first_parked",
  NULL AS "is_young"
FROM "outbox" r
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at BETWEEN 0 AND 0
ORDER BY wake_at,
r.id
LIMIT 100;

-- List a few rows with their messages, and leave the young ones
SELECT
  r.id AS "id",
  (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint AS "stamp",
  CASE
    WHEN octet_length(ordering_key) > 0 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p
        WHERE
          parked_key >= hashtextextended(r.ordering_key, 0)
          AND parked_key <= hashtextextended(r.ordering_key, 0)
          AND p.ordering_key = r.ordering_key
          AND COALESCE(
            (
              ack IS NULL
              OR ack = '0'
              OR return_message = '0'
            )
            AND discarded_at IS NULL,
            false
          )
        ORDER BY parked_key,
        p.id
        LIMIT 1
      ),
      9223372036854775807
    )
  END AS "first_parked",
  (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint) - (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint BETWEEN -60000000 AND 5000000 AS "is_young",
  exchange AS "exchange",
  routing_key AS "routing_key",
  queue AS "queue",
  message_id AS "message_id",
  ordering_key AS "ordering_key",
  CASE
    WHEN content_bytes IS NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (content)::text
  END AS "body",
  CASE
    WHEN headers IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (headers)::text
  END AS "headers",
  CASE
    WHEN properties IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (properties)::text
  END AS "properties",
  COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) AS "body_size",
  COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0) AS "attributes_size",
  CASE
    WHEN deliver_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', expires_at), 0), 9e12) * 1e6)::bigint
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint
  END AS "next_attempt_at",
  attempts AS "attempts",
  convert_to((substr(last_error, 1, 64))::text, 'SQL_ASCII') AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN (LEAST(GREATEST(date_part('epoch', fired_at), 0), 9e12) * 1e6)::bigint
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM "outbox" r
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at BETWEEN 0 AND 0
ORDER BY wake_at,
r.id
LIMIT 100;

-- Fetch listed rows
SELECT
  r.id AS "id",
  (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint AS "stamp",
  exchange AS "exchange",
  routing_key AS "routing_key",
  queue AS "queue",
  message_id AS "message_id",
  ordering_key AS "ordering_key",
  CASE
    WHEN content_bytes IS NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (content)::text
  END AS "body",
  CASE
    WHEN headers IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (headers)::text
  END AS "headers",
  CASE
    WHEN properties IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN (properties)::text
  END AS "properties",
  COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) AS "body_size",
  COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0) AS "attributes_size",
  CASE
    WHEN deliver_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', expires_at), 0), 9e12) * 1e6)::bigint
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint
  END AS "next_attempt_at",
  attempts AS "attempts",
  convert_to((substr(last_error, 1, 64))::text, 'SQL_ASCII') AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length((content)::text), 0) <= 4096 - (COALESCE(octet_length((headers)::text), 0) + COALESCE(octet_length((properties)::text), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN (LEAST(GREATEST(date_part('epoch', fired_at), 0), 9e12) * 1e6)::bigint
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM "outbox" r
WHERE (
  id BETWEEN 1 AND 9
  AND id <> ALL ('{7,8}'::bigint[])
)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  );

-- Find the end of a slice
SELECT id
FROM "outbox"
WHERE id < 900
ORDER BY id DESC
LIMIT 1 OFFSET 100;

-- Look for urgent rows in it
SELECT
  r.id AS "id",
  (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint AS "stamp",
  convert_to((exchange)::text, 'SQL_ASCII') AS "exchange",
  convert_to(
    (
      CASE
        WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue
        ELSE routing_key
      END
    )::text,
    'SQL_ASCII'
  ) AS "routing_key"
FROM "outbox" r
WHERE
  id < 900
  AND id >= 799
  AND wake_at + 0 = 0
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  )
  AND (
    COALESCE(exchange, '') = convert_from(decode('6d61696c', 'hex'), 'UTF8')
    AND COALESCE(
      substr(
        CASE
          WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue
          ELSE routing_key
        END,
        1,
        5
      ),
      ''
    ) = convert_from(decode('7265736574', 'hex'), 'UTF8')
  )
  AND octet_length(COALESCE(ordering_key, '')) = 0
  AND (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint > 0;

-- Write confirms
UPDATE "outbox" SET
  ack = '1',
  return_message = '1',
  wake_at = 0,
  parked_key = NULL,
  next_attempt_at = NULL,
  last_error = NULL,
  dead_at = NULL,
  update_time = statement_timestamp()
WHERE
  id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint;
SELECT id
FROM "outbox"
WHERE
  id = ANY('{1}'::bigint[])
  AND ('{1000}'::bigint[])[width_bucket(id::bigint, '{1}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  );

-- Write confirms by deleting
DELETE FROM "outbox"
WHERE
  id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint;
SELECT id
FROM "outbox"
WHERE
  id = ANY('{1}'::bigint[])
  AND ('{1000}'::bigint[])[width_bucket(id::bigint, '{1}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  );

-- Park rows behind an earlier row of their key
UPDATE "outbox" SET
  wake_at = -1,
  parked_key = hashtextextended(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END,
    0
  ),
  update_time = update_time
WHERE
  id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND holder = convert_from(decode('61', 'hex'), 'UTF8')
  ) = 1;
SELECT id
FROM "outbox"
WHERE
  wake_at + 0 = 0
  AND id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND holder = convert_from(decode('61', 'hex'), 'UTF8')
  ) = 1;

-- Write a last failed attempt
UPDATE "outbox" SET
  ack = '1',
  return_message = '0',
  attempts = CASE
    WHEN attempts = 2147483647 THEN attempts
    ELSE COALESCE(attempts, 0) + 1
  END,
  dead_at = statement_timestamp(),
  next_attempt_at = NULL,
  wake_at = -2,
  parked_key = hashtextextended(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END,
    0
  ),
  update_time = statement_timestamp(),
  last_error = convert_from(decode('72657475726e65643a2078', 'hex'), 'UTF8')
WHERE
  wake_at + 0 = 0
  AND id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND holder = convert_from(decode('61', 'hex'), 'UTF8')
  ) = 1;
SELECT id
FROM "outbox"
WHERE
  wake_at + 0 = 0
  AND id = ANY('{1,2}'::bigint[])
  AND ('{1000,2000}'::bigint[])[width_bucket(id::bigint, '{1,2}'::bigint[])] = (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND holder = convert_from(decode('61', 'hex'), 'UTF8')
  ) = 1;

-- Find parked rows to wake
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
0 AS part
FROM "outbox"
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at BETWEEN 1 AND 0 + (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
ORDER BY wake_at
LIMIT 2000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
1 AS part
FROM "outbox"
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at BETWEEN -4611686018427387903 AND -4611686018427387904 + (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
ORDER BY wake_at
LIMIT 1000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
2 AS part
FROM "outbox" p
WHERE
  parked_key >= hashtextextended(convert_from(decode('6b', 'hex'), 'UTF8'), 0)
  AND parked_key <= hashtextextended(convert_from(decode('6b', 'hex'), 'UTF8'), 0)
  AND p.ordering_key = convert_from(decode('6b', 'hex'), 'UTF8')
  AND COALESCE(
    (
      ack IS NULL
      OR ack = '0'
      OR return_message = '0'
    )
    AND discarded_at IS NULL,
    false
  )
ORDER BY parked_key,
p.id
LIMIT 96;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
3 AS part
FROM "outbox"
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at BETWEEN -16 AND -16
ORDER BY wake_at
LIMIT 1;

-- Sweep
SELECT
  parked_key AS "parked_key",
  id AS "id",
  wake_at AS "wake_at",
  CASE
    WHEN NOT COALESCE(
      (
        ack IS NULL
        OR ack = '0'
        OR return_message = '0'
      ),
      false
    )
    OR parked_key <> hashtextextended(
      CASE
        WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
        ELSE ''
      END,
      0
    ) THEN true
    WHEN discarded_at IS NULL
    AND (
      expires_at IS NOT NULL
      AND COALESCE((LEAST(GREATEST(date_part('epoch', expires_at), 0), 9e12) * 1e6)::bigint, 0) BETWEEN 1 AND (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
    ) THEN true
    WHEN dead_at IS NOT NULL
    OR discarded_at IS NOT NULL THEN wake_at <> CASE
      WHEN discarded_at IS NOT NULL THEN -3
      WHEN dead_at IS NOT NULL THEN -2
      WHEN (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint > COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0) THEN -4611686018427387904 + (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint
      ELSE GREATEST(COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0), 1)
    END
    WHEN wake_at = -1 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p
        WHERE
          parked_key >= hashtextextended(r.ordering_key, 0)
          AND parked_key <= hashtextextended(r.ordering_key, 0)
          AND p.ordering_key = r.ordering_key
          AND COALESCE(
            (
              ack IS NULL
              OR ack = '0'
              OR return_message = '0'
            )
            AND discarded_at IS NULL,
            false
          )
        ORDER BY parked_key,
        p.id
        LIMIT 1
      ),
      r.id
    ) >= r.id
    WHEN wake_at BETWEEN -72057594037927951 AND -16 THEN false
    ELSE wake_at <> CASE
      WHEN discarded_at IS NOT NULL THEN -3
      WHEN dead_at IS NOT NULL THEN -2
      WHEN (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint > COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0) THEN -4611686018427387904 + (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint
      ELSE GREATEST(COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0), 1)
    END
  END AS "is_stale"
FROM "outbox" r
WHERE parked_key IS NOT NULL
ORDER BY parked_key,
id
LIMIT 2000;

-- Count the backlog
SET LOCAL enable_nestloop = off;
SELECT
  CASE
    WHEN NOT COALESCE(
      (
        ack IS NULL
        OR ack = '0'
        OR return_message = '0'
      ),
      false
    ) THEN 'delivered'
    WHEN discarded_at IS NOT NULL THEN 'discarded'
    WHEN dead_at IS NOT NULL THEN 'dead'
    WHEN (
      deliver_at IS NOT NULL
      AND COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0) > (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
    ) THEN 'scheduled'
    WHEN ack <> '0' THEN 'returned'
    ELSE 'unsent'
  END AS "state",
  CASE
    WHEN (
      return_message = '0'
      OR last_error IS NOT NULL
    ) THEN 1
    ELSE 0
  END AS "has_failed",
  COUNT(*) AS "rows",
  SUM(
    CASE
      WHEN (
        wake_at NOT BETWEEN -72057594037927951 AND -1
        OR NOT COALESCE(
          (
            return_message = '0'
            OR last_error IS NOT NULL
          ),
          false
        )
      )
      AND NOT (
        next_attempt_at IS NOT NULL
        AND (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint > (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
      ) THEN 1
      ELSE 0
    END
  ) AS "due",
  MAX(
    CASE
      WHEN octet_length(ordering_key) > 0
      AND (
        dead_at IS NOT NULL
        OR (
          return_message = '0'
          OR last_error IS NOT NULL
        )
        OR (
          deliver_at IS NOT NULL
          AND COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0) > (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
        )
        OR (
          next_attempt_at IS NOT NULL
          AND (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint > (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
        )
      ) THEN 1
      ELSE 0
    END
  ) AS "needs_closer_look",
  (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint) - MIN(
    NULLIF(
      GREATEST(
        (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint,
        COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0)
      ),
      0
    )
  ) AS "waited",
  (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint) - MIN(
    CASE
      WHEN (
        wake_at NOT BETWEEN -72057594037927951 AND -1
        OR NOT COALESCE(
          (
            return_message = '0'
            OR last_error IS NOT NULL
          ),
          false
        )
      )
      AND NOT (
        next_attempt_at IS NOT NULL
        AND (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint > (SELECT (LEAST(GREATEST(date_part('epoch', statement_timestamp()), 0), 9e12) * 1e6)::bigint)
      ) THEN CASE
        WHEN next_attempt_at IS NULL THEN NULLIF(
          GREATEST(
            (LEAST(GREATEST(date_part('epoch', inserted_at), 0), 9e12) * 1e6)::bigint,
            COALESCE((LEAST(GREATEST(date_part('epoch', deliver_at), 0), 9e12) * 1e6)::bigint, 0)
          ),
          0
        )
        ELSE (LEAST(GREATEST(date_part('epoch', next_attempt_at), 0), 9e12) * 1e6)::bigint
      END
    END
  ) AS "due_for"
FROM (
  SELECT
    id,
    exchange,
    queue,
    routing_key,
    ack,
    return_message,
    ordering_key,
    deliver_at,
    inserted_at,
    next_attempt_at,
    last_error,
    dead_at,
    discarded_at,
    wake_at
  FROM "outbox"
  WHERE (
    ack IS NULL
    OR ack = '0'
    OR return_message = '0'
  )
    AND wake_at <= -4
  UNION ALL
  SELECT
    id,
    exchange,
    queue,
    routing_key,
    ack,
    return_message,
    ordering_key,
    deliver_at,
    inserted_at,
    next_attempt_at,
    last_error,
    dead_at,
    discarded_at,
    wake_at
  FROM "outbox"
  WHERE (
    ack IS NULL
    OR ack = '0'
    OR return_message = '0'
  )
    AND wake_at >= -2
) r
WHERE discarded_at IS NULL
  AND 1 = 1
GROUP BY 1,
2;

-- Ask whether an idle table has a ready row
SELECT 1
FROM "outbox" r
WHERE (
  ack IS NULL
  OR ack = '0'
  OR return_message = '0'
)
  AND wake_at = 0
LIMIT 1;

-- Find the ids that an inbox knows
SELECT message_id,
attempts
FROM "inbox"
WHERE message_id = ANY(ARRAY(SELECT E'm'::text))
  AND queue = convert_from(decode('71', 'hex'), 'UTF8')
LIMIT 2;

-- Store a message in the inbox
WITH
stored AS (
  INSERT INTO
    "inbox" (queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling)
  SELECT
    (SELECT convert_from(decode('71', 'hex'), 'UTF8')),
    E''::text,
    E''::text,
    E'm'::text,
    NULL::text,
    E'm'::text,
    NULL::text,
    NULL::text,
    unnest(ARRAY[]::bytea[]),
    unnest('{0}'::int[])
  RETURNING id
)
SELECT
  COALESCE(
    (
      SELECT concat('outbox_relay_ids_fall')::int
      WHERE (SELECT MIN(id) FROM stored) <= (SELECT MAX(id) FROM "inbox")),
    (SELECT concat('outbox_relay_rejects')::int WHERE (SELECT COUNT(*) FROM stored) < 1)
  );
