content_bytes blob
message_id text
headers text
properties text
ordering_key text
deliver_at datetime
inserted_at text DEFAULT (strftime('%Y-%m-%d %H:%M:%fZ', 'now'))
attempts integer DEFAULT 0
next_attempt_at text
last_error text
dead_at text
discarded_at text
wake_at integer NOT NULL DEFAULT 0
parked_key text
