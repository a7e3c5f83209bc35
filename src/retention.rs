//! Deletes finished rows: for `purge`, and now and then if the settings ask for that.
//!
//! It walks the primary key, with rests so that the application hardly notices. Old rows mostly have the
//! lowest ids, but not after a wrong clock, an import or a restarted sequence.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until};

use crate::domain::isolator::{Attempt, Isolator, Order, Symptom};
use crate::domain::walk::{Pace, Walk};
use crate::store::{ErrorKind, OldRows, OldSlice, PurgeBounds, StoreError};
use crate::telemetry::Condition;

const ROWS_PER_SLICE: usize = 1000;
const DELETING: Pace = Pace::one_in(5).at_most(Duration::from_secs(2));
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// Retention's search for old rows among young ones takes one part in so many of the interval.
const SEARCH_SHARE: u32 = 100;
/// If more rows than this cannot be deleted, it is likely all of them.
const MAX_UNDELETABLE: usize = 50;

/// One pass over one table.
pub struct Purge<'a> {
    table: &'a OldRows,
    bounds: PurgeBounds,
    walk: Walk<i64>,
    is_at_end: bool,
    is_among_old_rows: bool,
    undeletable: usize,
    /// Names the first of those.
    refusal: Option<StoreError>,
}

impl<'a> Purge<'a> {
    pub async fn begin(table: &'a OldRows, age: Duration) -> Result<Self, StoreError> {
        Ok(Self {
            table,
            bounds: table.bounds(age).await?,
            walk: Walk::new(DELETING, ROWS_PER_SLICE, table.timeout(), Instant::now()),
            is_at_end: false,
            is_among_old_rows: true,
            undeletable: 0,
            refusal: None,
        })
    }

    /// Counts what there is to delete, and deletes nothing.
    pub async fn count(mut self) -> Result<u64, StoreError> {
        let mut count = 0;
        while !self.is_at_end {
            let (slice, started) = self.read_slice().await?;
            count += slice.deletable.len() as u64;
            self.advance(slice.next, Pace::FLAT_OUT, started);
        }
        Ok(count)
    }

    /// Deletes to the end, reports each slice's count, and gives their sum. If some row cannot be
    /// deleted, it deletes the others and then fails.
    pub async fn run(mut self, mut progress: impl FnMut(u64)) -> Result<u64, StoreError> {
        let mut total = 0;
        while !self.is_at_end {
            let deleted = self.delete_slice().await?;
            progress(deleted);
            total += deleted;
        }
        self.refusal.map_or(Ok(total), Err)
    }

    /// Like `run`, for a purge that is repeated. It deletes the old rows at the start of the table,
    /// and then searches the younger rest for `search_time`, going on from the last pass's `bookmark`.
    async fn run_briefly(
        mut self,
        bookmark: &mut Option<i64>,
        search_time: Duration,
    ) -> Result<u64, StoreError> {
        let mut total = 0;
        while self.is_among_old_rows && !self.is_at_end {
            total += self.delete_slice().await?;
        }
        self.walk.skip_to(self.walk.slice().after.max(*bookmark));
        let search_ends = Instant::now() + search_time;
        while !self.is_at_end {
            let deleted = self.delete_slice().await?;
            total += deleted;
            if deleted == 0 && Instant::now() >= search_ends {
                break;
            }
        }
        *bookmark = self.walk.slice().after.filter(|_| !self.is_at_end);
        self.refusal.map_or(Ok(total), Err)
    }

    /// The next slice once it is due, and when its statement began.
    async fn read_slice(&mut self) -> Result<(OldSlice, Instant), StoreError> {
        loop {
            sleep_until(self.walk.due_at().into()).await;
            let started = Instant::now();
            match self.table.slice(self.bounds, self.walk.slice()).await {
                Err(error) if self.walk.failed(error.is_timeout(), Instant::now()) => {}
                result => return Ok((result?, started)),
            }
        }
    }

    fn advance(&mut self, next: Option<i64>, pace: Pace, started: Instant) {
        self.is_at_end = next.is_none();
        self.walk.pace = pace;
        self.walk.advance(next, started.elapsed(), Instant::now());
    }

    /// Gives the number of rows that it deleted.
    async fn delete_slice(&mut self) -> Result<u64, StoreError> {
        let (slice, started) = self.read_slice().await?;
        let deleted = self.delete(slice.deletable).await?;
        self.is_among_old_rows = slice.has_old_rows;
        self.advance(
            slice.next,
            if slice.has_old_rows { DELETING } else { Pace::FLAT_OUT },
            started,
        );
        Ok(deleted)
    }

    async fn delete(&mut self, ids: Vec<i64>) -> Result<u64, StoreError> {
        let mut isolator = Isolator::new(Order::AsGiven);
        isolator.push(Attempt::new(ids));
        let mut deleted = 0;
        while let Some(attempt) = isolator.next(ROWS_PER_SLICE) {
            let suspects = match self.table.delete(self.bounds, &attempt).await? {
                Ok(rows) => {
                    deleted += rows;
                    continue;
                }
                Err(fault) => isolator.failed(attempt, fault, Instant::now()),
            };
            // Someone is at work on a locked row, and the next pass gets it.
            let Some(suspects) = suspects.filter(|it| it.reason.symptom != Symptom::Locked) else {
                continue;
            };
            let refusal = self.refusal.get_or_insert_with(|| {
                let error = StoreError::new(ErrorKind::Rejected, &*suspects.reason.cause);
                error.about(format!("row {} cannot be deleted", suspects.rows[0]))
            });
            self.undeletable += 1;
            if self.undeletable > MAX_UNDELETABLE {
                return Err(refusal.clone());
            }
        }
        Ok(deleted)
    }
}

pub async fn retain(
    table: OldRows,
    age: Option<Duration>,
    report_failing: impl Fn(bool),
) -> Infallible {
    let Some(age) = age else { return std::future::pending().await };
    let mut condition = Condition::new("delete old rows");
    let interval = age.min(MAX_INTERVAL);
    let mut bookmark = None;
    loop {
        let started = Instant::now();
        let pass = async {
            Purge::begin(&table, age)
                .await?
                .run_briefly(&mut bookmark, interval / SEARCH_SHARE)
                .await
        };
        if let Some(deleted @ 1..) = condition.observe(pass.await) {
            tracing::debug!(deleted, took = ?started.elapsed(), "deleted old rows");
        }
        report_failing(condition.is_failing());
        sleep(interval).await;
    }
}
