content_bytes bytea
message_id varchar(255)
headers text
properties text
ordering_key varchar(255)
deliver_at timestamptz
inserted_at timestamptz DEFAULT clock_timestamp()
attempts integer DEFAULT 0
next_attempt_at timestamptz
last_error text
dead_at timestamptz
discarded_at timestamptz
wake_at bigint NOT NULL DEFAULT 0
parked_key bigint
