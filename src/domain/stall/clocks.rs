//! The clock of each stage of an outbox: what is work for it, and what is progress.
//!
//! | Stage | Has work while | Its clock starts again when |
//! |---|---|---|
//! | Lease | The lease has run out | It is renewed |
//! | Write | A result is not written | A result is written |
//! | Confirm, or Publish if nothing is unconfirmed | A message is unpublished or unconfirmed; or rows are due, and there is no broker | The broker answers, or bytes move to it |
//! | Read | The window has room | A read gives a row, or finds that there is none |
//! | Read, or Wake if waking fails | The backlog count shows due rows that no read has given | A first try enters or leaves the window |
//! | Write or Wake, for a single job | Its statements fail or hang, though others may work | One of them ends well |
//! | Source | Always | It moves a row, or finds that it has none |
//!
//! A retry that fails again is no progress for rows on their first try: see [`Activity::progressed_at`].
//! A paused outbox has no work.

use std::time::{Duration, Instant};

use super::judge::Evidence;
use super::{Stage, TimedError, Wait};
use crate::domain::source::SourceState;
use crate::domain::trouble::Unwritable;
use crate::domain::window::{Activity, Pacer, Waker, Window, Work, Workload};

/// A read that takes longer than this is named as hanging.
const SLOW_READ: Duration = Duration::from_secs(1);

/// All that the clocks go by.
pub struct Facts<'a> {
    pub window: &'a Window,
    pub pacer: &'a Pacer,
    pub waker: &'a Waker,
    pub sources: &'a [SourceState],
    pub lease: LeaseFacts,
    pub broker: BrokerFacts,
    pub reading: JobFacts,
    pub writing: JobFacts,
    pub waking: JobFacts,
    /// `None` until the first count has ended.
    pub count: Option<CountFacts>,
    /// A stall stands, which a new leader believes until it has counted.
    pub is_stalled: bool,
}

pub enum LeaseFacts {
    Held,
    Paused,
    RunOut { renewed_at: Instant, error: Option<TimedError> },
}

pub struct BrokerFacts {
    /// `None` without a connection that takes messages.
    pub bytes_moved_at: Option<Instant>,
    pub is_blocked: bool,
    pub error: Option<TimedError>,
}

impl BrokerFacts {
    fn is_up(&self) -> bool {
        self.bytes_moved_at.is_some()
    }
}

/// Of the statements of one job.
#[derive(Default)]
pub struct JobFacts {
    /// When the first statement since its last success began.
    pub trying_since: Option<Instant>,
    /// Its last statement failed, other than by a lock, and no row was to blame.
    pub is_failing: bool,
    pub error: Option<TimedError>,
}

/// The backlog count reads the rows' public columns, and so finds due rows that the reader misses.
#[derive(Clone)]
pub enum CountFacts {
    Counted {
        began_at: Instant,
        due: usize,
        /// Those of `due` that have never failed.
        due_first_tries: usize,
    },
    Failed {
        cause: String,
        /// The table is hidden or forbidden, as opposed to unreachable or too large to count.
        is_refused: bool,
    },
}

/// Since when a stage has had work and finished none.
#[derive(Default)]
struct Clock(Option<Instant>);

impl Clock {
    fn update(
        &mut self,
        has_work: bool,
        progressed_at: Option<Instant>,
        now: Instant,
    ) -> Option<Instant> {
        self.0 = if has_work { self.0.or(Some(now)).max(progressed_at) } else { None };
        self.0
    }
}

pub struct StageClocks {
    /// The stall timeout plus the poll interval, for which an idle stage may not even look for work.
    timeout: Duration,
    write: Clock,
    write_job: Clock,
    broker: Clock,
    read: Clock,
    wake_job: Clock,
    missed_rows: Clock,
    well_at: Option<Instant>,
}

impl StageClocks {
    pub fn new(stall_timeout: Duration, poll_interval: Duration) -> Self {
        Self {
            timeout: stall_timeout + poll_interval,
            write: Clock::default(),
            write_job: Clock::default(),
            broker: Clock::default(),
            read: Clock::default(),
            wake_job: Clock::default(),
            missed_rows: Clock::default(),
            well_at: None,
        }
    }

    pub fn update(&mut self, facts: &Facts, now: Instant) -> Evidence {
        if matches!(facts.lease, LeaseFacts::Paused) {
            *self = Self::new(self.timeout, Duration::ZERO);
            return Evidence { waits: Vec::new(), well_at: Some(now), is_outage: false };
        }
        let workload = facts.window.workload();
        let can_publish = facts.can_publish();
        let has_missed_rows = facts.has_missed_rows(&workload);
        let waits = [
            self.lease_wait(facts),
            self.write_wait(facts, workload.write, now),
            self.write_job_wait(facts, now),
            self.broker_wait(facts, &workload, has_missed_rows, now),
            self.read_wait(facts, now),
            self.wake_job_wait(facts, now),
            self.missed_rows_wait(facts, has_missed_rows, now),
        ];
        let source_waits = facts
            .sources
            .iter()
            .map(|source| self.wait(Stage::Source, source.well_at, source.cause.clone()));
        let waits = waits.into_iter().flatten().chain(source_waits).collect();

        let has_first_try_work = [workload.write.work, workload.broker.work, workload.cut_off]
            .contains(&Work::FirstTries)
            || has_missed_rows
            || !matches!(facts.lease, LeaseFacts::Held);
        let without_work_at = match (has_first_try_work, can_publish) {
            (true, _) => None,
            (false, true) => facts.pacer.progressed_at(),
            (false, false) => Some(now),
        };
        self.well_at = self.well_at.max(workload.write.moved_at).max(without_work_at);
        Evidence { waits, well_at: self.well_at, is_outage: !can_publish }
    }

    fn wait(&self, stage: Stage, since: Instant, cause: String) -> Wait {
        Wait { stage, since, timeout: self.timeout, cause }
    }

    fn lease_wait(&self, facts: &Facts) -> Option<Wait> {
        let LeaseFacts::RunOut { renewed_at, error } = &facts.lease else { return None };
        let cause = error_since(error, *renewed_at);
        let cause = cause.unwrap_or_else(|| "the lease is not renewed in time".into());
        Some(self.wait(Stage::Lease, *renewed_at, cause))
    }

    fn write_wait(&mut self, facts: &Facts, write: Activity, now: Instant) -> Option<Wait> {
        let since = self.write.update(write.work != Work::None, write.progressed_at(), now)?;
        Some(self.wait(Stage::Write, since, facts.write_cause(since)))
    }

    fn write_job_wait(&mut self, facts: &Facts, now: Instant) -> Option<Wait> {
        let trying_since = facts.writing.trying_since.filter(|_| facts.can_publish());
        let since = self.write_job.update(trying_since.is_some(), trying_since, now)?;
        Some(self.wait(Stage::Write, since, facts.write_cause(since)))
    }

    fn broker_wait(
        &mut self,
        facts: &Facts,
        workload: &Workload,
        has_missed_rows: bool,
        now: Instant,
    ) -> Option<Wait> {
        let BrokerFacts { bytes_moved_at, is_blocked, error } = &facts.broker;
        // A message that was cut off leaves the window and is read again. It still waits for the broker
        // meanwhile, and sending its bytes once more is no progress.
        let cut_off = if facts.reading.is_failing { Work::None } else { workload.cut_off };
        let is_cut_off = cut_off != Work::None;
        let broker = Activity { work: workload.broker.work.max(cut_off), ..workload.broker };
        let has_work = broker.work != Work::None || (!facts.broker.is_up() && has_missed_rows);
        let progressed_at = broker.progressed_at().max(bytes_moved_at.filter(|_| !is_cut_off));
        let since = self.broker.update(has_work, progressed_at, now)?;
        let (stage, extra_time, observed) = match workload.confirm_time {
            Some(time) if !is_cut_off => (Stage::Confirm, time, "the broker confirms nothing"),
            _ => (Stage::Publish, Duration::ZERO, "rows are due, and none is published"),
        };
        let cause = if *is_blocked {
            "the broker blocks publishers".into()
        } else {
            error_since(error, since).unwrap_or_else(|| observed.into())
        };
        Some(Wait { timeout: self.timeout + extra_time, ..self.wait(stage, since, cause) })
    }

    fn read_wait(&mut self, facts: &Facts, now: Instant) -> Option<Wait> {
        let has_work = facts.can_publish() && !facts.pacer.waits_for_room(facts.window);
        let since = self.read.update(has_work, facts.pacer.progressed_at(), now)?;
        let cause = error_since(&facts.reading.error, since);
        let cause = cause.unwrap_or_else(|| "the database does not answer a read".into());
        Some(self.wait(Stage::Read, since, cause))
    }

    fn wake_job_wait(&mut self, facts: &Facts, now: Instant) -> Option<Wait> {
        let trying_since = facts.waking.trying_since.filter(|_| facts.can_publish());
        let since = self.wake_job.update(trying_since.is_some(), trying_since, now)?;
        Some(self.wait(Stage::Wake, since, facts.wake_cause(since)))
    }

    fn missed_rows_wait(
        &mut self,
        facts: &Facts,
        has_missed_rows: bool,
        now: Instant,
    ) -> Option<Wait> {
        let has_work = has_missed_rows && facts.can_publish();
        let progressed_at = facts.window.workload_changed_at(Work::FirstTries);
        let since = self.missed_rows.update(has_work, progressed_at, now)?;
        if facts.waking.is_failing || facts.waker.unwritable().is_some() {
            return Some(self.wait(Stage::Wake, since, facts.wake_cause(since)));
        }
        let is_hanging = facts.reading.trying_since.is_some_and(|began| now - began > SLOW_READ);
        let cause = match (facts.pacer.unidentified(), &facts.count) {
            (Some(rows), _) => rows.example(),
            (None, Some(CountFacts::Failed { cause, .. })) => cause.clone(),
            _ if is_hanging => "the database does not answer a read".into(),
            _ => "rows are due, but not ready; they may await the sweep, or have a wake_at that the relay did not write".into(),
        };
        Some(self.wait(Stage::Read, since, cause))
    }
}

impl Facts<'_> {
    /// Rows are read and woken only while they can be published.
    fn can_publish(&self) -> bool {
        matches!(self.lease, LeaseFacts::Held) && self.broker.is_up()
    }

    /// Whether the table has due rows that have not come into the window.
    fn has_missed_rows(&self, workload: &Workload) -> bool {
        if self.pacer.unidentified().is_some() {
            return true;
        }
        match &self.count {
            None => self.is_stalled,
            // Without a reader to say otherwise, a table that cannot be counted is taken to have due rows.
            Some(CountFacts::Failed { is_refused, .. }) => *is_refused || !self.can_publish(),
            Some(CountFacts::Counted { began_at, due, due_first_tries }) => {
                // A count says nothing once rows of its kind have come through the window since it began.
                let is_missed = |kind: Work, counted: usize| {
                    counted > self.pacer.out_of_turn() + workload.unwritable_rows
                        && workload.all < kind
                        && self.window.workload_changed_at(kind) < Some(*began_at)
                };
                is_missed(Work::FirstTries, *due_first_tries) || is_missed(Work::Retries, *due)
            }
        }
    }

    fn write_cause(&self, since: Instant) -> String {
        let of_rows = self.window.unwritable().filter(|_| !self.writing.is_failing);
        (of_rows.as_ref().map(Unwritable::example))
            .or_else(|| error_since(&self.writing.error, since))
            .unwrap_or_else(|| "the database does not answer a write".into())
    }

    fn wake_cause(&self, since: Instant) -> String {
        error_since(&self.waking.error, since)
            .or_else(|| self.waker.unwritable().as_ref().map(Unwritable::example))
            .unwrap_or_else(|| "the database does not answer a wake".into())
    }
}

/// An error from before a wait began does not explain it.
fn error_since(error: &Option<TimedError>, since: Instant) -> Option<String> {
    error.as_ref().filter(|error| error.at >= since).map(|error| error.cause.clone())
}
