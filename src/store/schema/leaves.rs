//! Indexes a partitioned PostgreSQL table online. The whole cannot be indexed concurrently, but each
//! partition can, and the index on the whole then only has to attach theirs.

use super::partitioning;
use crate::config::Dialect;
use crate::store::Result;
use crate::store::session::Session;
use crate::store::sql::{Form, NewIndex, Sql, Table};

/// A partition that holds rows.
pub struct Leaf {
    namespace: String,
    name: String,
    /// Makes its indexes' names short and unique.
    number: i64,
    /// Each name, and `t` if it is valid or else `f`.
    indexes: String,
}

pub async fn find(session: &Session) -> Result<Option<Vec<Leaf>>> {
    if session.table.dialect != Dialect::Postgres
        || partitioning(session, &session.table).await?.is_none()
    {
        return Ok(None);
    }
    let columns = columns!(Leaf { namespace, name, number, indexes });
    session.ask(columns, session.table.catalogue.leaves).await.map(Some)
}

/// `definition` is the step's line for the index.
pub fn build<'a>(
    table: &Table,
    leaves: impl Iterator<Item = &'a Leaf>,
    definition: &'static str,
    whole: NewIndex,
) -> Vec<Sql> {
    let (start, columns) = definition.split_once(" ON {table} ").unwrap_or((definition, ""));
    let suffix = start.trim_matches('"').trim_start_matches("{name}_");
    let mut statements = Vec::new();
    // These make the application's inserts queue, so they must not wait long.
    let briefly = Form("BEGIN;\nSET LOCAL lock_timeout = '500ms';\n?;\nCOMMIT;");
    statements
        .extend(whole.remains.map(|index| briefly.of(Form("DROP INDEX IF EXISTS ?").of(index))));
    for Leaf { namespace, name, number, indexes } in leaves {
        let index = sql!("outbox_relay_{number}_{suffix}", number, suffix);
        let namespace = table.identifier(namespace);
        let name = table.identifier(name);
        if indexes.contains(&format!(" {index} f")) {
            statements.push(sql!("DROP INDEX CONCURRENTLY {namespace}.{index};", namespace, index));
        }
        if !indexes.contains(&format!(" {index} t")) {
            statements.push(sql!(
                "CREATE INDEX CONCURRENTLY {index} ON {namespace}.{name} {columns};",
                index,
                namespace,
                name,
                columns
            ));
        }
    }
    statements.push(briefly.of(Form("CREATE INDEX ?").of(whole.definition)));
    statements
}
