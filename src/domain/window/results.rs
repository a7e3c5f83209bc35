//! The window's side towards the table: which results to write next, and what a failed write means.
//!
//! No result is ever dropped. A batch that the database does not take is halved until the row at
//! fault is alone. That row then gets a fallback: a note in its `last_error`, and is parked. If it takes not
//! even that, it is *unwritable*: its result stays here, and is tried again now and then.
//!
//! An unwritable row keeps its place in the window until the table has taken another row's result.
//! So a few bad rows hold up no others, while a table that takes nothing stops the publishing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::{Stage, Window};
use crate::domain::batch_size::BatchSize;
use crate::domain::bisection::{Bisection, Divisible};
use crate::domain::change::Change;
use crate::domain::progress::{NO_EFFECT, Unwritable};
use crate::domain::row::RowRef;

const FIRST_BATCH: usize = 250;
const MAX_BATCH: usize = 2000;
/// Between two tries of any unwritable rows, and at most between two of the same row.
const MIN_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(15);

pub type Changes = Vec<(RowRef, Change)>;

#[derive(Debug, Default)]
pub struct Batch {
    pub changes: Changes,
    /// Every row is to be read back. Otherwise one confirm stands for all, which costs next to nothing.
    pub is_checked: bool,
    first_failed_at: Option<Instant>,
    /// One failure may be chance, such as a connection that was cut.
    has_failed_alone: bool,
    /// For a fallback: the change that it stands in for, and the error of that.
    instead_of: Option<(Change, String)>,
}

#[derive(Debug)]
pub enum WriteEnd {
    /// With the rows that were read back, and found as they had been.
    Committed {
        unchanged: Vec<i64>,
        took: Duration,
    },
    Failed {
        blame: Blame,
        cause: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// It takes no write at all.
    Database,
    Lock,
    Time,
    Rows,
}

struct Refused {
    row: RowRef,
    change: Change,
    cause: String,
    is_locked: bool,
    tries: u32,
}

pub(super) struct Results {
    fresh: Changes,
    /// Results that the database has refused before. They go alone, and after all others.
    doubtful: VecDeque<(RowRef, Change)>,
    retries: Bisection<Batch>,
    size: BatchSize,
    unwritable: BTreeMap<i64, Refused>,
    /// Those of them that still take up room in the window.
    resident: BTreeSet<i64>,
    next_tries: BTreeSet<(Instant, i64)>,
    rests_until: Option<Instant>,
    last_commit: Option<Instant>,
    last_result: Option<Instant>,
}

impl Results {
    pub fn new(timeout: Duration) -> Self {
        Self {
            fresh: Vec::new(),
            doubtful: VecDeque::new(),
            retries: Bisection::largest_first(Batch::default()),
            size: BatchSize::new(FIRST_BATCH, MAX_BATCH, timeout),
            unwritable: BTreeMap::new(),
            resident: BTreeSet::new(),
            next_tries: BTreeSet::new(),
            rests_until: None,
            last_commit: None,
            last_result: None,
        }
    }

    pub fn push(&mut self, row: RowRef, change: Change, is_doubtful: bool) {
        if is_doubtful {
            self.doubtful.push_back((row, change))
        } else {
            self.fresh.push((row, change))
        }
    }

    pub fn evicted(&self) -> usize {
        self.unwritable.len() - self.resident.len()
    }

    pub fn is_evicted(&self, id: i64) -> bool {
        self.unwritable.contains_key(&id) && !self.resident.contains(&id)
    }
}

impl Batch {
    fn retry_of(changes: Changes, first_failed_at: Option<Instant>) -> Self {
        Self { changes, is_checked: true, first_failed_at, ..Self::default() }
    }
}

impl Divisible for Batch {
    fn rows(&self) -> usize {
        self.changes.len()
    }

    fn split_off(&mut self, at: usize) -> Self {
        Self::retry_of(self.changes.split_off(at), self.first_failed_at)
    }
}

impl Window {
    /// Results that no write has taken up yet.
    pub fn unwritten(&self) -> usize {
        self.results.fresh.len()
    }

    pub fn batch_size(&self) -> usize {
        self.results.size.get()
    }

    pub fn take_batch(&mut self, limit: usize) -> Batch {
        let results = &mut self.results;
        let changes = results.fresh.drain(..limit.min(results.fresh.len())).collect();
        let is_checked = self.reverts.are_seen() || !results.unwritable.is_empty();
        Batch { changes, is_checked, ..Batch::default() }
    }

    /// The next batch that has failed before, if one is due.
    pub fn take_retry(&mut self, now: Instant) -> Option<Batch> {
        let results = &mut self.results;
        if let Some(batch) = results.retries.next(results.size.get()) {
            return Some(batch);
        }
        let alone =
            |change| Batch { has_failed_alone: true, ..Batch::retry_of(vec![change], None) };
        if let Some(change) = results.doubtful.pop_front() {
            return Some(alone(change));
        }
        results
            .next_tries
            .first()
            .filter(|(at, _)| now >= *at && Some(now) >= results.rests_until)?;
        let Refused { row, change, .. } =
            results.unwritable.get(&results.next_tries.pop_first()?.1)?;
        Some(alone((*row, change.clone())))
    }

    /// Gives the changes that are committed.
    pub fn write_ended(&mut self, mut batch: Batch, end: WriteEnd, now: Instant) -> Changes {
        let rows = batch.changes.len();
        match end {
            WriteEnd::Committed { unchanged, took } if unchanged.is_empty() => {
                self.results.size.succeeded(rows, took);
                self.committed(&batch.changes, now);
                return batch.changes;
            }
            WriteEnd::Committed { unchanged, .. } => {
                let unchanged = BTreeSet::from_iter(unchanged);
                let is_doubtful = |(row, change): &mut (RowRef, Change)| {
                    unchanged.contains(&row.id)
                        || (!batch.is_checked && *change == Change::Delivered)
                };
                let mut doubtful: Changes = batch.changes.extract_if(.., is_doubtful).collect();
                for change in doubtful.extract_if(.., |_| batch.is_checked) {
                    let instead_of = batch.instead_of.take();
                    let alone = Batch { instead_of, ..Batch::retry_of(vec![change], Some(now)) };
                    self.refused(alone, NO_EFFECT.to_owned(), false, now);
                }
                self.results.retries.retry(Batch::retry_of(doubtful, None));
                self.committed(&batch.changes, now);
                return batch.changes;
            }
            WriteEnd::Failed { blame: Blame::Database, .. } => {
                self.results.retries.retry(Batch { is_checked: true, ..batch })
            }
            WriteEnd::Failed { blame, cause } => {
                batch.first_failed_at.get_or_insert(now);
                batch.is_checked = true;
                if blame == Blame::Time && rows > 1 {
                    self.results.size.timed_out(rows);
                }
                match self.results.retries.halve(batch) {
                    Some(alone) if alone.has_failed_alone => {
                        self.refused(alone, cause, blame == Blame::Lock, now)
                    }
                    Some(alone) => {
                        self.results.retries.retry(Batch { has_failed_alone: true, ..alone })
                    }
                    None => {}
                }
            }
        }
        Vec::new()
    }

    fn committed(&mut self, changes: &Changes, now: Instant) {
        let results = &mut self.results;
        for (row, _) in changes {
            results.unwritable.remove(&row.id);
            results.resident.remove(&row.id);
            if let Some(key) = self.entries.get(&row.id).and_then(|entry| entry.key.as_ref()) {
                self.keys.unblock(key, row.id);
            }
        }
        let is_result = |(row, _): &(RowRef, Change)| {
            let stage = self.entries.get(&row.id).map(|entry| &entry.stage);
            matches!(stage, Some(Stage::Settling { was_published: true }))
                && !self.reverts.keeps_coming_back(row)
        };
        if changes.iter().any(is_result) {
            self.results.last_result = Some(now);
        }
        self.written(changes);
        if changes.iter().any(|(row, _)| !self.reverts.keeps_coming_back(row)) {
            self.results.last_commit = Some(now);
            while let Some(id) = self.results.resident.first().copied()
                && self.evict(id)
            {}
        }
    }

    /// The database does not take this batch of one row.
    fn refused(&mut self, mut batch: Batch, cause: String, is_locked: bool, now: Instant) {
        let Some((row, change)) = batch.changes.pop() else { return };
        let Some(entry) = self.entries.get_mut(&row.id) else { return };
        let age = if entry.handling.is_confirmed || change != Change::Delivered {
            entry.handling.age
        } else {
            Duration::ZERO
        };
        let mut followers = VecDeque::new();
        if let Some(key) = &entry.key {
            if std::mem::take(&mut entry.holds_key) {
                followers = self.keys.park(key, row.id);
            }
            // A row that has arrived need hold nothing back.
            if self.keys.is_parking(key, row.id) {
                self.keys.block(key, row.id);
            }
        }
        followers.into_iter().for_each(|id| self.settle(id, Change::Held));

        let results = &mut self.results;
        let fallback = change.fallback(row.id, self.retry.delay_at_age(age), &cause);
        let (change, cause) = match (batch.instead_of.take(), fallback) {
            (Some(original), _) => original,
            (None, Some(fallback)) if !is_locked => {
                let changes = vec![(row, fallback)];
                let instead_of = Some((change, cause));
                results.retries.retry_first(Batch {
                    changes,
                    instead_of,
                    has_failed_alone: true,
                    ..batch
                });
                return;
            }
            (None, _) => (change, cause),
        };
        let tries =
            results.unwritable.get(&row.id).map_or(0, |refused| refused.tries).saturating_add(1);
        results.unwritable.insert(row.id, Refused { row, change, cause, is_locked, tries });
        let pause = if is_locked { MIN_PAUSE } else { self.retry.delay(tries).min(MAX_PAUSE) };
        results.next_tries.insert((now + pause, row.id));
        results.rests_until = Some(now + MIN_PAUSE);
        if tries == 1 {
            results.resident.insert(row.id);
            if results.last_commit >= batch.first_failed_at {
                self.evict(row.id);
            }
        }
    }

    /// Frees an unwritable row's place in the window. Says whether there was room for it outside.
    fn evict(&mut self, id: i64) -> bool {
        if self.results.evicted() >= self.limits.max_unwritable {
            return false;
        }
        self.results.resident.remove(&id);
        if let Some(Stage::Settling { was_published }) =
            self.entries.get_mut(&id).map(|entry| &mut entry.stage)
        {
            self.in_flight -= usize::from(std::mem::take(was_published));
        }
        true
    }

    /// When an answer of the broker was last written for good.
    pub fn last_result(&self) -> Option<Instant> {
        self.results.last_result
    }

    /// The same for any change.
    pub fn last_commit(&self) -> Option<Instant> {
        self.results.last_commit
    }

    /// Unwritable rows that are not worth waiting for, as those behind a lock are.
    pub fn hopeless(&self) -> usize {
        self.results.unwritable.values().filter(|refused| !refused.is_locked).count()
    }

    pub fn unwritable(&self) -> Option<Unwritable> {
        let unwritable = &self.results.unwritable;
        let refused = unwritable
            .values()
            .next()
            .and_then(|first| Unwritable::of(unwritable.keys().copied(), &first.cause));
        refused.into_iter().chain(self.reverts.report()).reduce(Unwritable::and)
    }
}
