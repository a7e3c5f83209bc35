UPDATE {table}
SET dead_at = strftime('%Y-%m-%d %H:%M:%fZ', 'now'),
    last_error = 'undelivered and more than seven days old when the table was adopted',
    wake_at = -2,
    parked_key = hex(COALESCE(ordering_key, ''))
WHERE (ack IS NULL OR ack = 0 OR return_message = 0)
  AND dead_at IS NULL
  AND (COALESCE(create_time, update_time) + 0 BETWEEN 5373485 AND strftime('%s', 'now', '-7 days') + 0
    OR COALESCE(create_time, update_time) + 0 BETWEEN 253402300800 AND strftime('%s', 'now', '-7 days') * 1000);
