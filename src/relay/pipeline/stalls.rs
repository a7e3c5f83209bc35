//! Judges from what was read, published, confirmed and written whether the outbox is stalled.

use std::time::{Duration, Instant};

use super::Pipeline;
use crate::broker::BrokerState;
use crate::config::RelaySettings;
use crate::domain::message::Outcome;
use crate::domain::progress::{Holdup, Stage, Stall, Trouble, Unwritable, Verdict, Watchdog};
use crate::domain::window::Pending;
use crate::relay::Outbox;
use crate::relay::maintenance::backlog::Count;
use crate::store::ErrorKind;
use crate::telemetry::Condition;

pub struct StallDetector {
    watchdog: Watchdog,
    /// When work last moved, or there was none.
    still_since: Instant,
    last_stage: Stage,
    /// The last publish came to nothing. Moving bytes and parking rows is no progress then.
    is_in_vain: bool,
    /// When it last could not publish, for a reason that it knew.
    last_suspended: Instant,
    unwritable: Condition,
}

impl StallDetector {
    pub fn new(settings: &RelaySettings, inherited: Option<Stall>) -> Self {
        let now = Instant::now();
        Self {
            watchdog: Watchdog::new(settings.stall_timeout, inherited, now),
            still_since: now,
            last_stage: Stage::Read,
            is_in_vain: false,
            last_suspended: now,
            unwritable: Condition::new("change some rows"),
        }
    }

    pub fn answered(&mut self, outcomes: &[(i64, Outcome)], now: Instant) {
        for (_, outcome) in outcomes {
            let was_in_vain =
                std::mem::replace(&mut self.is_in_vain, matches!(outcome, Outcome::Interrupted(_)));
            if was_in_vain && !self.is_in_vain {
                self.still_since = now;
            }
        }
    }
}

impl Pipeline<'_> {
    pub(super) fn review_progress(&mut self, now: Instant) {
        let holdup = self.holdup(now);
        let is_long =
            now.saturating_duration_since(holdup.since) >= self.outbox.settings.relay.stall_timeout;
        let cause = if is_long { self.cause(holdup) } else { String::new() };
        let Verdict { stall, rebuilds, wants_takeover } =
            self.detector.watchdog.review(holdup, cause, now);
        let stall = stall.or_else(|| self.source_stall(now));
        match (&self.outbox.health.get().trouble.stall, &stall) {
            (None, Some(stall)) => tracing::error!("the outbox is {stall}"),
            (Some(_), Some(stall)) if rebuilds => {
                tracing::error!("rebuilding the connections, since the outbox is still {stall}")
            }
            (Some(_), None) => tracing::info!("the stall is over"),
            _ => {}
        }
        if rebuilds {
            self.rebuild(holdup.stage);
        }
        let unwritable = self.unwritable();
        match &unwritable {
            // The count changes all the time, and would make a new line each time.
            Some(rows) => self.detector.unwritable.failed(&rows.example()),
            None => self.detector.unwritable.succeeded(),
        }
        let topology_gap = self.outbox.topology.recent_gaps();
        self.outbox
            .health
            .update(|it| it.trouble = Trouble { stall, wants_takeover, unwritable, topology_gap });
    }

    pub(super) fn unwritable(&self) -> Option<Unwritable> {
        let all = [
            self.window.unwritable(),
            self.reader.pacer.unidentified.clone(),
            self.waker.left_out(),
        ];
        let sources = self.signals.sources.borrow();
        all.into_iter()
            .chain(sources.iter().map(|it| it.aside.clone()))
            .flatten()
            .reduce(Unwritable::and)
    }

    /// A source retries by itself, and another leader would do no better.
    fn source_stall(&self, now: Instant) -> Option<Stall> {
        let sources = self.signals.sources.borrow();
        let worst = sources.iter().min_by_key(|source| source.was_well_at)?;
        let waited = now.saturating_duration_since(worst.was_well_at);
        let relay = &self.outbox.settings.relay;
        let stall = || Stall {
            stage: Stage::Source,
            cause: worst.cause.clone(),
            seconds: waited.as_secs(),
        };
        (waited >= relay.stall_timeout + relay.poll_interval).then(stall)
    }

    fn holdup(&mut self, now: Instant) -> Holdup {
        let permit = *self.signals.permit.borrow();
        let relay = &self.outbox.settings.relay;
        let connection = match &*self.broker.borrow() {
            BrokerState::Up(connection) => Some(connection.clone()),
            _ => None,
        };
        let pending = self.window.pending();
        let caught_up_at = self.reader.pacer.caught_up_at(&self.window);
        self.detector.is_in_vain &= pending.is_some() || caught_up_at.is_none();
        let is_in_vain = self.detector.is_in_vain;
        let bytes_moved_at = connection.as_ref().map(|connection| connection.moved_at());
        // A table that cannot be read fails the waker too, and either may be the first to meet that.
        let waking = if self.reader.worker.is_down() { Stage::Read } else { Stage::Wake };
        // Each arm gives the last time at which that stage moved or had nothing to do, if it knows one.
        let (stage, was_well_at) = match pending {
            _ if permit.is_none() => (Stage::Publish, Some(now)),
            _ if permit <= Some(now) => (Stage::Lease, None),
            None if connection.is_none() => {
                (Stage::Publish, (!self.table_has_work()).then_some(now))
            }
            _ if is_in_vain && !self.writer.is_down() && !self.reader.worker.is_down() => {
                (Stage::Publish, None)
            }
            Some(Pending::Publish) => (Stage::Publish, bytes_moved_at),
            Some(Pending::Confirm(_)) => (Stage::Confirm, bytes_moved_at),
            Some(Pending::Parking) => (Stage::Write, None),
            // Its confirm may have taken long, with good reason.
            Some(Pending::Result) => {
                (Stage::Write, (self.detector.last_stage == Stage::Confirm).then_some(now))
            }
            None => {
                let is_missing_rows = self.window.unsettled() == 0 && self.table_has_work();
                let stage = if self.waker.is_failing() { waking } else { Stage::Read };
                (stage, caught_up_at.filter(|_| !is_missing_rows))
            }
        };
        // The sweep wakes rows that are parked again at once. That must not hide a message that is stuck.
        let has_messages_out = is_in_vain || pending > Some(Pending::Parking);
        let written_at =
            if has_messages_out { self.window.last_result() } else { self.window.last_commit() };
        let since = [written_at, was_well_at]
            .into_iter()
            .flatten()
            .fold(self.detector.still_since, Instant::max);
        self.detector.still_since = since;
        self.detector.last_stage = stage;
        let is_suspended = connection.is_none() || permit <= Some(now);
        if is_suspended {
            self.detector.last_suspended = now;
        }
        // One worker can stand still while all else flows.
        for (stage, trying_since) in
            [(Stage::Write, self.writer.trying_since()), (waking, self.waker.trying_since())]
        {
            if let Some(trying_since) = trying_since.map(|at| at.max(self.detector.last_suspended))
                && trying_since < since
                && now - trying_since >= relay.stall_timeout
            {
                return Holdup {
                    stage,
                    since: trying_since,
                    grace: Duration::ZERO,
                    may_be_ours: true,
                };
            }
        }
        let grace =
            if let Some(Pending::Confirm(grace)) = pending { grace } else { Duration::ZERO };
        Holdup { stage, since, grace: grace + relay.poll_interval, may_be_ours: !is_suspended }
    }

    /// By a count that nothing has been written since.
    fn table_has_work(&self) -> bool {
        let Outbox { settings, health, .. } = self.outbox;
        match &*self.signals.count.borrow() {
            // Until then, the previous leader's word stands.
            None => health.get().trouble.stall.is_some(),
            Some(Count { began, .. }) if Some(*began) <= self.window.last_commit() => false,
            Some(Count { result: Ok(backlog), .. }) => {
                backlog.due > (self.window.unsettled() + self.reader.pacer.out_of_turn) as i64
                    && backlog.oldest_due_seconds >= settings.relay.compensate_after.as_secs_f64()
            }
            // The table may be hidden, or too full to count with no reader to say otherwise.
            Some(Count { result: Err(error), .. }) => {
                error.kind == ErrorKind::Setup || !self.is_publishing
            }
        }
    }

    fn cause(&self, Holdup { stage, since, .. }: Holdup) -> String {
        let health = &self.outbox.health;
        let rows = |rows: Option<Unwritable>| rows.as_ref().map(Unwritable::example);
        let count_error =
            || Some(self.signals.count.borrow().as_ref()?.result.as_ref().err()?.to_string());
        let (error, otherwise) = match stage {
            Stage::Publish | Stage::Confirm if health.get().broker_blocked => {
                (None, "the broker blocks publishers")
            }
            Stage::Publish => {
                (self.outbox.broker_error.since(since), "rows are due, and none is published")
            }
            Stage::Confirm => {
                (self.outbox.broker_error.since(since), "the broker confirms nothing")
            }
            Stage::Lease => {
                (self.outbox.lease_error.since(since), "the lease is not renewed in time")
            }
            Stage::Write => {
                let refused = rows(self.window.unwritable()).filter(|_| !self.writer.is_down());
                (
                    refused.or_else(|| self.writer.last_error.since(since)),
                    "the database does not answer a write",
                )
            }
            Stage::Wake => {
                let error =
                    self.waker.last_error.since(since).or_else(|| rows(self.waker.left_out()));
                (error, "the database does not answer a wake")
            }
            _ => {
                let error = self
                    .reader
                    .last_error
                    .since(since)
                    .or_else(|| rows(self.reader.pacer.unidentified.clone()));
                let otherwise = match self.reader.worker.trying_since() {
                    Some(started) if started.elapsed() > Duration::from_secs(1) => {
                        "the database does not answer a read"
                    }
                    _ => {
                        "rows are due, but not ready; they may await the sweep, or have a wake_at that the relay did not write"
                    }
                };
                (error.or_else(count_error), otherwise)
            }
        };
        error.unwrap_or_else(|| otherwise.to_owned())
    }

    /// Unconfirmed messages are given up only if they are what stands still, since they are sent again.
    fn rebuild(&mut self, stage: Stage) {
        self.outbox.database.rebuild();
        if let BrokerState::Up(connection) = &*self.broker.borrow() {
            connection.retire("the outbox makes no progress");
        }
        if matches!(stage, Stage::Publish | Stage::Confirm) {
            self.publisher.abort();
        }
    }
}
