//! Asks which rows someone else has locked, without waiting for any.

use std::collections::BTreeSet;

use super::Result;
use super::schema::CheckedSession;
use super::session::Query;
use super::sql::{Part, Sql, Table};

/// Those of these rows of the session's table that are locked.
pub async fn among_ids(session: &CheckedSession, ids: Vec<i64>) -> Result<BTreeSet<i64>> {
    let table = &session.unchecked.table;
    let rows =
        sql!("{table} {by_id} WHERE {ids}", table, by_id = table.by_id, ids = table.ids(ids));
    let question = query(table, columns! { id: i64 }.map(|it| it.id), rows);
    Ok(locked_ids(session.query(question).await?))
}

/// Two reads of the same rows, of which the second skips the locked ones. `rows` is all that follows
/// `FROM`. On SQLite, which locks no single rows, it is empty.
pub fn query<Id: 'static>(table: &Table, id: Query<Id>, rows: impl Part) -> Query<(Id, bool)> {
    let ids = id.text.clone();
    let read = |is_free: &'static str, locking: &'static str| {
        sql!(
            "SELECT {ids}, {is_free} AS relay_is_free FROM {rows} {locking}",
            ids,
            is_free,
            rows,
            locking
        )
    };
    let statements = match table.skipping_locks {
        "" => Sql::default(),
        locking => Sql::join([read("0", ""), read("1", locking)], "; "),
    };
    id.and(columns! { relay_is_free: bool })
        .map(|(id, it)| (id, it.relay_is_free))
        .within(|_| statements)
}

/// The ids that only the first read of [`query`] gave. The rows must be in the order of the reads.
pub fn locked_ids<Id: Ord>(rows: Vec<(Id, bool)>) -> BTreeSet<Id> {
    let mut locked = BTreeSet::new();
    for (id, is_free) in rows {
        if is_free {
            locked.remove(&id);
        } else {
            locked.insert(id);
        }
    }
    locked
}
