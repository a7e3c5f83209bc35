-- The examples' own tables. `outbox-relay migrate` makes the outbox.

CREATE TABLE orders (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer text NOT NULL,
    total_cents integer NOT NULL CHECK (total_cents > 0)
);

-- The consumer's tables, which would be in another service's database.

CREATE TABLE balances (
    customer text PRIMARY KEY,
    owed_cents bigint NOT NULL
);

CREATE TABLE handled_messages (
    message_id text PRIMARY KEY,
    handled_at timestamptz NOT NULL DEFAULT now()
);
