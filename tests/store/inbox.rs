//! The inbox's statement.

use itertools::Itertools;
use testkit::{Flavor, Rig};

use super::{session, settings};
use crate::domain::received::{Body, Received};
use crate::store::inbox::lookup;
use crate::store::sql::Sql;
use crate::store::{Database, INBOX};

pub fn message(id: &str) -> Received<'_> {
    Received {
        exchange: "",
        routing_key: "",
        message_id: Some(id),
        ordering_key: None,
        body: Body::Text(id),
        headers: None,
        properties: None,
        expires_at: None,
        is_redriven: false,
    }
}

#[tokio::test]
async fn postgres_finds_repeats_by_the_index_though_its_statistics_say_the_table_is_empty() {
    let rig = Rig::unmigrated(Flavor::Postgres).await;
    INBOX.migrate(&settings(&rig)).await.unwrap();
    let session = session(&Database::new(&settings(&rig)));
    rig.sql("ALTER TABLE {t} SET (autovacuum_enabled = off); ANALYZE {t}").await;
    rig.generate(5000, "queue, message_id", "'q', n").await;
    let ids = (4950..5050).map(|id| id.to_string()).collect_vec();
    let ids = ids.iter().map(String::as_str).collect_vec();
    let examined = session.table.fill(
        "SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname LIKE '{name}%'",
    );
    let lookup = lookup::known_ids(&session.table, "q", &ids).text;
    let rows: Vec<i64> =
        session.query(Sql::join([&examined, &lookup, &examined], "; ")).await.unwrap();
    assert_eq!(rows.len(), 1 + 50 + 1);
    let examined = rows[51] - rows[0];
    assert!((50..=200).contains(&examined), "examined {examined}");
}
