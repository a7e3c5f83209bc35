COLUMN trial integer
INDEX `{name}_trial` (trial)

INSERT IGNORE INTO {history} (version) VALUES (-9999);
