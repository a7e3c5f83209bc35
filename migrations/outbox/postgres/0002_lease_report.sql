LEASE COLUMN stall_stage text
LEASE COLUMN stall_cause text
LEASE COLUMN stall_seconds bigint
LEASE COLUMN wants_takeover integer
LEASE COLUMN unwritable_rows bigint
LEASE COLUMN unwritable_ids text
LEASE COLUMN unwritable_cause text
LEASE COLUMN topology_gap_from bigint
LEASE COLUMN topology_gap_until bigint
LEASE COLUMN recalled_at bigint

UPDATE {lease} SET offered_by = '' WHERE id = 1;
INSERT INTO {history} (version) VALUES (-2) ON CONFLICT DO NOTHING;
