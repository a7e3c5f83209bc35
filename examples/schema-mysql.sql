-- sqlfluff:dialect:mysql
-- The Node worker's table. `outbox-relay migrate` makes the inbox.

CREATE TABLE balances (
    customer varchar(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin PRIMARY KEY,
    owed_cents bigint NOT NULL
);
