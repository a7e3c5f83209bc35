//! Finds the rows that make a batch fail, so that all its other rows go through.
//!
//! Every job that runs one statement for many rows uses this. The job asks for an [`Attempt`], runs
//! it, and reports a [`Fault`] if it fails. The rules, in the order in which they apply:
//!
//! 1. **Probe.** A rejection, by a constraint or a trigger, is taken to be a row's fault. After any other
//!    error the job runs the same statement with no row. If that fails too, the database is at fault,
//!    no row is blamed, and the isolator does not hear of it.
//! 2. **Locks.** After a lock wait, attempts first ask the database which rows are locked, which waits
//!    for nobody. Those rows are suspects, however many there are, and the rest is tried at once.
//! 3. **Halving.** Any other batch that fails is cut in two, until a row fails alone and is a suspect.
//! 4. **Budget.** A rejection comes at once, but a lock wait or a timeout keeps healthy rows waiting.
//!    One search halves at most `MAX_WAITS` such batches. Any further one is suspect as a whole.
//! 5. **Setting aside.** The job decides what becomes of suspects. Those that it sets aside are left
//!    out of its work, reported, and retried with backoff. Their search goes on in those retries.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::retry::RetryPolicy;
use super::walk::Pace;

const MAX_WAITS: u32 = 4;
/// A limit for the jobs to keep: each row that is set aside takes memory, and is named in its job's reads.
pub const MAX_SET_ASIDE: usize = 10_000;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(15);
/// Asking for locks is cheap, and most locks are gone soon.
const LOCK_RETRIES: RetryPolicy = RetryPolicy {
    initial: Duration::from_millis(100),
    max: Duration::from_secs(1),
    max_attempts: 0,
};
/// The rest after a failed retry, so that many rows that are set aside cannot take up the job's time.
const RETRY_PACE: Pace = Pace::one_in(5).at_least(Duration::from_millis(50));
const LOCKED: &str = "database: another transaction holds a lock on the row";
pub const NO_EFFECT: &str =
    "an UPDATE succeeds and changes nothing, as under row security, a trigger or a rule";

/// A row of a batch.
pub trait Identified {
    type Id: Clone + Ord;

    fn id(&self) -> Self::Id;
}

impl Identified for i64 {
    type Id = Self;

    fn id(&self) -> Self {
        *self
    }
}

/// How a statement failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Symptom {
    Locked,
    TimedOut,
    /// The database names a value, a constraint or a trigger.
    Rejected,
    /// Any other error, which may be chance, such as a connection that was cut.
    Unexplained,
}

impl Symptom {
    /// Only a rejection needs a row to happen at all.
    pub fn needs_probe(self) -> bool {
        self != Self::Rejected
    }

    fn is_slow(self) -> bool {
        matches!(self, Self::Locked | Self::TimedOut)
    }

    /// Whether a row that fails alone in this way gets a second try before it is a suspect.
    fn may_be_chance(self) -> bool {
        matches!(self, Self::TimedOut | Self::Unexplained)
    }
}

/// Why an attempt did not go through, where its rows are to blame.
#[derive(Clone, Debug)]
pub enum Fault<Id> {
    /// The check for locks found these, so the statement was not run.
    RowsLocked(BTreeSet<Id>),
    /// The statement worked for all rows but these, on which it had no effect.
    RowsUnchanged(BTreeSet<Id>),
    Failed {
        symptom: Symptom,
        cause: Arc<str>,
    },
}

impl<Id> Fault<Id> {
    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Failed { symptom: Symptom::TimedOut, .. })
    }
}

/// Rows to run the statement for.
#[derive(Debug)]
pub struct Attempt<Row> {
    pub rows: Vec<Row>,
    /// Ask which rows are locked first, and run the statement only if none is.
    pub checks_locks: bool,
    history: History,
}

/// What the rows of an attempt have been through. Halves inherit it.
#[derive(Clone, Copy, Debug, Default)]
struct History {
    first_failed_at: Option<Instant>,
    has_failed_alone: bool,
    times_set_aside: u32,
    retry_began_at: Option<Instant>,
}

/// Rows that the search has ended on.
#[derive(Debug)]
pub struct Suspects<Row> {
    pub rows: Vec<Row>,
    pub reason: Reason,
    /// False if the budget ran out, and healthy rows may be among them.
    pub is_certain: bool,
    history: History,
}

#[derive(Clone, Debug)]
pub struct Reason {
    pub symptom: Symptom,
    pub cause: Arc<str>,
}

/// Which half of a failed batch is tried next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// So that few rows wait for a search whose every try may be slow.
    BreadthFirst,
    /// No row is tried before all earlier ones are through or suspect.
    AsGiven,
}

pub struct Isolator<Row: Identified> {
    order: Order,
    /// The attempts of the current search. The search ends when this is found empty.
    queue: VecDeque<Attempt<Row>>,
    waits_left: u32,
    set_aside: BTreeMap<Row::Id, Reason>,
    /// The rows that are set aside, by when their retry is due, and then in the order of their failures.
    retries: BTreeMap<(Instant, u64), Attempt<Row>>,
    next_sequence: u64,
    rests_until: Option<Instant>,
}

impl<Row> Attempt<Row> {
    pub fn new(rows: Vec<Row>) -> Self {
        Self { rows, checks_locks: false, history: History::default() }
    }

    /// Whether its rows were set aside before.
    pub fn is_retry(&self) -> bool {
        self.history.times_set_aside > 0
    }

    fn split_off(&mut self, at: usize) -> Self {
        Self { rows: self.rows.split_off(at), ..*self }
    }
}

impl<Row> Suspects<Row> {
    pub fn first_failed_at(&self) -> Option<Instant> {
        self.history.first_failed_at
    }

    /// For a job that tries something else with some of them before it sets them aside.
    pub fn second_attempt(&self, rows: Vec<Row>) -> Attempt<Row> {
        Attempt { rows, checks_locks: false, history: self.history }
    }
}

impl<Row: Identified> Isolator<Row> {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            queue: VecDeque::new(),
            waits_left: MAX_WAITS,
            set_aside: BTreeMap::new(),
            retries: BTreeMap::new(),
            next_sequence: 0,
            rests_until: None,
        }
    }

    pub fn push(&mut self, attempt: Attempt<Row>) {
        self.queue.push_back(attempt);
    }

    pub fn push_front(&mut self, attempt: Attempt<Row>) {
        self.queue.push_front(attempt);
    }

    /// The next attempt of the current search, which is never empty.
    pub fn next(&mut self, max_rows: usize) -> Option<Attempt<Row>> {
        while let Some(mut attempt) = self.queue.pop_front() {
            if attempt.rows.len() > max_rows {
                self.queue.push_front(attempt.split_off(max_rows));
            }
            if !attempt.rows.is_empty() {
                attempt.checks_locks |= self.expects_locks();
                return Some(attempt);
            }
        }
        self.waits_left = MAX_WAITS;
        None
    }

    /// The next rows that are set aside and due. Call it when `next` has nothing.
    pub fn next_retry(&mut self, now: Instant) -> Option<Attempt<Row>> {
        if self.next_retry_at()? > now {
            return None;
        }
        let (_, mut attempt) = self.retries.pop_first()?;
        attempt.history.retry_began_at = Some(now);
        Some(attempt)
    }

    pub fn next_retry_at(&self) -> Option<Instant> {
        let ((due_at, _), _) = self.retries.first_key_value()?;
        Some(self.rests_until.map_or(*due_at, |rests_until| rests_until.max(*due_at)))
    }

    /// Where one row is locked, others are likely to be, and each wait would cost a second.
    pub fn expects_locks(&self) -> bool {
        self.set_aside.values().any(|reason| reason.symptom == Symptom::Locked)
    }

    /// These rows have gone through.
    pub fn succeeded(&mut self, rows: &[Row], now: Instant) {
        let before = self.set_aside.len();
        if before > 0 {
            rows.iter().for_each(|row| drop(self.set_aside.remove(&row.id())));
        }
        // Whatever has mended these has likely mended others.
        if self.set_aside.len() < before {
            self.rests_until = None;
            for ((_, number), attempt) in self.retries.split_off(&(now, u64::MAX)) {
                self.retries.insert((now, number), attempt);
            }
        }
    }

    /// Queues what is to be tried next, and gives the rows on which the search has ended, if any.
    pub fn failed(
        &mut self,
        mut attempt: Attempt<Row>,
        fault: Fault<Row::Id>,
        now: Instant,
    ) -> Option<Suspects<Row>> {
        attempt.history.first_failed_at.get_or_insert(now);
        if let Some(began_at) = attempt.history.retry_began_at.take() {
            self.rests_until = Some(now + RETRY_PACE.rest_after(now - began_at));
        }
        let history = attempt.history;
        let suspects = |rows, symptom, cause, is_certain| {
            Some(Suspects { rows, reason: Reason { symptom, cause }, is_certain, history })
        };
        match fault {
            Fault::RowsLocked(ids) => {
                let locked = attempt.rows.extract_if(.., |row| ids.contains(&row.id())).collect();
                self.queue.push_front(attempt);
                suspects(locked, Symptom::Locked, LOCKED.into(), true)
            }
            Fault::RowsUnchanged(ids) => {
                let unchanged =
                    attempt.rows.extract_if(.., |row| ids.contains(&row.id())).collect();
                self.succeeded(&attempt.rows, now);
                suspects(unchanged, Symptom::Rejected, NO_EFFECT.into(), true)
            }
            Fault::Failed { symptom: Symptom::Locked, .. } if !attempt.checks_locks => {
                self.queue.iter_mut().for_each(|later| later.checks_locks = true);
                self.queue.push_front(Attempt { checks_locks: true, ..attempt });
                None
            }
            Fault::Failed { symptom, cause } if attempt.rows.len() == 1 => {
                if symptom.may_be_chance() && !history.has_failed_alone {
                    attempt.history.has_failed_alone = true;
                    self.requeue(attempt);
                    return None;
                }
                suspects(attempt.rows, symptom, cause, true)
            }
            Fault::Failed { symptom, cause } => {
                if symptom.is_slow() {
                    // Rows that were set aside have had their budget.
                    if self.waits_left == 0 || attempt.is_retry() {
                        return suspects(attempt.rows, symptom, cause, false);
                    }
                    self.waits_left -= 1;
                }
                let later_half = attempt.split_off(attempt.rows.len() / 2);
                self.requeue(later_half);
                self.requeue(attempt);
                None
            }
        }
    }

    fn requeue(&mut self, attempt: Attempt<Row>) {
        match self.order {
            Order::BreadthFirst => self.queue.push_back(attempt),
            Order::AsGiven => self.queue.push_front(attempt),
        }
    }

    /// Keeps suspects for later retries. `backoff` applies to those that are not merely locked.
    pub fn set_aside(&mut self, suspects: Suspects<Row>, backoff: RetryPolicy, now: Instant) {
        let Suspects { rows, reason, is_certain, mut history } = suspects;
        self.set_aside.extend(rows.iter().map(|row| (row.id(), reason.clone())));
        history.times_set_aside = history.times_set_aside.saturating_add(1);
        let checks_locks = reason.symptom == Symptom::Locked;
        let backoff = if checks_locks { LOCK_RETRIES } else { backoff };
        let due_at = now + backoff.delay(history.times_set_aside).min(MAX_RETRY_DELAY);
        let mut first = Attempt { rows, checks_locks, history };
        // Uncertain suspects are retried in halves, so that each retry narrows the search.
        let split_at = if is_certain { first.rows.len() } else { first.rows.len() / 2 };
        let second = first.split_off(split_at);
        for attempt in [first, second].into_iter().filter(|it| !it.rows.is_empty()) {
            self.next_sequence += 1;
            self.retries.insert((due_at, self.next_sequence), attempt);
        }
    }

    /// The rows that are set aside, including any whose retry is under way.
    pub fn rows_set_aside(&self) -> &BTreeMap<Row::Id, Reason> {
        &self.set_aside
    }

    /// The rows that the current search has yet to try.
    pub fn queued(&self) -> impl Iterator<Item = &Row> {
        self.queue.iter().flat_map(|attempt| &attempt.rows)
    }

    /// Takes rows out of the current search. Any that were set aside are forgotten.
    pub fn drop_queued(&mut self, mut is_dropped: impl FnMut(&Row) -> bool) {
        for attempt in &mut self.queue {
            for row in attempt.rows.extract_if(.., |row| is_dropped(row)) {
                self.set_aside.remove(&row.id());
            }
        }
    }

    /// These rows are no longer set aside, and are not retried.
    pub fn forget(&mut self, ids: &BTreeSet<Row::Id>) {
        if ids.is_empty() {
            return;
        }
        self.set_aside.retain(|id, _| !ids.contains(id));
        self.retries.retain(|_, attempt| {
            attempt.rows.retain(|row| !ids.contains(&row.id()));
            !attempt.rows.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const BACKOFF: RetryPolicy = RetryPolicy { initial: SECOND, max: SECOND, max_attempts: 0 };

    /// A job over 1,000 rows, of which the bad ones fail every batch that they are in.
    struct Job {
        isolator: Isolator<i64>,
        is_bad: fn(i64) -> bool,
        symptom: Symptom,
        can_name_locks: bool,
        now: Instant,
        passed: Vec<i64>,
        failures: usize,
    }

    impl Job {
        fn new(symptom: Symptom, is_bad: fn(i64) -> bool) -> Self {
            let mut isolator = Isolator::new(Order::AsGiven);
            isolator.push(Attempt::new(Vec::from_iter(0..1000)));
            let now = Instant::now();
            Self {
                isolator,
                is_bad,
                symptom,
                can_name_locks: true,
                now,
                passed: vec![],
                failures: 0,
            }
        }

        fn search(&mut self) {
            while let Some(attempt) = self.isolator.next(256) {
                self.run(attempt);
            }
        }

        fn retry_for(&mut self, seconds: u32) {
            for _ in 0..seconds {
                self.now += SECOND;
                if let Some(attempt) = self.isolator.next_retry(self.now) {
                    self.run(attempt);
                    self.search();
                }
            }
        }

        fn run(&mut self, attempt: Attempt<i64>) {
            let bad =
                BTreeSet::from_iter(attempt.rows.iter().copied().filter(|it| (self.is_bad)(*it)));
            if bad.is_empty() {
                self.isolator.succeeded(&attempt.rows, self.now);
                return self.passed.extend(attempt.rows);
            }
            let fault = if attempt.checks_locks && self.can_name_locks {
                Fault::RowsLocked(bad)
            } else {
                self.failures += 1;
                Fault::Failed { symptom: self.symptom, cause: "no".into() }
            };
            if let Some(suspects) = self.isolator.failed(attempt, fault, self.now) {
                self.isolator.set_aside(suspects, BACKOFF, self.now);
            }
        }

        fn set_aside(&self) -> Vec<i64> {
            self.isolator.rows_set_aside().keys().copied().collect()
        }
    }

    #[test]
    fn rejected_rows_end_up_alone_and_the_rest_go_through_in_order() {
        let mut job = Job::new(Symptom::Rejected, |row| row % 400 == 7);
        job.search();
        assert_eq!(job.set_aside(), [7, 407, 807]);
        assert!(job.passed.len() == 997 && job.passed.is_sorted());
        assert!(job.failures <= 3 * 9, "{}", job.failures);
    }

    #[test]
    fn hundreds_of_locked_rows_cost_one_wait_and_go_once_they_are_free() {
        let mut job = Job::new(Symptom::Locked, |row| row % 3 == 0);
        job.search();
        job.retry_for(60);
        assert_eq!((job.passed.len(), job.set_aside().len(), job.failures), (666, 334, 1));
        job.is_bad = |_| false;
        job.retry_for(10);
        assert_eq!((job.passed.len(), job.set_aside()), (1000, vec![]));
    }

    #[test]
    fn locks_that_the_database_cannot_name_cost_a_few_waits_and_are_found_in_the_retries() {
        let mut job = Job::new(Symptom::Locked, |row| row < 10);
        job.can_name_locks = false;
        job.search();
        assert!(job.failures <= MAX_WAITS as usize + 2 && job.passed.len() >= 984);
        job.retry_for(60);
        assert_eq!(job.set_aside(), Vec::from_iter(0..10));
    }

    #[test]
    fn a_row_is_no_suspect_for_one_unexplained_failure() {
        let mut isolator = Isolator::new(Order::AsGiven);
        isolator.push(Attempt::new(vec![1]));
        for is_suspect in [false, true] {
            let attempt = isolator.next(1).unwrap();
            let fault = Fault::Failed { symptom: Symptom::Unexplained, cause: "cut".into() };
            assert_eq!(isolator.failed(attempt, fault, Instant::now()).is_some(), is_suspect);
        }
    }
}
