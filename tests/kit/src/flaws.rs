//! Triggers that make the relay's writes fail for some rows.

use crate::{Flavor, Rig};

/// A row has the flaw that its `queue` column names, and is mended by setting that to NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    RejectsAck,
    RejectsAnyUpdate,
    IgnoresAck,
    IgnoresAnyUpdate,
}

impl Rig {
    pub async fn install_flaws(&self) {
        let rejects =
            "NEW.queue = 'RejectsAnyUpdate' OR (NEW.queue = 'RejectsAck' AND NEW.ack = 1)";
        let ignores_ack = "NEW.queue = 'IgnoresAck'";
        let ignores = "NEW.queue = 'IgnoresAnyUpdate'";
        let trigger = "CREATE TRIGGER {t}_flaws BEFORE UPDATE ON {t} FOR EACH ROW";
        // The codes are ones that the relay does not know.
        self.sql(&match self.flavor {
            Flavor::Postgres => format!(
                "CREATE FUNCTION {{t}}_flaws() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 IF {rejects} THEN RAISE 'flawed' USING ERRCODE = 'ZZ001'; END IF;
                 IF {ignores_ack} THEN NEW.ack = OLD.ack; END IF;
                 RETURN CASE WHEN {ignores} THEN NULL ELSE NEW END; END $$;
                 {trigger} WHEN (NEW.queue IS NOT NULL) EXECUTE FUNCTION {{t}}_flaws()"
            ),
            Flavor::Mysql | Flavor::Mariadb => format!(
                "{trigger} BEGIN
                 IF {rejects} THEN SIGNAL SQLSTATE 'ZZ001' SET MESSAGE_TEXT = 'flawed', MYSQL_ERRNO = 30001; END IF;
                 IF {ignores_ack} OR {ignores} THEN SET NEW.ack = OLD.ack; END IF;
                 IF {ignores} THEN SET NEW.wake_at = OLD.wake_at, NEW.parked_key = OLD.parked_key,
                     NEW.last_error = OLD.last_error, NEW.next_attempt_at = OLD.next_attempt_at; END IF; END"
            ),
            Flavor::Sqlite => format!(
                "{trigger} BEGIN SELECT CASE WHEN {rejects} THEN RAISE(ABORT, 'flawed')
                 WHEN {ignores} OR ({ignores_ack} AND NEW.ack = 1) THEN RAISE(IGNORE) END; END"
            ),
        })
        .await;
    }
}
