COLUMN expires_at timestamptz
COLUMN fired_at timestamptz

INSERT INTO {history} (version) VALUES (-5) ON CONFLICT DO NOTHING;
