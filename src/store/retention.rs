//! Deletes finished rows, in slices with rests between, so that the application hardly notices.
//!
//! No index has the age, since it would tax every insert, so a purge walks the primary key. Old rows
//! mostly have the lowest ids, but not after a wrong clock, an import or a restarted sequence.

use std::time::{Duration, Instant};

use super::outbox::layout::Layout;
use super::schema::{CheckedSession, Shape};
use super::session::{Database, Priority, one};
use super::sql::{Sql, Table, unindexed};
use super::{ErrorKind, INBOX, OUTBOX, Result, StoreError, inbox};
use crate::domain::bisection::Bisection;
use crate::domain::row::Micros;

const ROWS_PER_SLICE: usize = 1000;
const REST_PER_WORK: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(2);
/// Enough to find some dozens of rows that cannot be deleted. Beyond that, it is likely all of them.
const MAX_FAILURES: u32 = 500;

/// One pass over one table.
pub struct Purge {
    session: CheckedSession,
    /// When a row was inserted, and from when its age counts once it is finished.
    lifetime: [Sql; 2],
    age: Duration,
    /// Fixed by the first slice, so that a pass ends however fast rows come.
    bounds: Option<Bounds>,
    /// The last slice had an old row, finished or not.
    is_among_old_rows: bool,
    /// The last id looked at, or `None` at the end.
    cursor: Option<i64>,
    failures: u32,
    /// Of the first row that could not be deleted.
    refusal: Option<StoreError>,
}

#[derive(Clone, Copy)]
struct Bounds {
    cutoff: Micros,
    last_id: i64,
}

impl Purge {
    /// Of the delivered and discarded rows that were inserted longer ago than `age`.
    pub fn of_outbox(database: &Database, age: Duration) -> Self {
        Self::new(database, &OUTBOX, |table| Layout::new(table.clone()).lifetime(), age)
    }

    /// Of the rows that were processed longer ago than `age`.
    pub fn of_inbox(database: &Database, age: Duration) -> Self {
        Self::new(database, &INBOX, inbox::lifetime, age)
    }

    fn new(
        database: &Database,
        shape: &'static Shape,
        lifetime: fn(&Table) -> [Sql; 2],
        age: Duration,
    ) -> Self {
        let session = CheckedSession::new(database, Priority::Side, shape);
        let lifetime = lifetime(&session.unchecked.table);
        let cursor = Some(i64::MIN);
        Self {
            session,
            lifetime,
            age,
            bounds: None,
            is_among_old_rows: true,
            cursor,
            failures: 0,
            refusal: None,
        }
    }

    /// Counts what is left to delete, and deletes nothing.
    pub async fn count(mut self) -> Result<u64> {
        let mut count = 0;
        while let Some((ids, _)) = self.next_slice().await? {
            count += ids.len() as u64;
        }
        Ok(count)
    }

    /// Deletes to the end, reports each slice's count, and gives their sum. If some row cannot be
    /// deleted, it deletes the others and then fails.
    pub async fn run(mut self, mut progress: impl FnMut(u64)) -> Result<u64> {
        let mut total = 0;
        while let Some(deleted) = self.delete_slice().await? {
            progress(deleted);
            total += deleted;
        }
        self.refusal.map_or(Ok(total), Err)
    }

    /// Like `run`, for a purge that is repeated. It deletes the old rows at the start of the table,
    /// and then searches the younger rest for `search_time`, going on from the last pass's `bookmark`.
    pub async fn run_briefly(
        mut self,
        bookmark: &mut Option<i64>,
        search_time: Duration,
    ) -> Result<u64> {
        let mut total = 0;
        while self.is_among_old_rows
            && let Some(deleted) = self.delete_slice().await?
        {
            total += deleted;
        }
        self.cursor = self.cursor.map(|id| bookmark.map_or(id, |bookmark| bookmark.max(id)));
        let search_ends = Instant::now() + search_time;
        while let Some(deleted) = self.delete_slice().await? {
            total += deleted;
            if deleted == 0 && Instant::now() >= search_ends {
                break;
            }
        }
        *bookmark = self.cursor;
        self.refusal.map_or(Ok(total), Err)
    }

    /// Gives the number of rows that it deleted, or `None` at the end of the table.
    async fn delete_slice(&mut self) -> Result<Option<u64>> {
        let started = Instant::now();
        let Some((ids, condition)) = self.next_slice().await? else { return Ok(None) };
        let deleted = self.delete(ids, unindexed(condition)).await?;
        if self.is_among_old_rows {
            tokio::time::sleep((started.elapsed() * REST_PER_WORK).min(MAX_REST)).await;
        }
        Ok(Some(deleted))
    }

    async fn find_bounds(&self) -> Result<Bounds> {
        let table = &self.session.unchecked.table;
        // An unsigned column can hold larger ids, which the relay never sends.
        let last_id = sql!("SELECT MAX(id) FROM {table} WHERE id <= {max}", table, max = i64::MAX);
        Ok(Bounds {
            cutoff: self.session.ago(self.age).await?,
            last_id: one(self.session.query::<Option<i64>>(last_id).await?)?.unwrap_or(0),
        })
    }

    /// The ids to delete, and the condition that they met.
    async fn next_slice(&mut self) -> Result<Option<(Vec<i64>, Sql)>> {
        let (table, Some(after)) = (&self.session.unchecked.table, self.cursor) else {
            return Ok(None);
        };
        let Bounds { cutoff, last_id } = match self.bounds {
            Some(bounds) => bounds,
            None => *self.bounds.insert(self.find_bounds().await?),
        };
        let [is_old, is_done] =
            self.lifetime.each_ref().map(|time| sql!("{time} <= {cutoff}", time, cutoff));
        let slice =
            columns! { id: i64, is_old: bool = is_old, is_done: bool = is_done }.from(sql!(
                "{table} {by_id} WHERE id > {after} AND id <= {last_id} ORDER BY id LIMIT {ROWS_PER_SLICE}",
table,
last_id,
                after,
                ROWS_PER_SLICE,
                by_id = table.by_id
            ));
        let rows = self.session.query(slice).await?;
        self.is_among_old_rows = rows.iter().any(|row| row.is_old);
        self.cursor = rows.get(ROWS_PER_SLICE - 1).map(|last| last.id);
        let ids = rows.iter().filter(|row| row.is_old && row.is_done).map(|row| row.id).collect();
        Ok(Some((ids, Sql::join([is_old, is_done], " AND "))))
    }

    /// The condition is checked again, since a row may have been replayed in the meantime.
    async fn delete(&mut self, ids: Vec<i64>, condition: Sql) -> Result<u64> {
        let table = &self.session.unchecked.table;
        let mut deleted = 0;
        let mut parts = Bisection::in_order(ids);
        while let Some(part) = parts.next(ROWS_PER_SLICE) {
            let delete = table.delete_by_id.of(table);
            let ids = table.ids(part.iter().copied());
            let delete = table.counting.of(sql!(
                "{delete} WHERE {ids} AND {condition}",
                delete,
                ids,
                condition
            ));
            match self.session.query::<u64>(delete).await {
                Ok(rows) => deleted += one(rows)?,
                // Someone is at work on one of these rows. The next pass gets them.
                Err(error) if error.kind == ErrorKind::Locked => {}
                Err(error)
                    if matches!(error.kind, ErrorKind::Rejected | ErrorKind::TimedOut)
                        && self.failures < MAX_FAILURES =>
                {
                    self.failures += 1;
                    if let Some(&[id]) = parts.halve(part).as_deref() {
                        self.refusal
                            .get_or_insert(error.about(format!("row {id} cannot be deleted")));
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(deleted)
    }
}
