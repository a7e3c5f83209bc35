COLUMN trial integer
INDEX "{name}_trial" ON {table} (trial)

INSERT INTO {history} (version) VALUES (-9999) ON CONFLICT DO NOTHING;
