-- List a backlog
(
  SELECT
    r.id AS "id",
    COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) AS "stamp",
    CASE
      WHEN octet_length(ordering_key) > 0 THEN COALESCE(
        (
          SELECT p.id
          FROM `outbox` p FORCE INDEX (`outbox_parked`)
          WHERE
            parked_key = CRC32(r.ordering_key)
            AND CAST(p.ordering_key AS BINARY) = CAST(r.ordering_key AS BINARY)
            AND COALESCE(
              (
                ack IS NULL
                OR ack = 0
                OR return_message = 0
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
  FROM `outbox` r FORCE INDEX (`outbox_due`)
  WHERE wake_at = 0
    AND ack = 0
      AND return_message = 1
    ORDER BY wake_at,
    ack,
    return_message,
    id
  LIMIT 100
)
UNION ALL
(
  SELECT
    r.id AS "id",
    COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) AS "stamp",
    CASE
      WHEN octet_length(ordering_key) > 0 THEN COALESCE(
        (
          SELECT p.id
          FROM `outbox` p FORCE INDEX (`outbox_parked`)
          WHERE
            parked_key = CRC32(r.ordering_key)
            AND CAST(p.ordering_key AS BINARY) = CAST(r.ordering_key AS BINARY)
            AND COALESCE(
              (
                ack IS NULL
                OR ack = 0
                OR return_message = 0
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
  FROM (
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack = 0
          AND return_message = 0
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack = 0
          AND return_message IS NULL
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack IS NULL
          AND return_message = 1
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack IS NULL
          AND return_message = 0
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack IS NULL
          AND return_message IS NULL
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE wake_at = 0
        AND ack = 1
          AND return_message = 0
        ORDER BY wake_at,
        ack,
        return_message,
        id
      LIMIT 100
    )
    UNION ALL
    (
      SELECT id
      FROM `outbox` r FORCE INDEX (`outbox_due`)
      WHERE
        wake_at = 0
        AND (
          (
            (
              ack IS NULL
              OR ack = 0
            )
            AND (
              return_message <= -1
              OR return_message >= 2
            )
          )
          OR (
            (
              ack <= -1
              OR ack >= 2
            )
            AND return_message = 0
          )
        )
      ORDER BY id
      LIMIT 100
    )
    ORDER BY id
    LIMIT 100
  ) ready STRAIGHT_JOIN `outbox` r ON r.id = ready.id
);

-- List a few rows with their messages, and leave the young ones
SELECT
  r.id AS "id",
  COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) AS "stamp",
  CASE
    WHEN octet_length(ordering_key) > 0 THEN COALESCE(
      (
        SELECT p.id
        FROM `outbox` p FORCE INDEX (`outbox_parked`)
        WHERE
          parked_key = CRC32(r.ordering_key)
          AND CAST(p.ordering_key AS BINARY) = CAST(r.ordering_key AS BINARY)
          AND COALESCE(
            (
              ack IS NULL
              OR ack = 0
              OR return_message = 0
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
  COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0) - COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) BETWEEN -60000000 AND 5000000 AS "is_young",
  exchange AS "exchange",
  routing_key AS "routing_key",
  queue AS "queue",
  message_id AS "message_id",
  ordering_key AS "ordering_key",
  CASE
    WHEN content_bytes IS NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content
  END AS "body",
  CASE
    WHEN headers IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN headers
  END AS "headers",
  CASE
    WHEN properties IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN properties
  END AS "properties",
  COALESCE(octet_length(content_bytes), octet_length(content), 0) AS "body_size",
  COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0) AS "attributes_size",
  CASE
    WHEN deliver_at IS NULL THEN 0
    ELSE CASE
      WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
      WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
    END
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE CASE
      WHEN expires_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
      WHEN COALESCE(YEAR(expires_at), 1) > 0 THEN 0
    END
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0)
  END AS "next_attempt_at",
  attempts AS "attempts",
  substr(last_error, 1, 64) AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN COALESCE(CAST(UNIX_TIMESTAMP(fired_at) * 1000000 AS SIGNED), 0)
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM `outbox` r FORCE INDEX (`outbox_due`)
WHERE
  wake_at = 0
  AND (
    ack IS NULL
    OR ack = 0
    OR (
      ack = 1
      AND return_message = 0
    )
    OR (
      (
        ack <= -1
        OR ack >= 2
      )
      AND return_message = 0
    )
  )
LIMIT 100;

-- Fetch listed rows
SELECT
  r.id AS "id",
  COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) AS "stamp",
  exchange AS "exchange",
  routing_key AS "routing_key",
  queue AS "queue",
  message_id AS "message_id",
  ordering_key AS "ordering_key",
  CASE
    WHEN content_bytes IS NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content
  END AS "body",
  CASE
    WHEN headers IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN headers
  END AS "headers",
  CASE
    WHEN properties IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN properties
  END AS "properties",
  COALESCE(octet_length(content_bytes), octet_length(content), 0) AS "body_size",
  COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0) AS "attributes_size",
  CASE
    WHEN deliver_at IS NULL THEN 0
    ELSE CASE
      WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
      WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
    END
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE CASE
      WHEN expires_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
      WHEN COALESCE(YEAR(expires_at), 1) > 0 THEN 0
    END
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0)
  END AS "next_attempt_at",
  attempts AS "attempts",
  substr(last_error, 1, 64) AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN COALESCE(CAST(UNIX_TIMESTAMP(fired_at) * 1000000 AS SIGNED), 0)
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM `outbox` r FORCE INDEX (`PRIMARY`)
WHERE (
  id BETWEEN 1 AND 5
  OR id IN (6, 9)
)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  );

-- Find the end of a slice
SELECT id
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE id < 900
ORDER BY id DESC
LIMIT 1 OFFSET 100;

-- Look for urgent rows in it
SELECT
  r.id AS "id",
  COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) AS "stamp",
  exchange AS "exchange",
  CASE
    WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue
    ELSE routing_key
  END AS "routing_key"
FROM `outbox` r FORCE INDEX (`PRIMARY`)
WHERE
  id < 900
  AND id >= 799
  AND wake_at + 0 = 0
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  )
  AND (
    CAST(CONVERT (COALESCE(exchange, '') USING utf8mb4) AS BINARY) = CAST(CONVERT (X'6d61696c' USING utf8mb4) AS BINARY)
    AND CAST(
      CONVERT (
        COALESCE(
          substr(
            CASE
              WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue
              ELSE routing_key
            END,
            1,
            5
          ),
          ''
        ) USING utf8mb4
      ) AS BINARY
    ) = CAST(CONVERT (X'7265736574' USING utf8mb4) AS BINARY)
  )
  AND octet_length(COALESCE(ordering_key, '')) = 0
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) > 0;

-- Write confirms
SET wait_timeout = 1;
START TRANSACTION;
UPDATE `outbox` FORCE INDEX (`PRIMARY`) SET
  ack = 1,
  return_message = 1,
  wake_at = 0,
  parked_key = NULL,
  next_attempt_at = NULL,
  last_error = NULL,
  dead_at = NULL,
  update_time = NOW()
WHERE
  (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED);
SELECT id
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE
  (id IN (1))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = 1000
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  );
COMMIT;
SET wait_timeout = DEFAULT;

-- Write confirms by deleting
SET wait_timeout = 1;
START TRANSACTION;
DELETE `outbox`
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE
  (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED);
SELECT id
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE
  (id IN (1))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = 1000
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  );
COMMIT;
SET wait_timeout = DEFAULT;

-- Park rows behind an earlier row of their key
SET wait_timeout = 1;
START TRANSACTION;
UPDATE `outbox` FORCE INDEX (`PRIMARY`) SET
  wake_at = -1,
  parked_key = CRC32(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END
  ),
  update_time = update_time
WHERE
  (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM `outbox_lease` l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS BINARY) = CAST(CONVERT (X'61' USING utf8mb4) AS BINARY)
  ) = 1;
SELECT id
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE
  wake_at + 0 = 0
  AND (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM `outbox_lease` l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS BINARY) = CAST(CONVERT (X'61' USING utf8mb4) AS BINARY)
  ) = 1;
COMMIT;
SET wait_timeout = DEFAULT;

-- Write a last failed attempt
SET wait_timeout = 1;
START TRANSACTION;
UPDATE `outbox` FORCE INDEX (`PRIMARY`) SET
  ack = 1,
  return_message = 0,
  attempts = CASE
    WHEN attempts = 2147483647 THEN attempts
    ELSE COALESCE(attempts, 0) + 1
  END,
  dead_at = NOW(6),
  next_attempt_at = NULL,
  wake_at = -2,
  parked_key = CRC32(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END
  ),
  update_time = NOW(),
  last_error = CONVERT (X'72657475726e65643a2078' USING utf8mb4)
WHERE
  wake_at + 0 = 0
  AND (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM `outbox_lease` l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS BINARY) = CAST(CONVERT (X'61' USING utf8mb4) AS BINARY)
  ) = 1;
SELECT id
FROM `outbox` FORCE INDEX (`PRIMARY`)
WHERE
  wake_at + 0 = 0
  AND (id IN (1, 2))
  AND COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0) = CAST(SUBSTR(_binary '10002000', (CAST(id AS SIGNED) - 1) * 4 + 1, 4) AS SIGNED)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  )
  AND (
    SELECT COUNT(*)
    FROM `outbox_lease` l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS BINARY) = CAST(CONVERT (X'61' USING utf8mb4) AS BINARY)
  ) = 1;
COMMIT;
SET wait_timeout = DEFAULT;

-- Find parked rows to wake
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
0 AS part
FROM `outbox` FORCE INDEX (`outbox_due`)
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN 1 AND 0 + COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
ORDER BY wake_at
LIMIT 2000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
1 AS part
FROM `outbox` FORCE INDEX (`outbox_due`)
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN -4611686018427387903 AND -4611686018427387904 + COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
ORDER BY wake_at
LIMIT 1000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
2 AS part
FROM `outbox` p FORCE INDEX (`outbox_parked`)
WHERE
  parked_key = CRC32(CONVERT (X'6b' USING utf8mb4))
  AND CAST(p.ordering_key AS BINARY) = CAST(CONVERT (X'6b' USING utf8mb4) AS BINARY)
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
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
FROM `outbox` FORCE INDEX (`outbox_due`)
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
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
        OR ack = 0
        OR return_message = 0
      ),
      false
    )
    OR parked_key <> CRC32(
      CASE
        WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
        ELSE ''
      END
    ) THEN true
    WHEN discarded_at IS NULL
    AND (
      expires_at IS NOT NULL
      AND COALESCE(
        CASE
          WHEN expires_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', expires_at)
          WHEN COALESCE(YEAR(expires_at), 1) > 0 THEN 0
        END,
        0
      ) BETWEEN 1 AND COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
    ) THEN true
    WHEN dead_at IS NOT NULL
    OR discarded_at IS NOT NULL THEN wake_at <> CASE
      WHEN discarded_at IS NOT NULL THEN -3
      WHEN dead_at IS NOT NULL THEN -2
      WHEN COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0) > COALESCE(
        CASE
          WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
          WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
        END,
        0
      ) THEN -4611686018427387904 + COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0)
      ELSE GREATEST(
        COALESCE(
          CASE
            WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
            WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
          END,
          0
        ),
        1
      )
    END
    WHEN wake_at = -1 THEN COALESCE(
      (
        SELECT p.id
        FROM `outbox` p FORCE INDEX (`outbox_parked`)
        WHERE
          parked_key = CRC32(r.ordering_key)
          AND CAST(p.ordering_key AS BINARY) = CAST(r.ordering_key AS BINARY)
          AND COALESCE(
            (
              ack IS NULL
              OR ack = 0
              OR return_message = 0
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
      WHEN COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0) > COALESCE(
        CASE
          WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
          WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
        END,
        0
      ) THEN -4611686018427387904 + COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0)
      ELSE GREATEST(
        COALESCE(
          CASE
            WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
            WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
          END,
          0
        ),
        1
      )
    END
  END AS "is_stale"
FROM `outbox` r FORCE INDEX (`outbox_parked`)
WHERE parked_key IS NOT NULL
ORDER BY parked_key,
id
LIMIT 2000;

-- Count the backlog
SELECT
  CASE
    WHEN NOT COALESCE(
      (
        ack IS NULL
        OR ack = 0
        OR return_message = 0
      ),
      false
    ) THEN 'delivered'
    WHEN discarded_at IS NOT NULL THEN 'discarded'
    WHEN dead_at IS NOT NULL THEN 'dead'
    WHEN (
      deliver_at IS NOT NULL
      AND COALESCE(
        CASE
          WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
          WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
        END,
        0
      ) > COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
    ) THEN 'scheduled'
    WHEN ack <> 0 THEN 'returned'
    ELSE 'unsent'
  END AS "state",
  CASE
    WHEN (
      return_message = 0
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
            return_message = 0
            OR last_error IS NOT NULL
          ),
          false
        )
      )
      AND NOT (
        next_attempt_at IS NOT NULL
        AND COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0) > COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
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
          return_message = 0
          OR last_error IS NOT NULL
        )
        OR (
          deliver_at IS NOT NULL
          AND COALESCE(
            CASE
              WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
              WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
            END,
            0
          ) > COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
        )
        OR (
          next_attempt_at IS NOT NULL
          AND COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0) > COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
        )
      ) THEN 1
      ELSE 0
    END
  ) AS "needs_closer_look",
  COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0) - MIN(
    NULLIF(
      GREATEST(
        COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0),
        COALESCE(
          CASE
            WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
            WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
          END,
          0
        )
      ),
      0
    )
  ) AS "waited",
  COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0) - MIN(
    CASE
      WHEN (
        wake_at NOT BETWEEN -72057594037927951 AND -1
        OR NOT COALESCE(
          (
            return_message = 0
            OR last_error IS NOT NULL
          ),
          false
        )
      )
      AND NOT (
        next_attempt_at IS NOT NULL
        AND COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0) > COALESCE(CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED), 0)
      ) THEN CASE
        WHEN next_attempt_at IS NULL THEN NULLIF(
          GREATEST(
            COALESCE(CAST(UNIX_TIMESTAMP(inserted_at) * 1000000 AS SIGNED), 0),
            COALESCE(
              CASE
                WHEN deliver_at > '1970-01-01' THEN TIMESTAMPDIFF(MICROSECOND, '1970-01-01', deliver_at)
                WHEN COALESCE(YEAR(deliver_at), 1) > 0 THEN 0
              END,
              0
            )
          ),
          0
        )
        ELSE COALESCE(CAST(UNIX_TIMESTAMP(next_attempt_at) * 1000000 AS SIGNED), 0)
      END
    END
  ) AS "due_for"
FROM `outbox` r FORCE INDEX (`outbox_due`)
WHERE (
  wake_at <= -4
  OR wake_at BETWEEN -2 AND -1
  OR wake_at >= 1
  OR (
    wake_at = 0
    AND (
      ack IS NULL
      OR ack = 0
      OR (
        ack = 1
        AND return_message = 0
      )
      OR (
        (
          ack <= -1
          OR ack >= 2
        )
        AND return_message = 0
      )
    )
  )
)
  AND (
    ack IS NULL
    OR ack = 0
    OR return_message = 0
  )
  AND discarded_at IS NULL
  AND 1 = 1
GROUP BY 1,
2;

-- Ask whether an idle table has a ready row
SELECT inserted_at
FROM `outbox` r FORCE INDEX (`outbox_due`)
WHERE
  wake_at = 0
  AND (
    ack IS NULL
    OR ack = 0
    OR (
      ack = 1
      AND return_message = 0
    )
    OR (
      (
        ack <= -1
        OR ack >= 2
      )
      AND return_message = 0
    )
  )
LIMIT 1;

-- Find the ids that an inbox knows
SELECT message_id,
attempts
FROM `inbox` FORCE INDEX (`inbox_once`)
WHERE message_id IN (_utf8mb4 X'6d')
  AND queue = CONVERT (X'71' USING utf8mb4)
LIMIT 2;

-- Store a message in the inbox
INSERT INTO
  `inbox` (queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling)
VALUES (_utf8mb4 X'71', _utf8mb4 X'', _utf8mb4 X'', _utf8mb4 X'6d', NULL, _utf8mb4 X'6d', NULL, NULL, NULL, 0);
SET @kept = ROW_COUNT();
SET @rejects = (@kept < 1);
SET sql_mode = IF (@rejects, 'outbox_relay_rejects', @@ sql_mode);
