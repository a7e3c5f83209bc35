//! Fetches listed rows. Large bodies stay in the database until they are asked for by size.

use super::layout::{Extent, Layout};
use super::list::ReadyRows;
use super::{NO_ID, OutboxTable, blame};
use crate::domain::bisection::Bisection;
use crate::domain::row::{Fetched, Unreadable};
use crate::store::session::Query;
use crate::store::sql::Sql;
use crate::store::{ErrorKind, Result};

impl ReadyRows {
    /// Those of these rows that are still undelivered, by id. A row larger than `inline_bytes`
    /// comes with its sizes only. One that the database will not give is found by halving, and
    /// comes with the cause.
    pub async fn fetch(&self, ids: Vec<i64>, inline_bytes: u64) -> Result<Vec<Fetched>> {
        self.fetch_from(&self.scoped(), ids, inline_bytes).await
    }
}

handle! {
    /// Reads rows as the relay does, but in any state.
    AnyRows, Side
}

impl AnyRows {
    pub async fn fetch(&self, ids: Vec<i64>, inline_bytes: u64) -> Result<Vec<Fetched>> {
        let table = Layout { is_pending: Sql::of("1 = 1"), ..self.table.clone() };
        self.fetch_from(&table, ids, inline_bytes).await
    }
}

impl OutboxTable {
    async fn fetch_from(
        &self,
        table: &Layout,
        ids: Vec<i64>,
        inline_bytes: u64,
    ) -> Result<Vec<Fetched>> {
        let whole = |ids: &[i64]| statement(table, ids, Extent::UpTo(inline_bytes));
        let mut fetched = Vec::new();
        let mut parts = Bisection::in_order(ids);
        let mut suspect = None;
        while let Some(part) = parts.next(usize::MAX) {
            let Err(error) = self.query(whole(&part)).await.map(|rows| fetched.extend(rows)) else {
                continue;
            };
            let is_invalid = error.kind == ErrorKind::Rejected;
            let error = blame(error, self.query(whole(&[NO_ID]))).await;
            match (error.kind, &part[..]) {
                (ErrorKind::Rejected | ErrorKind::TimedOut, &[id]) => {
                    // One failure may be chance, such as a connection that was cut.
                    if !is_invalid && suspect.replace(id) != Some(id) {
                        parts.retry(part);
                        continue;
                    }
                    let unreadable = Unreadable { cause: error.to_string(), is_invalid };
                    fetched.extend(self.fetch_unreadable(table, id, unreadable).await?);
                }
                (ErrorKind::Rejected, _) => drop(parts.halve(part)),
                _ => return Err(error),
            }
        }
        self.mark_cut_rows(fetched.iter_mut().map(|it| &mut it.columns).collect()).await?;
        fetched.sort_unstable_by_key(|fetched| fetched.row.id);
        Ok(fetched)
    }

    async fn fetch_unreadable(
        &self,
        table: &Layout,
        id: i64,
        why: Unreadable,
    ) -> Result<Option<Fetched>> {
        let part = |extent| self.query(statement(table, &[id], extent));
        let mut rows = match part(Extent::KeyAndState).await {
            // Then no row of that key can be read, and so none can pass this one.
            Err(error) if error.kind == ErrorKind::Rejected => part(Extent::State).await?,
            rows => rows?,
        };
        rows.iter_mut().for_each(|row| row.columns.unreadable = Some(why.clone()));
        Ok(rows.pop())
    }
}

pub fn statement(t: &Layout, ids: &[i64], extent: Extent) -> Query<Fetched> {
    let rows = t.identity().and(t.message(extent)).map(|(row, columns)| Fetched { row, columns });
    let ids = t.ids(ids.iter().copied());
    rows.from(outbox_sql!(t, "{table} r {by_id} WHERE {ids} AND {is_pending}{scope}", ids))
}
