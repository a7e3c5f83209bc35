COLUMN expires_at datetime

INSERT INTO {history} (version) VALUES (-5) ON CONFLICT DO NOTHING;
