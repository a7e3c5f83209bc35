COLUMN late_stamp smallint
LEASE COLUMN stamps_marked_since bigint
IF EXISTING UPDATE {lease} SET stamps_marked_since = ceil(extract(epoch FROM clock_timestamp()) * 1000000) WHERE id = 1;

INSERT INTO {history} (version) VALUES (-6) ON CONFLICT DO NOTHING;
