//! Judges from what was read, published, confirmed and written whether the outbox is stalled.

use std::time::{Duration, Instant};

use super::Pump;
use crate::broker::BrokerState;
use crate::config::RelaySettings;
use crate::domain::progress::{Holdup, Stage, Stall, Trouble, Unwritable, Verdict, Watchdog};
use crate::store::Fault;
use crate::telemetry::Condition;

pub struct Vitals {
    watchdog: Watchdog,
    /// When work last moved, or there was none.
    still_since: Instant,
    last_stage: Stage,
    /// Bytes that move only to be sent again are no progress.
    last_lost_publish: Option<Instant>,
    unwritable: Condition,
}

impl Vitals {
    pub fn new(settings: &RelaySettings, inherited: Option<Stall>) -> Self {
        let now = Instant::now();
        Self {
            watchdog: Watchdog::new(settings.stall_timeout, inherited, now),
            still_since: now,
            last_stage: Stage::Read,
            last_lost_publish: None,
            unwritable: Condition::new("change some rows"),
        }
    }

    pub fn publishes_were_lost(&mut self) {
        self.last_lost_publish = Some(Instant::now());
    }
}

impl Pump<'_> {
    pub(super) fn review_progress(&mut self, now: Instant) {
        let holdup = self.holdup(now);
        let is_long =
            now.saturating_duration_since(holdup.since) >= self.outbox.settings.relay.stall_timeout;
        let cause = if is_long { self.cause(holdup) } else { String::new() };
        let Verdict { stall, rebuilds, wants_relief } =
            self.vitals.watchdog.review(holdup, cause, now);
        match (&self.outbox.metrics.trouble().stall, &stall) {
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
            Some(rows) => {
                self.vitals.unwritable.failed(&format!("row {}: {}", rows.ids[0], rows.cause))
            }
            None => self.vitals.unwritable.succeeded(),
        }
        self.outbox.metrics.set_trouble(Trouble { stall, wants_relief, unwritable });
    }

    pub(super) fn unwritable(&self) -> Option<Unwritable> {
        let all =
            [self.window.unwritable(), self.reader.unstamped.clone(), self.waker.left_out.clone()];
        all.into_iter().flatten().reduce(Unwritable::and)
    }

    fn holdup(&mut self, now: Instant) -> Holdup {
        let permit = *self.signals.permit.borrow();
        let link = match &*self.broker.borrow() {
            BrokerState::Up(link) => Some(link.clone()),
            _ => None,
        };
        let (in_window, last_commit) = (self.window.holdup(), self.window.last_commit());
        let (stage, grace, evidence) = match in_window {
            _ if permit.is_none() => (Stage::Publish, Duration::ZERO, Some(now)),
            _ if permit <= Some(now) => (Stage::Lease, Duration::ZERO, None),
            // A confirm may have taken long, with good reason.
            Some((Stage::Write, grace)) => {
                (Stage::Write, grace, (self.vitals.last_stage == Stage::Confirm).then_some(now))
            }
            Some((stage, grace)) => {
                let is_first_try = self.vitals.last_lost_publish <= last_commit;
                (stage, grace, link.as_ref().filter(|_| is_first_try).map(|link| link.moved_at()))
            }
            None if !self.is_publishing => {
                (Stage::Publish, Duration::ZERO, (!self.table_has_work()).then_some(now))
            }
            // Rows that are sent again and again leave the window for a moment in between.
            None if self.vitals.last_lost_publish > Some(self.vitals.still_since)
                && self.reader.caught_up_at(&self.window).is_none()
                && !self.reader.worker.is_down() =>
            {
                (Stage::Publish, Duration::ZERO, None)
            }
            None => {
                let is_missing_rows = self.window.unsettled() == 0 && self.table_has_work();
                let stage = if self.waker.left_out.is_some() { Stage::Wake } else { Stage::Read };
                let caught_up_at =
                    self.reader.caught_up_at(&self.window).filter(|_| !is_missing_rows);
                (stage, self.outbox.settings.relay.poll_interval, caught_up_at)
            }
        };
        let since = [last_commit, evidence]
            .into_iter()
            .flatten()
            .fold(self.vitals.still_since, Instant::max);
        (self.vitals.still_since, self.vitals.last_stage) = (since, stage);
        let may_be_ours = link.is_some() || !matches!(stage, Stage::Publish | Stage::Confirm);
        // Retries and keys can stand still while all else flows.
        match self.waker.trying_since().filter(|at| *at < since && self.is_publishing) {
            Some(since) if now - since >= self.outbox.settings.relay.stall_timeout => {
                Holdup { stage: Stage::Wake, since, grace: Duration::ZERO, may_be_ours: true }
            }
            _ => Holdup { stage, since, grace, may_be_ours },
        }
    }

    /// By a count that nothing has been written since. A table that is hidden may have any amount.
    fn table_has_work(&self) -> bool {
        let count = self.signals.count.borrow();
        let left_to_the_application = self.outbox.settings.relay.compensate_after.as_secs_f64();
        match count
            .as_ref()
            .filter(|count| Some(count.began) > self.window.last_commit())
            .map(|count| &count.result)
        {
            Some(Ok(backlog)) => {
                backlog.due > self.window.unsettled() as i64
                    && backlog.oldest_due_seconds >= left_to_the_application
            }
            Some(Err(error)) => error.fault == Fault::Setup,
            None => false,
        }
    }

    fn cause(&self, Holdup { stage, since, .. }: Holdup) -> String {
        let metrics = &self.outbox.metrics;
        let rows = |rows: Option<Unwritable>| {
            rows.map(|rows| format!("row {}: {}", rows.ids[0], rows.cause))
        };
        let count_error =
            || Some(self.signals.count.borrow().as_ref()?.result.as_ref().err()?.to_string());
        let (error, otherwise) = match stage {
            Stage::Publish | Stage::Confirm if metrics.broker_blocked.get() => {
                (None, "the broker blocks publishers")
            }
            Stage::Publish => {
                (metrics.broker_error.since(since), "rows are due, and none is published")
            }
            Stage::Confirm => (metrics.broker_error.since(since), "the broker confirms nothing"),
            Stage::Lease => (metrics.lease_error.since(since), "the lease is not renewed in time"),
            Stage::Write => {
                let refused = rows(self.window.unwritable()).filter(|_| !self.writer.is_down());
                (
                    refused.or_else(|| self.writer.last_error.since(since)),
                    "the database does not answer a write",
                )
            }
            Stage::Wake => {
                let error = self
                    .waker
                    .last_error
                    .since(since)
                    .or_else(|| rows(self.waker.left_out.clone()));
                (error, "the database does not answer a wake")
            }
            Stage::Read => {
                let error = self
                    .reader
                    .last_error
                    .since(since)
                    .or_else(|| rows(self.reader.unstamped.clone()));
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
        self.outbox.pool.rebuild();
        if let BrokerState::Up(link) = &*self.broker.borrow() {
            link.retire("the outbox makes no progress");
        }
        if matches!(stage, Stage::Publish | Stage::Confirm) {
            self.publisher.abort();
        }
    }
}
