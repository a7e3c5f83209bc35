//! What a run needs for a source, for deleting confirmed rows, or for a format.

use super::stage::Setup;
use crate::{Flavor, Rig};

impl Setup {
    /// After the migration. Gives the grants that the relay then needs.
    pub(super) async fn prepare_modes(
        self,
        rig: &mut Rig,
        receivers: &[String],
    ) -> Vec<&'static str> {
        let mut grants = Vec::new();
        // A reload refuses a file that has become empty.
        let mut settings = "# The stage's settings.\n".to_owned();
        if self.wraps || self.receipts || self.timers {
            settings += "[[routes]]\nexchange = '{t}'\n";
        }
        if self.timers {
            assert!(
                !self.source && !self.deletes,
                "the checker would take a cancelled row for a delivered one"
            );
            settings += "expires_after = '1d'\n";
        }
        if self.wraps {
            settings += "format = 'cloudevents'\nsource = '/stage'\nurgent = true\n";
        }
        if self.receipts {
            // The exchange is declared, so that it comes back after the broker is wiped.
            settings += &format!(
                "receivers = {receivers:?}\n[[topology.exchanges]]\nname = '{{t}}'\ntype = 'topic'\n"
            );
            rig.set("relay.receipt_timeout", "2s");
            grants.extend([
                "SELECT, INSERT, UPDATE, DELETE ON {t}_receipts",
                "SELECT, INSERT, UPDATE, DELETE ON {t}_replays",
                "SELECT, INSERT, UPDATE, DELETE ON {t}_resends",
            ]);
        }
        if self.source {
            let id = self.flavor.pick("bigserial", "bigint AUTO_INCREMENT", "");
            rig.sql(&format!(
                "CREATE TABLE {{t}}_source (id {id} PRIMARY KEY, exchange text, routing_key text, queue text, content text,
                 ordering_key text, headers text, properties text, is_sent smallint DEFAULT 0); CREATE INDEX {{t}}_unsent ON {{t}}_source (is_sent, id)"
            ))
            .await;
            settings += "[[sources]]\ntable = '{t}_source'\npending = 'is_sent = 0'\ndone = 'is_sent = 1'\n[sources.columns]\n\
                 exchange = 'exchange'\nrouting_key = 'routing_key'\ncontent = 'content'\nordering_key = 'ordering_key'\nheaders = 'headers'";
            grants.extend(["INSERT ON {t}", "SELECT, UPDATE ON {t}_source"]);
        }
        rig.configure(&settings);
        if self.deletes {
            // The checker judges a deleted row as one that was marked delivered.
            let keep =
                "INSERT INTO {t}_gone VALUES (OLD.id, OLD.content, OLD.routing_key, OLD.attempts)";
            let trigger = "CREATE TRIGGER {t}_keep AFTER DELETE ON {t} FOR EACH ROW";
            rig.sql("CREATE TABLE {t}_gone (id bigint PRIMARY KEY, content text, routing_key text, attempts integer)").await;
            rig.sql(&match self.flavor {
                Flavor::Postgres => format!(
                    "CREATE FUNCTION {{t}}_keep() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$ BEGIN {keep}; RETURN NULL; END $$;
                     {trigger} EXECUTE FUNCTION {{t}}_keep()"
                ),
                _ => format!("ALTER TABLE {{t}}_gone MODIFY content longtext; {trigger} {keep}"),
            })
            .await;
            rig.set("relay.on_confirm", "delete");
            grants.push("DELETE ON {t}");
        }
        grants
    }

    /// For a FROM clause: the outbox's rows, with those that the relay has deleted.
    pub(super) fn all_rows(self) -> &'static str {
        match self.deletes {
            true => {
                "(SELECT id, content, routing_key, attempts, ack, return_message, dead_at FROM {t}
                 UNION ALL SELECT id, content, routing_key, attempts, 1, 1, NULL FROM {t}_gone) all_rows"
            }
            false => "{t}",
        }
    }
}
