//! The rows that the relay is working on, from their fetch until their result is written.
//!
//! Invariants:
//! - At most `max_in_flight` rows are published and not yet written, which bounds the repeats of
//!   any crash. Rows whose results the database refuses, while it takes others, are counted apart.
//! - A keyed row is published only when every earlier row of its key in the same list was
//!   confirmed, and neither that list nor the window knows of an earlier parked one.
//! - A written row is remembered until the next list begins, since the current one predates it.
//! - A row that leaves unwritten is still ready in the database. All unpublished rows leave with
//!   it, and the current list is void, so that none of them can pass it.

mod breaker;
mod dispatch;
mod look_ahead;
mod ordering;
mod pacing;
mod results;
mod reverts;
mod trials;
mod waking;
mod workload;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

pub use dispatch::Publish;
pub use pacing::{Pacer, Read, ReadEnd, ReadLimits};
pub use results::{Batch, Changes, WriteEnd};
pub use trials::Isolation;
pub use waking::{ParkedRow, ROWS_PER_UPDATE, WakeEnd, WakeJob, WakeRequest, Wakeable, Waker};
pub use workload::{Activity, Work, Workload};

use self::breaker::{Breakers, Ticket};
use self::dispatch::Queues;
use self::ordering::{Admission, KeyOrder};
use self::results::Results;
use self::reverts::Reverts;
use self::trials::Trials;
use super::change::{Change, Until};
use super::isolator::MAX_SET_ASIDE;
use super::message::builder::{Candidate, Handling, Plan};
use super::message::timing::Deadline;
use super::message::trace::TracedRow;
use super::message::{Destination, Message};
use super::receipts::chain::{Chains, Expected, NewEntry};
use super::retry::RetryPolicy;
use super::row::{Key, Listed, Micros, RowRef};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_in_flight: usize,
    /// Rows fetched and waiting to be published or parked.
    pub max_waiting: usize,
    pub max_per_key: usize,
    /// Applies to waiting and to unconfirmed messages, each. One message always fits.
    pub max_bytes: usize,
    /// Rows with a refused result that take up no room in the window.
    pub max_unwritable: usize,
    /// For one statement.
    pub write_timeout: Duration,
}

impl Limits {
    pub fn new(max_in_flight: usize, write_timeout: Duration) -> Self {
        Self {
            max_in_flight,
            max_waiting: max_in_flight.max(2000) * 2,
            max_per_key: 128,
            max_bytes: 16 << 20,
            max_unwritable: MAX_SET_ASIDE,
            write_timeout,
        }
    }
}

pub struct Window {
    limits: Limits,
    retry: RetryPolicy,
    entries: FxHashMap<i64, Entry>,
    queues: Queues,
    results: Results,
    reverts: Reverts,
    /// Apart from the entries, which are far larger and fewer.
    written: FxHashMap<i64, Written>,
    /// Rows that hold their key until their id's former owner has left, as after `TRUNCATE` or a redirect.
    reissued: FxHashMap<RowRef, Option<Key>>,
    keys: KeyOrder,
    chains: Chains,
    breakers: Breakers,
    trials: Trials,
    in_flight: usize,
    waiting_bytes: usize,
    unconfirmed_bytes: usize,
    overdue_bytes: usize,
    rewinds: u64,
    /// What was last answered, written, and admitted or let go. Only `workload` fills in their work.
    broker_activity: Activity,
    write_activity: Activity,
    turnover: Activity,
    /// Rows whose publish ended without an answer, and which are to be read again.
    cut_off: FxHashMap<i64, Work>,
    ended_traces: Vec<(Box<TracedRow>, Change)>,
}

struct Entry {
    row: RowRef,
    key: Option<Key>,
    is_retry: bool,
    handling: Handling,
    admitted: Instant,
    /// These two are the start of its read, on this process's clock and on the database's.
    read_began: Instant,
    read_at: Micros,
    deadline: Option<Deadline>,
    phase: Phase,
    /// Its key goes on only once its change is written.
    holds_key: bool,
    traced: Option<Box<TracedRow>>,
    expected: Option<Box<Expected>>,
}

struct Written {
    row: RowRef,
    key: Option<Key>,
    is_delivered: bool,
}

enum Phase {
    Waiting(Box<Message>),
    Published {
        destination: Arc<Destination>,
        size: usize,
        body_bytes: usize,
        ticket: Ticket,
    },
    /// Its change is queued for writing. `work` says what the write is progress for.
    Writing {
        is_in_flight: bool,
        work: Work,
    },
}

impl Window {
    pub fn new(limits: Limits, retry: RetryPolicy) -> Self {
        Self {
            limits,
            retry,
            entries: FxHashMap::default(),
            queues: Queues::default(),
            results: Results::new(limits.write_timeout),
            reverts: Reverts::default(),
            written: FxHashMap::default(),
            reissued: FxHashMap::default(),
            keys: KeyOrder::new(limits.max_per_key),
            chains: Chains::default(),
            breakers: Breakers::new(retry),
            trials: Trials::default(),
            in_flight: 0,
            waiting_bytes: 0,
            unconfirmed_bytes: 0,
            overdue_bytes: 0,
            rewinds: 0,
            broker_activity: Activity::default(),
            write_activity: Activity::default(),
            turnover: Activity::default(),
            cut_off: FxHashMap::default(),
            ended_traces: Vec::new(),
        }
    }

    /// Rows whose result is not written yet.
    pub fn unsettled(&self) -> usize {
        self.entries.len()
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn unconfirmed(&self) -> usize {
        self.entries.values().filter(|entry| matches!(entry.phase, Phase::Published { .. })).count()
    }

    /// Keyed rows that are being parked without having been published.
    pub fn parking(&self) -> usize {
        let is_parking = |(id, entry): &(&i64, &Entry)| {
            matches!(entry.phase, Phase::Writing { is_in_flight: false, .. })
                && entry.key.is_some()
                && !self.results.is_evicted(**id)
        };
        self.entries.iter().filter(is_parking).count()
    }

    /// How many more rows may be fetched now.
    pub fn room(&self) -> usize {
        if self.waiting_bytes >= self.limits.max_bytes {
            return 0;
        }
        self.limits
            .max_waiting
            .saturating_sub(self.unsettled() - self.in_flight - self.results.evicted())
    }

    /// A read is void if this changed since its list began.
    pub fn rewinds(&self) -> u64 {
        self.rewinds
    }

    /// Call before each list, with no other read under way.
    pub fn begin_list(&mut self) {
        self.chains
            .forget(|row, key| self.entries.contains_key(&row.id) || self.keys.has_rows(key));
        for (id, written) in self.written.drain() {
            if written.is_delivered {
                self.reverts.watch(written.row);
            }
            if let Some(key) = written.key {
                self.keys.forget_park(&key, id);
            }
        }
        for (RowRef { id, .. }, key) in
            self.reissued.extract_if(|row, _| !self.entries.contains_key(&row.id))
        {
            if let Some(key) = key {
                self.keys.unblock(&key, id);
                self.keys.forget_park(&key, id);
            }
        }
    }

    /// The listed rows that are worth fetching. `is_full` says that further rows may be ready.
    pub fn unseen(
        &mut self,
        mut list: Vec<Listed>,
        is_full: bool,
        now: Instant,
    ) -> VecDeque<Listed> {
        if !is_full {
            self.cut_off.retain(|id, _| list.binary_search_by_key(id, |it| it.row.id).is_ok());
        }
        let is_in_hand = |id| self.entries.contains_key(&id) || self.written.contains_key(&id);
        self.reverts.filter(&mut list, is_full, is_in_hand, now);
        list.retain(|listed| self.is_new(listed.row));
        list.into()
    }

    /// The same for a row that no list gave.
    pub fn is_unseen(&self, row: RowRef) -> bool {
        self.is_new(row) && !self.reverts.knows(&row)
    }

    fn is_new(&self, row: RowRef) -> bool {
        let owner = match self.entries.get(&row.id) {
            Some(entry) => Some(entry.row),
            None => self.written.get(&row.id).map(|written| written.row),
        };
        owner != Some(row) && !self.reissued.contains_key(&row)
    }

    /// Takes in a fetched row. Rows must come in the order of their list.
    pub fn admit(&mut self, candidate: Candidate, read_began: Instant, now: Instant) {
        let Candidate { listed, key, is_retry, plan, deadline, read_at, traced, expected } =
            candidate;
        let id = listed.row.id;
        if self.entries.contains_key(&id) || self.written.contains_key(&id) {
            key.iter().for_each(|key| self.keys.block(key, id));
            self.reissued.insert(listed.row, key);
            return;
        }
        let mut parking = None;
        let (phase, handling) = match plan {
            Plan::Park(change) => {
                parking = Some(change);
                (Phase::Writing { is_in_flight: false, work: Work::Retries }, Handling::default())
            }
            Plan::Send(message, handling) => {
                match key.as_ref().map_or(Admission::Ready, |key| self.keys.admit(key, listed)) {
                    Admission::Ready => self.queues.push(id, is_retry),
                    Admission::Queued => {}
                    Admission::Held => parking = Some(Change::Held),
                }
                self.waiting_bytes += message.size();
                (Phase::Waiting(message), handling)
            }
        };
        let row = listed.row;
        let entry = Entry {
            row,
            key,
            is_retry,
            handling,
            admitted: now,
            read_began,
            read_at,
            deadline,
            phase,
            holds_key: false,
            traced,
            expected,
        };
        self.turnover.finished(entry.kind(), now);
        self.entries.insert(id, entry);
        if let Some(change) = parking {
            self.settle(id, change);
        }
    }

    /// Lets go of every unpublished row, and voids the current list.
    pub fn rewind(&mut self) {
        self.entries.retain(|_, entry| !matches!(entry.phase, Phase::Waiting(_)));
        self.keys.retain(|id| self.entries.contains_key(&id));
        self.queues = Queues::default();
        self.waiting_bytes = 0;
        self.rewinds += 1;
    }

    /// Queues a row's change for writing, and lets its key go on or stop.
    fn settle(&mut self, id: i64, change: Change) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let is_in_flight = matches!(entry.phase, Phase::Published { .. });
        let work = match (is_in_flight, &change) {
            (true, Change::Delivered) => Work::FirstTries,
            (true, _) => entry.kind(),
            (false, _) => Work::Retries,
        };
        let writing = Phase::Writing { is_in_flight, work };
        if let Phase::Waiting(message) = std::mem::replace(&mut entry.phase, writing) {
            self.waiting_bytes -= message.size();
        }
        // Until a discard is written, a crash could still send the row. And a confirm that the database
        // has refused before is likely to be refused again. Either way the key must wait for the write.
        let was_refused = entry.handling.is_confirmed && change == Change::Delivered;
        entry.holds_key = change.discards() || was_refused;
        let mut next_of_key = None;
        let mut followers = VecDeque::new();
        match entry.key.as_ref().filter(|_| !entry.holds_key) {
            Some(key) if change == Change::Delivered => next_of_key = self.keys.advance(key),
            Some(key) => followers = self.keys.park(key, id),
            None => {}
        }
        if let Some(traced) = entry.traced.take_if(|_| change.is_final()) {
            self.ended_traces.push((traced, change.clone()));
        }
        if let Some(expected) = entry.expected.as_ref().filter(|_| change == Change::Delivered) {
            self.chains.confirmed(entry.row, entry.key.as_ref(), expected);
        }
        self.results.push(entry.row, change, was_refused);
        self.enqueue(next_of_key);
        for follower in followers {
            self.settle(follower, Change::Held);
        }
    }

    /// This row's turn within its key has come.
    fn enqueue(&mut self, id: Option<i64>) {
        if let Some(entry) = id.and_then(|id| self.entries.get(&id)) {
            self.queues.push(entry.row.id, entry.is_retry);
        }
    }

    /// These changes are committed.
    fn written(&mut self, changes: &[(RowRef, Change)], now: Instant) {
        let mut last_parked = None;
        for (row, change) in changes {
            let Some(entry) = self.entries.remove(&row.id) else { continue };
            self.turnover.finished(entry.kind(), now);
            if matches!(entry.phase, Phase::Writing { is_in_flight: true, .. }) {
                self.in_flight -= 1;
            }
            match (&entry.key, change) {
                (Some(key), Change::Held) => self.keys.held(key, row.id),
                (Some(key), Change::Expired) => self.keys.wake(key),
                (Some(key), _) if entry.holds_key => {
                    let next_of_key = self.keys.advance(key);
                    self.enqueue(next_of_key);
                }
                (_, Change::Waiting { until: Until::Woken(destination), .. })
                    if last_parked.replace(*destination) != Some(*destination) =>
                {
                    self.breakers.note_parked_rows(*destination);
                }
                _ => {}
            }
            let is_delivered = *change == Change::Delivered;
            self.written.insert(row.id, Written { row: entry.row, key: entry.key, is_delivered });
        }
    }

    /// Whether nothing is left but rows that wait for a time or an operator, or that reject their result.
    /// `since` is when rows may last have become ready.
    pub fn is_drained(&self, pacer: &Pacer, waker: &Waker, since: Instant) -> bool {
        let expects_wakes =
            self.keys.has_wakes() || !self.reissued.is_empty() || self.breakers.is_recovering();
        self.unsettled() <= self.rejected_rows()
            && !expects_wakes
            && pacer.found_nothing_since(since)
            && waker.found_nothing_since(since)
    }

    /// The traced rows that have come to their end since the last call.
    pub fn take_ended_traces(&mut self) -> Vec<(Box<TracedRow>, Change)> {
        std::mem::take(&mut self.ended_traces)
    }

    /// The entries of the rows with receivers that were confirmed since the last call. Every batch that is
    /// taken from the window must wait until all entries up to then are committed.
    pub fn take_entries(&mut self) -> Vec<NewEntry> {
        self.chains.take_entries()
    }

    pub fn breakers(&mut self) -> &mut Breakers {
        &mut self.breakers
    }

    /// Whether the row is being published or written, so that a discard cannot stop it.
    #[cfg(test)]
    pub fn has_dispatched(&self, id: i64) -> bool {
        self.entries.get(&id).is_some_and(|entry| !matches!(entry.phase, Phase::Waiting(_)))
    }

    /// What `in_flight` must be.
    #[cfg(test)]
    pub fn count_in_flight(&self) -> usize {
        let is_in_flight = |entry: &&Entry| {
            matches!(
                entry.phase,
                Phase::Published { .. } | Phase::Writing { is_in_flight: true, .. }
            )
        };
        self.entries.values().filter(is_in_flight).count()
    }
}
