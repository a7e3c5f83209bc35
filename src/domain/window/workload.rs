//! What the window holds, as the stage clocks and the share of retries need to know it.

use std::time::{Duration, Instant};

use super::breaker::{SILENCE, TicketKind};
use super::{Entry, Phase, Window};
use crate::domain::message::transit_time;

/// The most pressing kind of row that a stage holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    #[default]
    None,
    /// Rows that have failed before, or that are only being parked. They can show why they wait.
    Retries,
    /// Rows that have never failed. A retry that the broker has confirmed counts too, since its confirm must be written.
    FirstTries,
}

/// What one stage holds, and what it last finished.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub work: Work,
    /// When it last finished work of the kind `FirstTries`.
    pub moved_at: Option<Instant>,
    /// The same for `Retries`.
    pub retried_at: Option<Instant>,
}

pub struct Workload {
    /// From a row's admission until the broker's answer.
    pub broker: Activity,
    /// From there until its result is written.
    pub write: Activity,
    /// Of all rows in the window but the unwritable ones.
    pub all: Work,
    /// These may stay for good, and must not pass for a sign that rows are being read.
    pub unwritable_rows: usize,
    /// The time that the largest unconfirmed message may need, if there is any but probes.
    pub confirm_time: Option<Duration>,
    /// Of the rows whose publish ended with its channel or connection, with no such answer since.
    pub cut_off: Work,
}

impl Activity {
    /// Retries can go round for ever, so they are progress only for a stage that holds nothing else.
    pub fn progressed_at(&self) -> Option<Instant> {
        self.moved_at.max(self.retried_at.filter(|_| self.work != Work::FirstTries))
    }

    pub(super) fn finished(&mut self, work: Work, now: Instant) {
        match work {
            Work::FirstTries => self.moved_at = Some(now),
            Work::Retries | Work::None => self.retried_at = Some(now),
        }
    }
}

impl Entry {
    pub(super) fn kind(&self) -> Work {
        if self.is_retry { Work::Retries } else { Work::FirstTries }
    }
}

impl Window {
    pub fn workload(&self) -> Workload {
        let mut workload = Workload {
            broker: self.broker_activity,
            write: self.write_activity,
            all: Work::None,
            unwritable_rows: 0,
            confirm_time: None,
            cut_off: self.cut_off.values().copied().max().unwrap_or_default(),
        };
        for (id, entry) in &self.entries {
            // It is reported as unwritable, and other rows show that the table takes writes.
            if matches!(entry.phase, Phase::Writing { .. }) && self.results.is_evicted(*id) {
                workload.unwritable_rows += 1;
                continue;
            }
            workload.all = workload.all.max(entry.kind());
            match &entry.phase {
                // The row of a probe says why it waits, and a silent queue may keep it for long.
                Phase::Published { ticket, .. } if ticket.kind == TicketKind::Probe => {}
                Phase::Published { size, .. } => {
                    workload.broker.work = workload.broker.work.max(entry.kind());
                    workload.confirm_time =
                        workload.confirm_time.max(Some(SILENCE + transit_time(*size)));
                }
                Phase::Waiting(_) => workload.broker.work = workload.broker.work.max(entry.kind()),
                Phase::Writing { work, .. } => workload.write.work = workload.write.work.max(*work),
            }
        }
        // These rows are not in the window, but their confirms have not been written for good.
        if self.reverts.are_resting() {
            workload.write.work = Work::FirstTries;
        }
        workload
    }

    /// When a row of this kind, or of a more pressing one, last came into the window or left it.
    pub fn workload_changed_at(&self, kind: Work) -> Option<Instant> {
        let Activity { moved_at, retried_at, .. } = self.turnover;
        if kind == Work::FirstTries { moved_at } else { moved_at.max(retried_at) }
    }

    /// The retries that take up the window's time. Those that wait for a silent queue or a lock do not.
    pub(super) fn active_retries(&self) -> usize {
        let is_active = |(id, entry): &(&i64, &Entry)| match &entry.phase {
            _ if !entry.is_retry => false,
            Phase::Waiting(_) => true,
            Phase::Published { ticket, .. } => ticket.kind == TicketKind::Normal,
            Phase::Writing { .. } => !self.results.is_evicted(**id),
        };
        self.entries.iter().filter(is_active).count()
    }
}
