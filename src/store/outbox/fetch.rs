//! Fetches listed rows. Large bodies stay in the database until they are asked for by size.

use std::time::Instant;

use super::OutboxTable;
use super::layout::{Extent, Layout};
use super::list::ReadyRows;
use crate::domain::isolator::{Attempt, Fault, Isolator, Order, Reason, Symptom};
use crate::domain::message::builder::MessageBuilder;
use crate::domain::message::routes::Route;
use crate::domain::partition_hint::PartitionHint;
use crate::domain::row::{Fetched, Unreadable};
use crate::store::batch::{BatchRead, BatchStatement};
use crate::store::session::Query;
use crate::store::sql::Sql;
use crate::store::{ErrorKind, Result, StoreError};

impl ReadyRows {
    /// Those of these rows that are still undelivered, by id. A row larger than `inline_bytes`
    /// comes with its sizes only, and one that the database will not give with the cause.
    pub async fn fetch(
        &self,
        mut ids: Vec<i64>,
        inline_bytes: u64,
        hint: &PartitionHint,
    ) -> Result<Vec<Fetched>> {
        let whole = self.layout().await?;
        let hinted = whole.within(hint);
        let mut fetched = self.fetch_from(&hinted, ids.clone(), inline_bytes).await?;
        // A missing row would be taken for delivered, and the next of its key could pass it.
        if hinted.is_narrowed() && fetched.len() < ids.len() {
            ids.retain(|id| fetched.binary_search_by_key(id, |it| it.row.id).is_err());
            fetched.extend(self.fetch_from(&whole, ids, inline_bytes).await?);
            fetched.sort_unstable_by_key(|fetched| fetched.row.id);
        }
        Ok(fetched)
    }
}

handle! {
    /// Reads rows as the relay does, but in any state.
    AnyRows, Side
}

impl AnyRows {
    pub async fn fetch(
        &self,
        ids: Vec<i64>,
        inline_bytes: u64,
        routes: &[Route],
    ) -> Result<Vec<Fetched>> {
        let table = Layout { is_pending: Sql::of("1 = 1"), ..self.table.clone() };
        let mut fetched = self.fetch_from(&table, ids, inline_bytes).await?;
        self.find_ages(&mut fetched, routes).await?;
        Ok(fetched)
    }

    /// Reads a row again if it was too large for `inline_bytes`, unless its size makes it invalid. `None` if it is gone.
    pub async fn whole(
        &self,
        mut fetched: Fetched,
        mut inline_bytes: u64,
        builder: &MessageBuilder,
    ) -> Result<Option<Fetched>> {
        while fetched.columns.size() > inline_bytes && !builder.is_oversized(&fetched.columns) {
            inline_bytes = fetched.columns.size();
            let mut again = self.fetch(vec![fetched.row.id], inline_bytes, &builder.routes).await?;
            let Some(again) = again.pop() else { return Ok(None) };
            fetched = again;
        }
        Ok(Some(fetched))
    }
}

impl OutboxTable {
    async fn fetch_from(
        &self,
        table: &Layout,
        ids: Vec<i64>,
        inline_bytes: u64,
    ) -> Result<Vec<Fetched>> {
        let read = BatchRead::new(|ids: &[i64]| {
            self.query(statement(table, ids, Extent::UpTo(inline_bytes)))
        });
        let mut isolator = Isolator::new(Order::AsGiven);
        isolator.push(Attempt::new(ids));
        let mut fetched = Vec::new();
        while let Some(attempt) = isolator.next(usize::MAX) {
            match read.attempt(&attempt).await? {
                Ok(rows) => fetched.extend(rows),
                // The caller asks for smaller pages, which also serves the pages after this one.
                Err(Fault::Failed { symptom: Symptom::TimedOut, cause })
                    if attempt.rows.len() > 1 =>
                {
                    return Err(StoreError::new(ErrorKind::TimedOut, &*cause));
                }
                Err(fault) => {
                    let Some(suspects) = isolator.failed(attempt, fault, Instant::now()) else {
                        continue;
                    };
                    for id in suspects.rows {
                        fetched.extend(self.fetch_unreadable(table, id, &suspects.reason).await?);
                    }
                }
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
        reason: &Reason,
    ) -> Result<Option<Fetched>> {
        let why = Unreadable {
            cause: reason.cause.to_string(),
            is_invalid: reason.symptom == Symptom::Rejected,
        };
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
    rows.from(outbox_sql!(t, "{table} r {by_id} WHERE {ids} AND {is_pending}{hint}", ids))
}
