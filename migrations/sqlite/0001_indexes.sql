{due_index} ON {table} (wake_at, id) WHERE (ack IS NULL OR ack = 0 OR return_message = 0)
{parked_index} ON {table} (parked_key, id) WHERE parked_key IS NOT NULL
