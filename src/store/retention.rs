//! The statements that find and delete finished rows of an outbox or an inbox.
//!
//! No index has the age, since it would tax every insert, so they go by the primary key.

use std::collections::BTreeSet;
use std::time::Duration;

use super::batch::{BatchStatement, Tried};
use super::outbox::layout::Layout;
use super::schema::{CheckedSession, Shape};
use super::session::{Database, Priority, one};
use super::sql::{Sql, Table, unindexed};
use super::{INBOX, OUTBOX, Receipts, Result, inbox, locks};
use crate::domain::isolator::Attempt;
use crate::domain::row::Micros;
use crate::domain::walk::Slice;

pub struct OldRows {
    session: CheckedSession,
    /// When a row was inserted, and from when its age counts once it is finished.
    lifetime: [Sql; 2],
    /// An outbox keeps the rows that it may yet have to send again.
    receipts: Option<Receipts>,
}

/// Fixed when a purge begins, so that it ends however fast rows come.
#[derive(Clone, Copy)]
pub struct PurgeBounds {
    cutoff: Micros,
    last_id: i64,
}

pub struct OldSlice {
    pub deletable: Vec<i64>,
    /// It has a row that was inserted before the cutoff, finished or not.
    pub has_old_rows: bool,
    /// Its last id, unless it reached the end.
    pub next: Option<i64>,
}

pub(super) struct Deletion<'a> {
    pub session: &'a CheckedSession,
    /// Checked again, since a row may have been replayed in the meantime.
    pub is_deletable: Sql,
}

impl OldRows {
    /// Delivered and discarded rows, whose age counts from their insert.
    pub fn of_outbox(database: &Database) -> Self {
        let rows = Self::new(database, &OUTBOX, |table| Layout::new(table.clone()).lifetime());
        Self { receipts: Some(Receipts::new(database)), ..rows }
    }

    /// Processed rows, whose age counts from then.
    pub fn of_inbox(database: &Database) -> Self {
        Self::new(database, &INBOX, inbox::lifetime)
    }

    fn new(database: &Database, shape: &'static Shape, lifetime: fn(&Table) -> [Sql; 2]) -> Self {
        let session = CheckedSession::new(database, Priority::Side, shape);
        Self { lifetime: lifetime(&session.unchecked.table), session, receipts: None }
    }

    pub fn timeout(&self) -> Duration {
        self.session.unchecked.timeout()
    }

    pub async fn bounds(&self, age: Duration) -> Result<PurgeBounds> {
        let table = &self.session.unchecked.table;
        // An unsigned column can hold larger ids, which the relay never sends.
        let last_id = sql!("SELECT MAX(id) FROM {table} WHERE id <= {max}", table, max = i64::MAX);
        Ok(PurgeBounds {
            cutoff: self.session.ago(age).await?,
            last_id: one(self.session.query::<Option<i64>>(last_id).await?)?.unwrap_or(0),
        })
    }

    fn conditions(&self, PurgeBounds { cutoff, .. }: PurgeBounds) -> [Sql; 2] {
        self.lifetime.each_ref().map(|time| sql!("{time} <= {cutoff}", time, cutoff))
    }

    pub async fn slice(&self, bounds: PurgeBounds, slice: Slice<i64>) -> Result<OldSlice> {
        let table = &self.session.unchecked.table;
        let [is_old, is_done] = self.conditions(bounds);
        let rest = sql!(
            "{table} {by_id} WHERE id > {after} AND id <= {last_id} ORDER BY id LIMIT {limit}",
            table,
            by_id = table.by_id,
            after = slice.after.unwrap_or(i64::MIN),
            last_id = bounds.last_id,
            limit = slice.rows
        );
        let columns = columns! { id: i64, is_old: bool = is_old, is_done: bool = is_done };
        let rows = self.session.query(columns.from(rest)).await?;
        let finished = rows.iter().filter(|row| row.is_old && row.is_done);
        let mut deletable = Vec::from_iter(finished.map(|row| row.id));
        // After the rows were read, since a row's entries are committed before it is marked delivered.
        if let Some(receipts) = &self.receipts
            && !deletable.is_empty()
            && receipts.are_in_use().await?
        {
            let owed = receipts.owed_among(&deletable).await?;
            deletable.retain(|id| !owed.contains(id));
        }
        Ok(OldSlice {
            deletable,
            has_old_rows: rows.iter().any(|row| row.is_old),
            next: rows.get(slice.rows - 1).map(|last| last.id),
        })
    }

    /// Gives the number of rows that it deleted.
    pub async fn delete(
        &self,
        bounds: PurgeBounds,
        attempt: &Attempt<i64>,
    ) -> Result<Tried<u64, i64>> {
        let is_deletable = unindexed(Sql::join(self.conditions(bounds), " AND "));
        Deletion { session: &self.session, is_deletable }.attempt(attempt).await
    }
}

impl BatchStatement for Deletion<'_> {
    type Row = i64;
    type Output = u64;

    async fn run(&self, ids: &[i64]) -> Result<u64> {
        let table = &self.session.unchecked.table;
        let delete = sql!(
            "{delete} WHERE {ids} AND {is_deletable}",
            delete = table.delete_by_id.of(table),
            ids = table.ids(ids.iter().copied()),
            is_deletable = self.is_deletable
        );
        one(self.session.query(table.counting.of(delete)).await?)
    }

    async fn locked(&self, ids: &[i64]) -> Result<BTreeSet<i64>> {
        locks::among_ids(self.session, ids.to_vec()).await
    }
}
