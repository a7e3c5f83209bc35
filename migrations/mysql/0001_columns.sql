content_bytes longblob
message_id varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
headers mediumtext CHARACTER SET utf8mb4
properties mediumtext CHARACTER SET utf8mb4
ordering_key varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin
deliver_at timestamp(6) NULL
inserted_at timestamp(6) NULL DEFAULT CURRENT_TIMESTAMP(6)
attempts integer DEFAULT 0
next_attempt_at timestamp(6) NULL
last_error text CHARACTER SET utf8mb4
dead_at timestamp(6) NULL
discarded_at timestamp(6) NULL
wake_at bigint NOT NULL DEFAULT 0
parked_key bigint
