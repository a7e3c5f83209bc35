COLUMN late_stamp tinyint
LEASE COLUMN stamps_marked_since bigint
IF EXISTING UPDATE {lease} SET stamps_marked_since = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) WHERE id = 1;

INSERT IGNORE INTO {history} (version) VALUES (-6);
