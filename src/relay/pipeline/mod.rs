//! The leader's loop. It owns the window, and keeps reader, publisher, writer and waker busy at once.

mod reader;
mod stalls;
mod waker;
mod worker;
mod writer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use self::reader::Reader;
use self::stalls::StallWatch;
use self::waker::Waking;
use self::writer::Writer;
use crate::broker::{BrokerState, Publisher, SILENT};
use crate::domain::change::{Change, DestinationMark};
use crate::domain::failure::FailureKind;
use crate::domain::source::SourceState;
use crate::domain::stall::{CountFacts, Stage, Stall};
use crate::domain::trouble::Unwritable;
use crate::domain::window::{Changes, Limits, Window};
use crate::relay::Outbox;
use crate::relay::receipts::Readiness;
use crate::store::{Lease, Ledger};

/// How often silence, probes and timers are looked at when nothing else happens.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Failing rows get one log line for each kind of failure in this time.
const QUIET_TIME: Duration = Duration::from_secs(60);

/// What the pipeline hears from, and tells, the other parts of a term.
pub struct Signals {
    /// Publishing is allowed until this instant. `None` while paused or suspended. Sent at each renewal.
    pub permit: watch::Receiver<Option<Instant>>,
    /// Changes when rows may have been discarded since they were read.
    pub recall: watch::Receiver<()>,
    pub count: watch::Receiver<Option<CountFacts>>,
    /// The sweep has found rows that wait for a circuit breaker under these.
    pub marks: mpsc::UnboundedReceiver<DestinationMark>,
    pub has_backlog: watch::Sender<bool>,
    pub swept: watch::Receiver<Option<Instant>>,
    pub sources: watch::Receiver<Vec<SourceState>>,
    pub receipts: watch::Receiver<Readiness>,
    pub wind_down: CancellationToken,
}

pub struct Pipeline<'a> {
    outbox: &'a Outbox<'a>,
    signals: Signals,
    broker: watch::Receiver<BrokerState>,
    window: Window,
    reader: Reader,
    publisher: Publisher,
    writer: Writer,
    waking: Waking,
    stall_watch: StallWatch,
    is_publishing: bool,
    was_lease_renewed: bool,
    next_review: Instant,
    /// The last time that the relay itself may have made rows ready.
    last_change: Instant,
    logged: HashMap<(FailureKind, bool), Instant>,
}

impl<'a> Pipeline<'a> {
    pub fn new(
        outbox: &'a Outbox<'a>,
        lease: &Lease,
        inherited: Option<Stall>,
        ledger: Arc<Ledger>,
        signals: Signals,
    ) -> Self {
        let settings = outbox.settings;
        Self {
            outbox,
            signals,
            broker: outbox.broker.clone(),
            window: Window::new(
                Limits::new(settings.relay.max_in_flight, settings.database.timeout),
                settings.retry,
            ),
            reader: Reader::new(outbox, lease),
            publisher: Publisher::new(settings.relay.confirm_timeout, outbox.broker_error.clone()),
            writer: Writer::new(outbox, lease, ledger),
            waking: Waking::new(outbox),
            stall_watch: StallWatch::new(&settings.relay, inherited),
            is_publishing: false,
            was_lease_renewed: false,
            next_review: Instant::now(),
            last_change: Instant::now(),
            logged: HashMap::new(),
        }
    }

    /// Runs until drained, or until told to wind down and all results are in and written. Gives the
    /// rows that the database would not let it finish.
    pub async fn run(mut self) -> Option<Unwritable> {
        let mut give_up_at = None;
        loop {
            let now = Instant::now();
            if self.signals.wind_down.is_cancelled() {
                // The last tenth of the time is for giving up the lease.
                give_up_at
                    .get_or_insert(now + self.outbox.settings.relay.shutdown_timeout.mul_f64(0.9));
            }
            let next_list = self.advance(give_up_at.is_none(), now);
            self.record_spans();
            if give_up_at.is_some_and(|at| now >= at || self.has_wound_down()) || self.is_drained()
            {
                break;
            }
            // A review goes along with a wake-up that comes anyway, which saves an idle relay its own.
            let deadline = [next_list, self.writer.next_deadline()]
                .into_iter()
                .flatten()
                .fold(now + REVIEW_INTERVAL, Instant::min);
            self.wait(deadline, give_up_at.is_none()).await;
        }
        if self.window.in_flight() > 0 {
            tracing::warn!(
                rows = self.window.in_flight(),
                "stopping with results unknown or unwritten; these rows will be sent again"
            );
        }
        self.unwritable()
    }

    /// Starts whatever can start. Gives the time of the next list, if one is waiting for it.
    fn advance(&mut self, takes_work: bool, now: Instant) -> Option<Instant> {
        if self.signals.recall.borrow_and_update().has_changed() {
            self.window.rewind();
        }
        let is_permitted = takes_work
            && self.signals.permit.borrow().is_some_and(|until| now < until)
            && !self.signals.receipts.borrow().holds_publishing;
        let mut connection = match &*self.broker.borrow_and_update() {
            BrokerState::Up(connection) if is_permitted && !connection.is_retired() => {
                Some(connection.clone())
            }
            _ => None,
        };
        self.reader.pacer.builder.dead_ends = self.outbox.keeper.dead_ends();
        while let Ok(mark) = self.signals.marks.try_recv() {
            self.window.breakers().note_parked_rows(mark);
        }
        let is_review_due = now >= self.next_review;
        if is_review_due {
            self.next_review = now + REVIEW_INTERVAL;
            if let Some(connection) = &connection {
                self.window.breakers().restart_silence(connection.silence_counts_from());
            }
            if let Some(stalled) =
                connection.take_if(|_| self.is_publishing && self.window.review_silence(now))
            {
                stalled.retire(SILENT);
            }
            self.signals
                .has_backlog
                .send_replace(self.is_publishing && self.reader.pacer.is_behind());
        }
        if self.is_publishing != connection.is_some() {
            self.is_publishing = connection.is_some();
            // Rows must not sit here through an outage, in which an operator may change them.
            self.window.rewind();
            self.window.breakers().restart_silence(now);
        }
        while let Some(connection) = &connection
            && let Some(publish) = self.window.next_publish(now)
        {
            self.publisher.publish(connection, publish);
        }
        self.writer.advance(&mut self.window, self.reader.pacer.hint(), now);
        // After all that can start has started, so that whatever still waits is really held up.
        if is_review_due && takes_work {
            self.review_progress(now);
        }
        self.outbox.health.update(|it| it.term.in_flight = self.window.in_flight());

        // With no broker, a drain still has to learn whether there is anything to wait for.
        let reads = self.is_publishing || (takes_work && self.outbox.drain);
        // While nothing is read, only the lease can show that the database is back.
        if std::mem::take(&mut self.was_lease_renewed) && !reads {
            self.reader.worker.presume_up();
        }
        let is_table_down = self.writer.is_down() || self.reader.worker.is_down();
        self.outbox.health.update(|it| it.term.table_failing = is_table_down);
        if !reads {
            return None;
        }
        if self.reader.advance(&mut self.window, self.is_publishing, now) {
            self.waking.waker.list_began();
        }
        self.waking.advance(&mut self.window, &self.reader.pacer, now);
        self.reader.pacer.next_deadline(&self.window).filter(|_| self.reader.worker.is_idle())
    }

    async fn wait(&mut self, deadline: Instant, takes_work: bool) {
        tokio::select! {
            outcomes = self.publisher.outcomes() => {
                let metrics = &self.outbox.metrics;
                outcomes.iter().for_each(|(_, outcome)| metrics.count_publish(outcome));
                self.window.answered(&outcomes, Instant::now(), |took| metrics.delivery_seconds.observe(took.as_secs_f64()));
                self.last_change = Instant::now();
            }
            () = self.reader.finish(&mut self.window) => {}
            (batch, end) = self.writer.finished() => {
                let committed = self.window.write_ended(batch, end, Instant::now());
                self.written(&committed);
            }
            (job, end) = self.waking.finished() => {
                let rows = job.rows();
                if self.waking.waker.job_ended(job, end, &mut self.window, Instant::now()) {
                    self.last_change = Instant::now();
                    self.reader.pacer.note_woken(rows, self.last_change);
                }
            }
            Ok(()) = self.signals.sources.changed() => {
                self.last_change = Instant::now();
                self.reader.pacer.hurry(self.last_change);
            }
            // A replay that has just ended may have made rows ready.
            Ok(()) = self.signals.receipts.changed() => self.last_change = Instant::now(),
            Ok(()) = self.broker.changed() => {}
            Ok(()) = self.signals.permit.changed() => self.was_lease_renewed = true,
            () = self.signals.wind_down.cancelled(), if takes_work => {}
            () = sleep_until(deadline.into()) => {}
        }
    }

    fn record_spans(&mut self) {
        let Outbox { settings, traces: Some(traces), .. } = self.outbox else { return };
        let broker = self.broker.borrow();
        let node = match (&*broker, &settings.broker.nodes[..]) {
            (BrokerState::Up(connection), _) => Some(&connection.node),
            (_, [only]) => Some(only),
            _ => None,
        };
        for (row, end) in self.window.take_ended_traces() {
            traces.sent(&settings.name, node, *row, &end);
        }
    }

    fn written(&mut self, changes: &Changes) {
        if !changes.is_empty() {
            self.last_change = Instant::now();
        }
        for (row, change) in changes {
            self.note_change(row.id, change);
        }
    }

    fn note_change(&mut self, row: i64, change: &Change) {
        if let Some(reason) = change.death() {
            self.outbox.metrics.count_death(reason);
        }
        match change {
            Change::Expired => self.note_expiry(row),
            Change::Fired => self.reader.pacer.hurry(self.last_change),
            _ => self.log_failure(row, change),
        }
    }

    fn note_expiry(&mut self, row: i64) {
        self.outbox.metrics.expired.inc();
        if self.may_log(FailureKind::Expired, false) {
            tracing::info!(
                example_row = row,
                "rows are discarded, since their deadline has passed"
            );
        }
    }

    fn log_failure(&mut self, row: i64, change: &Change) {
        let Some(failure) = change.failure().filter(|_| !change.discards()) else { return };
        let is_dead = change.death().is_some();
        if self.may_log(failure.kind, is_dead) {
            let fate = if is_dead { "rows are dead" } else { "rows wait for another try" };
            tracing::warn!(
                example_row = row,
                cause = failure.last_error(),
                "{fate}; last_error has the cause for each"
            );
        }
    }

    fn may_log(&mut self, kind: FailureKind, is_dead: bool) -> bool {
        let is_due = self.logged.get(&(kind, is_dead)).is_none_or(|at| at.elapsed() >= QUIET_TIME);
        if is_due {
            self.logged.insert((kind, is_dead), Instant::now());
        }
        is_due
    }

    fn has_wound_down(&self) -> bool {
        // No confirm comes during an alarm, so only the writes are worth waiting for.
        let given_up = if matches!(*self.broker.borrow(), BrokerState::Blocked) {
            self.window.unconfirmed()
        } else {
            0
        };
        self.window.unsettled() == given_up + self.window.rejected_rows()
    }

    fn is_drained(&self) -> bool {
        if !self.outbox.drain {
            return false;
        }
        let rejected = self.window.rejected_rows();
        if self.window.unsettled() > rejected {
            // Rejected rows may have filled the window, so that no other can go.
            let stall = self.outbox.health.get().trouble.stall;
            return rejected > 0 && stall.is_some_and(|it| it.stage != Stage::Source);
        }
        // A suspension ends soon, so a drain waits it out.
        let is_paused = self.signals.permit.borrow().is_none() && self.outbox.health.get().paused;
        let is_empty = |swept: Instant| {
            let since = swept.max(self.last_change);
            self.window.is_drained(&self.reader.pacer, &self.waking.waker, since)
        };
        let sources = self.signals.sources.borrow();
        let has_taken_all = !sources.has_changed() && sources.iter().all(|it| it.is_caught_up);
        let receipts = self.signals.receipts.borrow();
        let has_resent_all = !receipts.has_changed() && receipts.busy_loops == 0;
        is_paused
            || (has_taken_all
                && has_resent_all
                && self.signals.swept.borrow().is_some_and(is_empty)
                && self.signals.marks.is_empty()
                && self.waking.is_idle())
    }
}
