-- List a backlog
SELECT
  r.id AS "id",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "stamp",
  CASE
    WHEN octet_length(ordering_key) > 0 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p INDEXED BY "outbox_parked"
        WHERE
          parked_key = hex(r.ordering_key)
          AND CAST(p.ordering_key AS blob) = CAST(r.ordering_key AS blob)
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
FROM "outbox" r INDEXED BY "outbox_due"
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN 0 AND 0
ORDER BY wake_at,
r.id
LIMIT 100;

-- List a few rows with their messages, and leave the young ones
SELECT
  r.id AS "id",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "stamp",
  CASE
    WHEN octet_length(ordering_key) > 0 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p INDEXED BY "outbox_parked"
        WHERE
          parked_key = hex(r.ordering_key)
          AND CAST(p.ordering_key AS blob) = CAST(r.ordering_key AS blob)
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
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) - max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) BETWEEN -60000000 AND 5000000 AS "is_young",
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
      WHEN COALESCE(deliver_at, '') = '' THEN 0
      ELSE max(
        CAST(
          round(
            unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      )
    END
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE CASE
      WHEN COALESCE(expires_at, '') = '' THEN 0
      ELSE max(
        CAST(
          round(
            unixepoch(iif(expires_at + 0 BETWEEN 253402300800 AND 9999999999999, expires_at / 1000.0, expires_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      )
    END
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE max(
      COALESCE(
        CAST(
          round(
            unixepoch(
              iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
              'auto',
              'subsec'
            ) * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  END AS "next_attempt_at",
  attempts AS "attempts",
  substr(last_error, 1, 64) AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(fired_at + 0 BETWEEN 253402300800 AND 9999999999999, fired_at / 1000.0, fired_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM "outbox" r INDEXED BY "outbox_due"
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN 0 AND 0
ORDER BY wake_at,
r.id
LIMIT 100;

-- Fetch listed rows
SELECT
  r.id AS "id",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "stamp",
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
      WHEN COALESCE(deliver_at, '') = '' THEN 0
      ELSE max(
        CAST(
          round(
            unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      )
    END
  END AS "deliver_at",
  CASE
    WHEN expires_at IS NULL THEN 0
    ELSE CASE
      WHEN COALESCE(expires_at, '') = '' THEN 0
      ELSE max(
        CAST(
          round(
            unixepoch(iif(expires_at + 0 BETWEEN 253402300800 AND 9999999999999, expires_at / 1000.0, expires_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      )
    END
  END AS "expires_at",
  CASE
    WHEN next_attempt_at IS NULL THEN 0
    ELSE max(
      COALESCE(
        CAST(
          round(
            unixepoch(
              iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
              'auto',
              'subsec'
            ) * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  END AS "next_attempt_at",
  attempts AS "attempts",
  substr(last_error, 1, 64) AS "last_error",
  dead_at IS NOT NULL
  AND discarded_at IS NULL AS "dead",
  discarded_at IS NOT NULL AS "discarded",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "read_at",
  CASE
    WHEN content_bytes IS NOT NULL
    AND COALESCE(octet_length(content_bytes), octet_length(content), 0) <= 4096 - (COALESCE(octet_length(headers), 0) + COALESCE(octet_length(properties), 0)) THEN content_bytes
  END AS "bytes",
  late_stamp AS "late_stamp",
  CASE
    WHEN fired_at IS NOT NULL THEN max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(fired_at + 0 BETWEEN 253402300800 AND 9999999999999, fired_at / 1000.0, fired_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
    WHEN deliver_at IS NOT NULL THEN -1
  END AS "fired"
FROM "outbox" r NOT INDEXED
WHERE id IN (1, 2, 3, 4, 5, 6, 9)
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
FROM "outbox" NOT INDEXED
WHERE id < 900
ORDER BY id DESC
LIMIT 1 OFFSET 100;

-- Look for urgent rows in it
SELECT
  r.id AS "id",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) AS "stamp",
  exchange AS "exchange",
  CASE
    WHEN COALESCE(octet_length(exchange), 0) + COALESCE(octet_length(routing_key), 0) = 0 THEN queue
    ELSE routing_key
  END AS "routing_key"
FROM "outbox" r NOT INDEXED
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
    CAST(COALESCE(exchange, '') AS blob) = CAST(CAST(X'6d61696c' AS text) AS blob)
    AND CAST(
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
      ) AS blob
    ) = CAST(CAST(X'7265736574' AS text) AS blob)
  )
  AND octet_length(COALESCE(ordering_key, '')) = 0
  AND max(
    COALESCE(
      CAST(
        round(
          unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) > 0;

-- Write confirms
BEGIN IMMEDIATE;
UPDATE "outbox" NOT INDEXED SET
  ack = 1,
  return_message = 1,
  wake_at = 0,
  parked_key = NULL,
  next_attempt_at = NULL,
  last_error = NULL,
  dead_at = NULL,
  update_time = CURRENT_TIMESTAMP
WHERE
  id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000');
SELECT id
FROM "outbox" NOT INDEXED
WHERE
  id IN (1)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000')
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  );
COMMIT;

-- Write confirms by deleting
BEGIN IMMEDIATE;
DELETE FROM "outbox" NOT INDEXED
WHERE
  id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000');
SELECT id
FROM "outbox" NOT INDEXED
WHERE
  id IN (1)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000')
  AND COALESCE(
    (
      ack IS NULL
      OR ack = 0
      OR return_message = 0
    ),
    false
  );
COMMIT;

-- Park rows behind an earlier row of their key
BEGIN IMMEDIATE;
UPDATE "outbox" NOT INDEXED SET
  wake_at = -1,
  parked_key = hex(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END
  ),
  update_time = update_time
WHERE
  id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000')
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
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS blob) = CAST(CAST(X'61' AS text) AS blob)
  ) = 1;
SELECT id
FROM "outbox" NOT INDEXED
WHERE
  wake_at + 0 = 0
  AND id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000')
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
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS blob) = CAST(CAST(X'61' AS text) AS blob)
  ) = 1;
COMMIT;

-- Write a last failed attempt
BEGIN IMMEDIATE;
UPDATE "outbox" NOT INDEXED SET
  ack = 1,
  return_message = 0,
  attempts = CASE
    WHEN attempts = 2147483647 THEN attempts
    ELSE COALESCE(attempts, 0) + 1
  END,
  dead_at = strftime('%Y-%m-%d %H:%M:%fZ', 'now'),
  next_attempt_at = NULL,
  wake_at = -2,
  parked_key = hex(
    CASE
      WHEN discarded_at IS NULL THEN COALESCE(ordering_key, '')
      ELSE ''
    END
  ),
  update_time = CURRENT_TIMESTAMP,
  last_error = CAST(X'72657475726e65643a2078' AS text)
WHERE
  wake_at + 0 = 0
  AND id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000')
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
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS blob) = CAST(CAST(X'61' AS text) AS blob)
  ) = 1;
SELECT id
FROM "outbox" NOT INDEXED
WHERE
  wake_at + 0 = 0
  AND id IN (1, 2)
  AND concat(
    id,
    '@',
    max(
      COALESCE(
        CAST(
          round(
            unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
          ) AS integer
        ) * 1000,
        0
      ),
      0
    )
  ) IN ('1@1000', '2@2000')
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
    FROM "outbox_lease" l
    WHERE l.id = 1
      AND epoch = 3
        AND CAST(holder AS blob) = CAST(CAST(X'61' AS text) AS blob)
  ) = 1;
COMMIT;

-- Find parked rows to wake
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
0 AS part
FROM "outbox" INDEXED BY "outbox_due"
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN 1 AND 0 + max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  )
ORDER BY wake_at
LIMIT 2000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
1 AS part
FROM "outbox" INDEXED BY "outbox_due"
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at BETWEEN -4611686018427387903 AND -4611686018427387904 + max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  )
ORDER BY wake_at
LIMIT 1000;
SELECT id AS id,
0 AS hour,
wake_at = -1 AS is_held,
2 AS part
FROM "outbox" p INDEXED BY "outbox_parked"
WHERE
  parked_key = hex(CAST(X'6b' AS text))
  AND CAST(p.ordering_key AS blob) = CAST(CAST(X'6b' AS text) AS blob)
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
FROM "outbox" INDEXED BY "outbox_due"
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
    OR parked_key <> hex(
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
          WHEN COALESCE(expires_at, '') = '' THEN 0
          ELSE max(
            CAST(
              round(
                unixepoch(iif(expires_at + 0 BETWEEN 253402300800 AND 9999999999999, expires_at / 1000.0, expires_at), 'auto', 'subsec') * 1000
              ) AS integer
            ) * 1000,
            0
          )
        END,
        0
      ) BETWEEN 1 AND max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                ),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      )
    ) THEN true
    WHEN dead_at IS NOT NULL
    OR discarded_at IS NOT NULL THEN wake_at <> CASE
      WHEN discarded_at IS NOT NULL THEN -3
      WHEN dead_at IS NOT NULL THEN -2
      WHEN max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      ) > COALESCE(
        CASE
          WHEN COALESCE(deliver_at, '') = '' THEN 0
          ELSE max(
            CAST(
              round(
                unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
              ) AS integer
            ) * 1000,
            0
          )
        END,
        0
      ) THEN -4611686018427387904 + max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      )
      ELSE max(
        COALESCE(
          CASE
            WHEN COALESCE(deliver_at, '') = '' THEN 0
            ELSE max(
              CAST(
                round(
                  unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
                ) AS integer
              ) * 1000,
              0
            )
          END,
          0
        ),
        1
      )
    END
    WHEN wake_at = -1 THEN COALESCE(
      (
        SELECT p.id
        FROM "outbox" p INDEXED BY "outbox_parked"
        WHERE
          parked_key = hex(r.ordering_key)
          AND CAST(p.ordering_key AS blob) = CAST(r.ordering_key AS blob)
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
      WHEN max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      ) > COALESCE(
        CASE
          WHEN COALESCE(deliver_at, '') = '' THEN 0
          ELSE max(
            CAST(
              round(
                unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
              ) AS integer
            ) * 1000,
            0
          )
        END,
        0
      ) THEN -4611686018427387904 + max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      )
      ELSE max(
        COALESCE(
          CASE
            WHEN COALESCE(deliver_at, '') = '' THEN 0
            ELSE max(
              CAST(
                round(
                  unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
                ) AS integer
              ) * 1000,
              0
            )
          END,
          0
        ),
        1
      )
    END
  END AS "is_stale"
FROM "outbox" r INDEXED BY "outbox_parked"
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
          WHEN COALESCE(deliver_at, '') = '' THEN 0
          ELSE max(
            CAST(
              round(
                unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
              ) AS integer
            ) * 1000,
            0
          )
        END,
        0
      ) > max(
        COALESCE(
          CAST(
            round(
              unixepoch(
                iif(
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                  strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                ),
                'auto',
                'subsec'
              ) * 1000
            ) AS integer
          ) * 1000,
          0
        ),
        0
      )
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
        AND max(
          COALESCE(
            CAST(
              round(
                unixepoch(
                  iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                  'auto',
                  'subsec'
                ) * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        ) > max(
          COALESCE(
            CAST(
              round(
                unixepoch(
                  iif(
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                  ),
                  'auto',
                  'subsec'
                ) * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        )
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
              WHEN COALESCE(deliver_at, '') = '' THEN 0
              ELSE max(
                CAST(
                  round(
                    unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
                  ) AS integer
                ) * 1000,
                0
              )
            END,
            0
          ) > max(
            COALESCE(
              CAST(
                round(
                  unixepoch(
                    iif(
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                    ),
                    'auto',
                    'subsec'
                  ) * 1000
                ) AS integer
              ) * 1000,
              0
            ),
            0
          )
        )
        OR (
          next_attempt_at IS NOT NULL
          AND max(
            COALESCE(
              CAST(
                round(
                  unixepoch(
                    iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                    'auto',
                    'subsec'
                  ) * 1000
                ) AS integer
              ) * 1000,
              0
            ),
            0
          ) > max(
            COALESCE(
              CAST(
                round(
                  unixepoch(
                    iif(
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                      strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                    ),
                    'auto',
                    'subsec'
                  ) * 1000
                ) AS integer
              ) * 1000,
              0
            ),
            0
          )
        )
      ) THEN 1
      ELSE 0
    END
  ) AS "needs_closer_look",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) - MIN(
    NULLIF(
      max(
        max(
          COALESCE(
            CAST(
              round(
                unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        ),
        COALESCE(
          CASE
            WHEN COALESCE(deliver_at, '') = '' THEN 0
            ELSE max(
              CAST(
                round(
                  unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
                ) AS integer
              ) * 1000,
              0
            )
          END,
          0
        )
      ),
      0
    )
  ) AS "waited",
  max(
    COALESCE(
      CAST(
        round(
          unixepoch(
            iif(
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
              strftime('%Y-%m-%d %H:%M:%fZ', 'now')
            ),
            'auto',
            'subsec'
          ) * 1000
        ) AS integer
      ) * 1000,
      0
    ),
    0
  ) - MIN(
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
        AND max(
          COALESCE(
            CAST(
              round(
                unixepoch(
                  iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                  'auto',
                  'subsec'
                ) * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        ) > max(
          COALESCE(
            CAST(
              round(
                unixepoch(
                  iif(
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now') + 0 BETWEEN 253402300800 AND 9999999999999,
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now') / 1000.0,
                    strftime('%Y-%m-%d %H:%M:%fZ', 'now')
                  ),
                  'auto',
                  'subsec'
                ) * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        )
      ) THEN CASE
        WHEN next_attempt_at IS NULL THEN NULLIF(
          max(
            max(
              COALESCE(
                CAST(
                  round(
                    unixepoch(iif(inserted_at + 0 BETWEEN 253402300800 AND 9999999999999, inserted_at / 1000.0, inserted_at), 'auto', 'subsec') * 1000
                  ) AS integer
                ) * 1000,
                0
              ),
              0
            ),
            COALESCE(
              CASE
                WHEN COALESCE(deliver_at, '') = '' THEN 0
                ELSE max(
                  CAST(
                    round(
                      unixepoch(iif(deliver_at + 0 BETWEEN 253402300800 AND 9999999999999, deliver_at / 1000.0, deliver_at), 'auto', 'subsec') * 1000
                    ) AS integer
                  ) * 1000,
                  0
                )
              END,
              0
            )
          ),
          0
        )
        ELSE max(
          COALESCE(
            CAST(
              round(
                unixepoch(
                  iif(next_attempt_at + 0 BETWEEN 253402300800 AND 9999999999999, next_attempt_at / 1000.0, next_attempt_at),
                  'auto',
                  'subsec'
                ) * 1000
              ) AS integer
            ) * 1000,
            0
          ),
          0
        )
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
  FROM "outbox" INDEXED BY "outbox_due"
  WHERE (
    ack IS NULL
    OR ack = 0
    OR return_message = 0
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
  FROM "outbox" INDEXED BY "outbox_due"
  WHERE (
    ack IS NULL
    OR ack = 0
    OR return_message = 0
  )
    AND wake_at >= -2
) r
WHERE discarded_at IS NULL
  AND 1 = 1
GROUP BY 1,
2;

-- Ask whether an idle table has a ready row
SELECT 1
FROM "outbox" r INDEXED BY "outbox_due"
WHERE (
  ack IS NULL
  OR ack = 0
  OR return_message = 0
)
  AND wake_at = 0
LIMIT 1;

-- Find the ids that an inbox knows
SELECT message_id,
attempts
FROM "inbox" INDEXED BY "inbox_once"
WHERE message_id IN (CAST(X'6d' AS text))
  AND queue = CAST(X'71' AS text)
LIMIT 2;

-- Store a message in the inbox
INSERT INTO
  "inbox" (queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling)
VALUES
  (CAST(X'71' AS text), CAST(X'' AS text), CAST(X'' AS text), CAST(X'6d' AS text), NULL, CAST(X'6d' AS text), NULL, NULL, NULL, 0);
SELECT json_extract('[]', 'outbox_relay_rejects')
WHERE changes() < 1;
