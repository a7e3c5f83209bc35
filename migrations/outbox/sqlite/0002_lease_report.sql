LEASE COLUMN stall_stage text
LEASE COLUMN stall_cause text
LEASE COLUMN stall_seconds integer
LEASE COLUMN wants_takeover integer
LEASE COLUMN unwritable_rows integer
LEASE COLUMN unwritable_ids text
LEASE COLUMN unwritable_cause text
LEASE COLUMN topology_gap_from integer
LEASE COLUMN topology_gap_until integer
LEASE COLUMN recalled_at integer

UPDATE {lease} SET offered_by = '' WHERE id = 1;
INSERT OR IGNORE INTO {history} (version) VALUES (-2);
