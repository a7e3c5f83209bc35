//! The window's side towards the table: which results to write next, and what a failed write means.
//!
//! No result is ever dropped. A batch that the database does not take goes to the isolator. A row that
//! it finds at fault gets a *fallback* in place of its result: it is parked, with a note in `last_error`.
//! If it takes not even that, or is locked, it is *unwritable*: the isolator sets it aside with its result.
//!
//! An unwritable row keeps its place in the window until the table has taken another row's result, and is
//! *evicted* then. So a few bad rows hold up no others, while a table that takes nothing stops the publishing.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Phase, Window};
use crate::domain::batch_size::BatchSize;
use crate::domain::change::Change;
use crate::domain::isolator::{
    Attempt, Fault, Identified, Isolator, Order, Reason, Suspects, Symptom,
};
use crate::domain::message::timing::Deadline;
use crate::domain::row::RowRef;
use crate::domain::trouble::Unwritable;

const FIRST_BATCH: usize = 250;
const MAX_BATCH: usize = 2000;

pub type Changes = Vec<(RowRef, Change)>;

#[derive(Debug)]
pub struct Batch {
    pub attempt: Attempt<(RowRef, Change)>,
    /// Every row is to be read back. Otherwise one confirm stands for all, which costs next to nothing.
    pub reads_all_back: bool,
    /// The ids of its rows that have receivers. A confirm does not delete those, since a repair needs them.
    pub awaited: BTreeSet<i64>,
    /// By id, as they were read.
    pub deadlines: BTreeMap<i64, Deadline>,
}

#[derive(Debug)]
pub enum WriteEnd {
    Committed {
        took: Duration,
    },
    RowsFailed(Fault<i64>),
    /// It takes no write at all.
    DatabaseFailed,
}

pub(super) struct Results {
    fresh: Changes,
    /// Results that the database has refused before. They go alone, and after all others.
    refused_before: VecDeque<(RowRef, Change)>,
    isolator: Isolator<(RowRef, Change)>,
    /// For each row whose fallback is being tried: its real result, and why that was refused.
    replaced: FxHashMap<i64, (Change, Reason)>,
    size: BatchSize,
    /// The unwritable rows that are not evicted.
    resident: BTreeSet<i64>,
    last_commit: Option<Instant>,
}

impl Identified for (RowRef, Change) {
    type Id = i64;

    fn id(&self) -> i64 {
        self.0.id
    }
}

impl Results {
    pub fn new(timeout: Duration) -> Self {
        Self {
            fresh: Vec::new(),
            refused_before: VecDeque::new(),
            isolator: Isolator::new(Order::BreadthFirst),
            replaced: FxHashMap::default(),
            size: BatchSize::new(FIRST_BATCH, MAX_BATCH, timeout),
            resident: BTreeSet::new(),
            last_commit: None,
        }
    }

    pub fn push(&mut self, row: RowRef, change: Change, was_refused: bool) {
        if was_refused {
            self.refused_before.push_back((row, change))
        } else {
            self.fresh.push((row, change))
        }
    }

    fn is_unwritable(&self, id: i64) -> bool {
        self.isolator.rows_set_aside().contains_key(&id)
    }

    pub fn evicted(&self) -> usize {
        self.isolator.rows_set_aside().len() - self.resident.len()
    }

    pub fn is_evicted(&self, id: i64) -> bool {
        self.is_unwritable(id) && !self.resident.contains(&id)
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
        let mut attempt = Attempt::new(changes);
        attempt.checks_locks = results.isolator.expects_locks();
        let has_trouble = self.reverts.are_seen() || !results.isolator.rows_set_aside().is_empty();
        self.batch(attempt, has_trouble)
    }

    fn batch(&self, attempt: Attempt<(RowRef, Change)>, reads_all_back: bool) -> Batch {
        let mut awaited = BTreeSet::new();
        let mut deadlines = BTreeMap::new();
        for entry in attempt.rows.iter().filter_map(|(row, _)| self.entries.get(&row.id)) {
            awaited.extend(entry.expected.as_ref().map(|_| entry.row.id));
            deadlines.extend(entry.deadline.map(|deadline| (entry.row.id, deadline)));
        }
        Batch { attempt, reads_all_back, awaited, deadlines }
    }

    /// The next batch that has failed before, if one is due.
    pub fn take_retry(&mut self, now: Instant) -> Option<Batch> {
        let Results { isolator, refused_before, size, .. } = &mut self.results;
        let attempt = (isolator.next(size.get()))
            .or_else(|| Some(Attempt::new(vec![refused_before.pop_front()?])))
            .or_else(|| isolator.next_retry(now))?;
        Some(self.batch(attempt, true))
    }

    /// Gives the changes that are committed.
    pub fn write_ended(&mut self, batch: Batch, end: WriteEnd, now: Instant) -> Changes {
        let Batch { mut attempt, reads_all_back, .. } = batch;
        let mut committed = Changes::new();
        let mut suspects = None;
        match end {
            WriteEnd::Committed { took } => {
                self.results.size.succeeded(attempt.rows.len(), took);
                committed = attempt.rows;
            }
            WriteEnd::DatabaseFailed => self.results.isolator.push(attempt),
            // The one confirm that was read back says nothing of the others, so all are written again.
            WriteEnd::RowsFailed(Fault::RowsUnchanged(ids)) if !reads_all_back => {
                let is_certain = |(row, change): &mut (RowRef, Change)| {
                    *change != Change::Delivered && !ids.contains(&row.id)
                };
                committed = attempt.rows.extract_if(.., is_certain).collect();
                self.results.isolator.push(attempt);
            }
            WriteEnd::RowsFailed(fault) => {
                if let Fault::RowsUnchanged(ids) = &fault {
                    committed =
                        attempt.rows.extract_if(.., |(row, _)| !ids.contains(&row.id)).collect();
                }
                if fault.is_timeout() && attempt.rows.len() > 1 {
                    self.results.size.timed_out(attempt.rows.len());
                }
                suspects = self.results.isolator.failed(attempt, fault, now);
            }
        }
        self.committed(&committed, now);
        if let Some(suspects) = suspects {
            self.refused(suspects, now);
        }
        committed
    }

    fn committed(&mut self, changes: &Changes, now: Instant) {
        self.results.isolator.succeeded(changes, now);
        for (row, _) in changes {
            self.results.resident.remove(&row.id);
            self.results.replaced.remove(&row.id);
            let Some(entry) = self.entries.get(&row.id) else { continue };
            if let Some(key) = &entry.key {
                self.keys.unblock(key, row.id);
            }
            // A write that is undone every time shows nothing about the table.
            if let Phase::Writing { work, .. } = entry.phase
                && !self.reverts.keeps_coming_back(row)
            {
                self.write_activity.finished(work, now);
                self.results.last_commit = Some(now);
            }
        }
        self.written(changes, now);
        if self.results.last_commit == Some(now) {
            while let Some(id) = self.results.resident.first().copied()
                && self.evict(id)
            {}
        }
    }

    /// The database does not take the changes of these rows.
    fn refused(&mut self, mut suspects: Suspects<(RowRef, Change)>, now: Instant) {
        suspects.rows.iter().for_each(|(row, _)| self.hold_key_of(row.id));
        let may_fall_back = suspects.is_certain && suspects.reason.symptom != Symptom::Locked;
        let mut fallbacks = Changes::new();
        let mut original_reason = None;
        suspects.rows.retain_mut(|(row, change)| {
            if let Some((result, reason)) = self.results.replaced.remove(&row.id) {
                *change = result;
                original_reason = Some(reason);
                return true;
            }
            let fallback = may_fall_back.then(|| self.fallback(row.id, change, &suspects.reason));
            let Some(fallback) = fallback.flatten() else { return true };
            self.results.replaced.insert(row.id, (change.clone(), suspects.reason.clone()));
            fallbacks.push((*row, fallback));
            false
        });
        self.results.isolator.push_front(suspects.second_attempt(fallbacks));
        suspects.reason = original_reason.unwrap_or(suspects.reason);

        let ids = suspects.rows.iter().map(|(row, _)| row.id);
        let new_ids = Vec::from_iter(ids.filter(|id| !self.results.is_unwritable(*id)));
        let has_table_worked_since = self.results.last_commit >= suspects.first_failed_at();
        self.results.isolator.set_aside(suspects, self.retry, now);
        self.results.resident.extend(&new_ids);
        for id in new_ids.into_iter().filter(|_| has_table_worked_since) {
            self.evict(id);
        }
    }

    fn fallback(&self, id: i64, change: &Change, reason: &Reason) -> Option<Change> {
        let handling = self.entries.get(&id)?.handling;
        // A row that was delivered just now starts its backoff afresh, however long it had waited.
        let is_new_confirm = *change == Change::Delivered && !handling.is_confirmed;
        let age = if is_new_confirm { Duration::ZERO } else { handling.age };
        change.fallback(id, self.retry.delay_at_age(age), &reason.cause)
    }

    /// The table does not show that this row holds back its key, so the window must.
    fn hold_key_of(&mut self, id: i64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Some(key) = &entry.key else { return };
        let was_holding = std::mem::take(&mut entry.holds_key);
        let followers = if was_holding { self.keys.park(key, id) } else { VecDeque::new() };
        // A row that has arrived need hold nothing back.
        if self.keys.is_parking(key, id) {
            self.keys.block(key, id);
        }
        followers.into_iter().for_each(|follower| self.settle(follower, Change::Held));
    }

    /// Frees an unwritable row's place in the window. Says whether there was room for it outside.
    fn evict(&mut self, id: i64) -> bool {
        if self.results.evicted() >= self.limits.max_unwritable {
            return false;
        }
        self.results.resident.remove(&id);
        if let Some(Phase::Writing { is_in_flight, .. }) =
            self.entries.get_mut(&id).map(|entry| &mut entry.phase)
        {
            self.in_flight -= usize::from(std::mem::take(is_in_flight));
        }
        true
    }

    /// Unwritable rows that are not worth waiting for at a shutdown, as those behind a lock are.
    pub fn rejected_rows(&self) -> usize {
        let reasons = self.results.isolator.rows_set_aside().values();
        reasons.filter(|reason| reason.symptom != Symptom::Locked).count()
    }

    pub fn unwritable(&self) -> Option<Unwritable> {
        let set_aside = Unwritable::of_set_aside(self.results.isolator.rows_set_aside());
        set_aside.into_iter().chain(self.reverts.report()).reduce(Unwritable::and)
    }
}
