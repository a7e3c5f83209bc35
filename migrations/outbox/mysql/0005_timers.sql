COLUMN expires_at timestamp(6) NULL
COLUMN fired_at timestamp(6) NULL

INSERT IGNORE INTO {history} (version) VALUES (-5);
