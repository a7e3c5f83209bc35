//! Decides which parked rows to make ready again, and when.
//!
//! Lists go by id, and rows that have failed are older than those behind them. If every retry were woken
//! when it is due, a large enough number would fill every list, and no new row would ever be read.
//! So retries stay parked until there is room for them: each list is followed by at most one wake of
//! retries, which tops up those in the window to the pacer's quota. Scheduled rows and rows that are
//! held behind their key have not failed, and are woken as soon as they may go.
//!
//! A wake first finds rows and then updates them. A needless one is harmless: the row is read and parked anew.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Pacer, Window};
use crate::domain::change::DestinationMark;
use crate::domain::isolator::{Attempt, Fault, Identified, Isolator, MAX_SET_ASIDE, Order};
use crate::domain::partition_hint::Hour;
use crate::domain::row::Key;
use crate::domain::trouble::Unwritable;
use crate::domain::walk::Pace;

/// Looks at timers that find none. They are slow only where they visit many partitions.
const IDLE_TIMER_CHECKS: Pace =
    Pace::one_in(20).at_least(Duration::from_millis(200)).at_most(Duration::from_secs(2));
const SCHEDULED_PER_WAKE: usize = 2000;
/// Each adds a branch to the statement.
const KEYS_PER_WAKE: usize = 100;
/// Keeps each update short, and its id list within what MySQL plans as lookups.
pub const ROWS_PER_UPDATE: usize = 2000;

/// Which parked rows to find.
#[derive(Clone, Debug, Default)]
pub struct WakeRequest {
    /// The first held rows of each of these.
    pub keys: Vec<Key>,
    pub rows_per_key: usize,
    /// So many rows under each of these marks.
    pub destinations: Vec<(DestinationMark, usize)>,
    /// So many rows whose `deliver_at` has come, and so many whose retry is due.
    pub scheduled: usize,
    pub retries: usize,
    /// Rows whose wake has failed. They would be found first every time.
    pub leave_out: BTreeSet<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ParkedRow {
    pub id: i64,
    pub hour: Hour,
    /// It was scheduled, and its wake fires its timer, which saves a write of its own.
    pub is_timer: bool,
}

/// What a request has found.
#[derive(Debug, Default)]
pub struct Wakeable {
    pub held: Vec<ParkedRow>,
    /// In the order of the request's destinations.
    pub waiting: Vec<Vec<ParkedRow>>,
    pub scheduled: Vec<ParkedRow>,
    pub retries: Vec<ParkedRow>,
}

#[derive(Debug)]
pub enum WakeJob {
    Find { started: Instant, request: WakeRequest },
    Update(Attempt<ParkedRow>),
}

impl WakeJob {
    /// How many it is to make ready.
    pub fn rows(&self) -> usize {
        match self {
            Self::Find { .. } => 0,
            Self::Update(attempt) => attempt.rows.len(),
        }
    }
}

pub enum WakeEnd {
    Found(Wakeable),
    Updated,
    RowsFailed(Fault<i64>),
    DatabaseFailed,
}

/// Two jobs can be under way: one from `next_job`, and one from `next_retry`. So the search for a row
/// that cannot be woken holds up no other.
pub struct Waker {
    /// What `next_job` gives before anything new.
    unfinished: Option<WakeJob>,
    isolator: Isolator<ParkedRow>,
    /// The rows that are with the isolator.
    failed: BTreeSet<i64>,
    /// A list has begun since retries were last woken, so those are being read.
    has_listed: bool,
    next_timer_check: Instant,
    /// The last check left due retries parked.
    has_more_retries: bool,
    /// When the last check of all timers began, if it found none due.
    no_timers_at: Option<Instant>,
}

impl Identified for ParkedRow {
    type Id = i64;

    fn id(&self) -> i64 {
        self.id
    }
}

impl Waker {
    pub fn new(now: Instant) -> Self {
        Self {
            unfinished: None,
            isolator: Isolator::new(Order::BreadthFirst),
            failed: BTreeSet::new(),
            has_listed: true,
            next_timer_check: now,
            has_more_retries: false,
            no_timers_at: None,
        }
    }

    pub fn list_began(&mut self) {
        self.has_listed = true;
    }

    pub fn next_job(
        &mut self,
        window: &mut Window,
        pacer: &Pacer,
        now: Instant,
    ) -> Option<WakeJob> {
        if let Some(job) = self.unfinished.take() {
            return Some(job);
        }
        let checks_timers = now >= self.next_timer_check && self.failed.len() < MAX_SET_ASIDE;
        let wants_retries = checks_timers || self.has_more_retries;
        let mut request = WakeRequest {
            keys: window.keys.take_wakes(KEYS_PER_WAKE),
            rows_per_key: window.keys.wake_size(),
            scheduled: if checks_timers { SCHEDULED_PER_WAKE } else { 0 },
            ..WakeRequest::default()
        };
        if self.has_listed && (wants_retries || window.breakers.has_wakes(now)) {
            let room = pacer.retry_quota().saturating_sub(window.active_retries());
            // Breakers and timers share the room while both have rows for it.
            let for_breakers = if self.has_more_retries { room.div_ceil(2) } else { room };
            request.destinations = window.breakers.take_wakes(for_breakers, now);
            let taken: usize = request.destinations.iter().map(|(_, rows)| rows).sum();
            if wants_retries && room > 0 {
                request.retries = room.saturating_sub(taken).max(1);
            }
            self.has_listed = request.retries + taken > 0;
        }
        let is_empty = request.keys.is_empty()
            && request.destinations.is_empty()
            && request.scheduled + request.retries == 0;
        request.leave_out = if is_empty { return None } else { self.failed.clone() };
        Some(WakeJob::Find { started: now, request })
    }

    pub fn next_retry(&mut self, now: Instant) -> Option<WakeJob> {
        let attempt = self.isolator.next(ROWS_PER_UPDATE).or_else(|| self.isolator.next_retry(now));
        attempt.map(WakeJob::Update)
    }

    /// Says whether rows have become ready.
    pub fn job_ended(
        &mut self,
        job: WakeJob,
        end: WakeEnd,
        window: &mut Window,
        now: Instant,
    ) -> bool {
        match (job, end) {
            (WakeJob::Find { started, request }, WakeEnd::Found(found)) => {
                self.found(&request, found, started, window, now);
                false
            }
            (job @ WakeJob::Find { .. }, _) => {
                self.no_timers_at = None;
                self.unfinished = Some(job);
                false
            }
            (WakeJob::Update(attempt), WakeEnd::RowsFailed(fault)) => {
                // A row that keeps failing must not look like new work for ever.
                let has_woken_others =
                    matches!(&fault, Fault::RowsUnchanged(ids) if ids.len() < attempt.rows.len());
                self.update_failed(attempt, fault, window, now);
                has_woken_others
            }
            (WakeJob::Update(attempt), WakeEnd::DatabaseFailed) => {
                self.failed.extend(attempt.rows.iter().map(|row| row.id));
                self.isolator.push(attempt);
                false
            }
            (WakeJob::Update(attempt), _) => {
                self.isolator.succeeded(&attempt.rows, now);
                if !self.failed.is_empty() {
                    attempt.rows.iter().for_each(|row| _ = self.failed.remove(&row.id));
                }
                true
            }
        }
    }

    fn found(
        &mut self,
        request: &WakeRequest,
        found: Wakeable,
        started: Instant,
        window: &mut Window,
        now: Instant,
    ) {
        for ((mark, asked), rows) in request.destinations.iter().zip(&found.waiting) {
            if rows.len() >= *asked {
                window.breakers.note_parked_rows(*mark);
            }
        }
        let retries = found.retries.len() + found.waiting.iter().map(Vec::len).sum::<usize>();
        self.has_listed &= retries == 0;
        if request.retries > 0 {
            self.has_more_retries = found.retries.len() >= request.retries;
        }
        if request.scheduled > 0 {
            let has_more = found.scheduled.len() >= request.scheduled;
            let rest =
                if has_more { Duration::ZERO } else { IDLE_TIMER_CHECKS.rest_after(now - started) };
            self.next_timer_check = now + rest;
            // The retries that this check had no room for must not wait for the next.
            self.has_more_retries |= request.retries == 0;
            let found_none =
                request.retries > 0 && found.scheduled.len() + found.retries.len() == 0;
            self.no_timers_at = found_none.then_some(started);
        }
        let Wakeable { held, waiting, scheduled, retries } = found;
        let mut rows = [held, waiting.concat(), scheduled, retries].concat();
        rows.retain(|row| !self.failed.contains(&row.id));
        rows.sort_unstable();
        if !rows.is_empty() {
            // A wait for one locked row would make every other row of the batch late.
            let mut attempt = Attempt::new(rows);
            attempt.checks_locks = true;
            self.unfinished = Some(WakeJob::Update(attempt));
        }
    }

    fn update_failed(
        &mut self,
        attempt: Attempt<ParkedRow>,
        fault: Fault<i64>,
        window: &Window,
        now: Instant,
    ) {
        for row in &attempt.rows {
            match &fault {
                Fault::RowsUnchanged(ids) if !ids.contains(&row.id) => self.failed.remove(&row.id),
                _ => self.failed.insert(row.id),
            };
        }
        if let Some(suspects) = self.isolator.failed(attempt, fault, now) {
            self.isolator.set_aside(suspects, window.retry, now);
        }
    }

    /// Whether nothing was left to wake at some time after `instant`, but rows that cannot be.
    pub fn found_nothing_since(&self, instant: Instant) -> bool {
        self.unfinished.is_none()
            && self.failed.len() == self.isolator.rows_set_aside().len()
            && self.no_timers_at >= Some(instant)
    }

    /// Rows that should have been woken, and stay parked.
    pub fn unwritable(&self) -> Option<Unwritable> {
        Unwritable::of_set_aside(self.isolator.rows_set_aside())
    }
}
