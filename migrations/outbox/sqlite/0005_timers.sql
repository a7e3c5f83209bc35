COLUMN expires_at datetime
COLUMN fired_at text

INSERT INTO {history} (version) VALUES (-5) ON CONFLICT DO NOTHING;
