CREATE TABLE IF NOT EXISTS {audit} (
    id integer PRIMARY KEY AUTOINCREMENT,
    began_at integer NOT NULL,
    queue text,
    actor text NOT NULL,
    via text NOT NULL,
    action text NOT NULL,
    choice text NOT NULL,
    matched integer,
    row_count integer NOT NULL DEFAULT 0,
    outcome text NOT NULL,
    error text
);
CREATE TABLE IF NOT EXISTS {causes} (
    id integer PRIMARY KEY AUTOINCREMENT,
    queue text NOT NULL,
    cause text NOT NULL
);
INSERT OR IGNORE INTO {history} (version) VALUES (-4);
