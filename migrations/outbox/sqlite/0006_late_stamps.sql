COLUMN late_stamp integer
LEASE COLUMN stamps_marked_since integer
IF EXISTING UPDATE {lease} SET stamps_marked_since = CAST((julianday('now') - 2440587.5) * 86400000000 AS integer) WHERE id = 1;

INSERT OR IGNORE INTO {history} (version) VALUES (-6);
