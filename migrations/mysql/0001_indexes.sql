{due_index} (wake_at, ack, return_message, id)
{parked_index} (parked_key, id)
