//! The leader's work beyond the broker: it hears receipts, repairs what is lost, and runs replays.
//! `domain/receipts/` decides. Each receiving queue and each replay has a loop of its own, so none delays another.

mod cleanup;
mod listener;
mod repairs;
mod replays;
mod resender;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::watch;
use tokio::time::sleep_until;
use uuid::Uuid;

use super::Outbox;
use crate::broker::BrokerState;
use crate::domain::backlog::counting_walk;
use crate::domain::failure::FailureKind;
use crate::domain::receipts::evidence::Evidence;
use crate::domain::receipts::report::ReceiptBacklog;
use crate::domain::row::{Micros, RowRef};
use crate::store::{Ledger, Receipts, Replays, StoreError};
use crate::telemetry::Condition;

/// What this work hears from the other parts of a term, and tells the pipeline.
pub struct ReceiptSignals {
    pub permit: watch::Receiver<Option<Instant>>,
    /// As in the lease.
    pub owed_changed_at: watch::Receiver<Option<Micros>>,
    pub readiness: watch::Sender<Readiness>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Readiness {
    /// The queue for receipts may not exist yet, and the first receipts would be lost.
    pub holds_publishing: bool,
    /// How many loops have work that a drain waits for.
    pub busy_loops: usize,
}

impl Readiness {
    pub fn at_start(outbox: &Outbox, is_in_use: bool) -> Self {
        Self {
            holds_publishing: !outbox.settings.receivers.is_empty(),
            busy_loops: is_in_use.into(),
        }
    }
}

/// All that the loops share.
struct Context<'a> {
    outbox: &'a Outbox<'a>,
    outbox_id: Uuid,
    ledger: &'a Ledger,
    signals: ReceiptSignals,
    /// By receiving queue.
    evidence: RefCell<HashMap<Arc<str>, Evidence>>,
    /// Receipts are being read and written, so that a missing one means something.
    is_listening: Cell<bool>,
    /// The receipts that were waiting when the term began have been read.
    has_heard_all: Cell<bool>,
    has_listener_failed: Cell<bool>,
}

/// Keeps a drain from ending while it lives.
struct Busy<'a>(&'a watch::Sender<Readiness>);

/// A `Condition` that also shows in the health, and through that in the lease.
struct Reporter<'a> {
    outbox: &'a Outbox<'a>,
    subject: String,
    condition: Condition,
}

/// It runs no statement until the outbox has receivers or a replay for the first time.
pub async fn serve(
    outbox: &Outbox<'_>,
    outbox_id: Uuid,
    ledger: &Ledger,
    signals: ReceiptSignals,
) -> Infallible {
    let mut changes = signals.owed_changed_at.clone();
    let context = Context {
        outbox,
        outbox_id,
        ledger,
        signals,
        evidence: RefCell::default(),
        is_listening: Cell::new(false),
        has_heard_all: Cell::new(false),
        has_listener_failed: Cell::new(false),
    };
    // `Readiness::at_start` has counted this loop.
    let is_counted = context.signals.readiness.borrow().busy_loops > 0;
    let first_survey = is_counted.then(|| Busy(&context.signals.readiness));
    if changes.wait_for(Option::is_some).await.is_err() {
        return std::future::pending().await;
    }
    ledger.note_use();
    let (found_queues, queues) =
        watch::channel(BTreeSet::from_iter(outbox.settings.receivers.iter().cloned()));
    let (found_replays, replays) = watch::channel(BTreeSet::new());
    tokio::select! {
        biased;
        never = start_loops(&context, queues, replays) => match never {},
        never = survey(&context, changes, found_queues, found_replays, first_survey) => match never {},
        never = cleanup::clear_finished(&context) => match never {},
    }
}

/// Counts what is owed for the gauges, and so finds the queues and replays that need a loop. A queue may owe
/// receipts though no route names it any more.
async fn survey(
    context: &Context<'_>,
    mut changes: watch::Receiver<Option<Micros>>,
    queues: watch::Sender<BTreeSet<Arc<str>>>,
    replays: watch::Sender<BTreeSet<i64>>,
    mut first_survey: Option<Busy<'_>>,
) -> Infallible {
    let outbox = context.outbox;
    let receipts = Receipts::new(&outbox.database);
    let table = Replays::new(&outbox.database);
    let mut reporter = Reporter::new(outbox, "count the awaited receipts", String::new());
    let mut walk = counting_walk(Instant::now());
    loop {
        changes.mark_unchanged();
        let began_at = Instant::now();
        let counting = async {
            let running = table.list().await?.into_iter().filter(|it| it.has_rows_left);
            replays.send_replace(running.map(|it| it.id).collect());
            Ok::<_, StoreError>(receipts.count().await?.with_receivers(&outbox.settings.receivers))
        };
        let backlog = reporter.observe(counting.await);
        walk.advance(None, began_at.elapsed(), Instant::now());
        let owing =
            backlog.iter().flat_map(|it| &it.receivers).map(|it| Arc::from(it.queue.as_str()));
        queues.send_modify(|queues| queues.extend(owing));
        let is_idle = backlog == Some(ReceiptBacklog::default());
        outbox.health.update(|it| it.term.receipts = backlog);
        // The new loops must count as busy before this one stops doing so.
        if first_survey.is_some() {
            tokio::task::yield_now().await;
            first_survey = None;
        }
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = sleep_until(walk.due_at().into()), if !is_idle => {}
            else => return std::future::pending().await,
        }
    }
}

async fn start_loops(
    context: &Context<'_>,
    mut queues: watch::Receiver<BTreeSet<Arc<str>>>,
    mut replays: watch::Receiver<BTreeSet<i64>>,
) -> Infallible {
    let mut endless = FuturesUnordered::new();
    let mut running = FuturesUnordered::new();
    let mut served_queues = BTreeSet::new();
    let mut served_replays = BTreeSet::new();
    queues.mark_changed();
    loop {
        tokio::select! {
            biased;
            Ok(()) = queues.changed() => {
                let new_queues = Vec::from_iter(queues.borrow().difference(&served_queues).cloned());
                for queue in new_queues {
                    if served_queues.is_empty() {
                        endless.push(listener::listen(context, context.busy()).boxed_local());
                    }
                    served_queues.insert(queue.clone());
                    endless.push(repairs::repair(context, queue, context.busy()).boxed_local());
                }
            }
            Ok(()) = replays.changed() => {
                for id in replays.borrow().iter().copied().filter(|id| served_replays.insert(*id)) {
                    running.push(replays::replay(context, id, context.busy()).map(move |()| id));
                }
            }
            Some(id) = running.next() => {
                served_replays.remove(&id);
            }
            Some(never) = endless.next() => return never,
            else => return std::future::pending().await,
        }
    }
}

impl Context<'_> {
    fn busy(&self) -> Busy<'_> {
        self.signals.readiness.send_modify(|it| it.busy_loops += 1);
        Busy(&self.signals.readiness)
    }

    /// The lease holds, nobody has paused, and the broker takes messages.
    /// Nothing more is owed for these rows, so the later messages of their keys go on.
    async fn abandon_expired(&self, queue: &str, rows: Vec<RowRef>) -> Result<(), StoreError> {
        let cause = FailureKind::Expired.because("its deadline passed with no receipt");
        let count = rows.len() as u64;
        self.ledger.abandon(queue, rows, Some(cause.last_error())).await?;
        self.outbox.metrics.expired.inc_by(count);
        Ok(())
    }

    fn may_publish(&self) -> bool {
        let is_permitted = self.signals.permit.borrow().is_some_and(|until| Instant::now() < until);
        is_permitted && matches!(*self.outbox.broker.borrow(), BrokerState::Up(_))
    }

    /// How often a loop with nothing to do looks again.
    fn tick(&self) -> Duration {
        (self.outbox.settings.relay.receipt_timeout / 4).min(Duration::from_secs(1))
    }
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        self.0.send_modify(|it| it.busy_loops -= 1);
    }
}

impl<'a> Reporter<'a> {
    /// `activity` is as for a `Condition`. `about` names the queue or replay, if there is one.
    fn new(outbox: &'a Outbox<'a>, activity: &'static str, about: String) -> Self {
        Self {
            outbox,
            subject: format!("cannot {activity}{about}"),
            condition: Condition::new(activity),
        }
    }

    fn observe<T>(&mut self, result: Result<T, impl Display>) -> Option<T> {
        let cause = result.as_ref().err().map(|cause| format!("{}: {cause}", self.subject));
        self.show(cause);
        self.condition.observe(result)
    }

    fn show(&self, cause: Option<String>) {
        self.outbox.health.update(|it| match cause {
            Some(cause) => _ = it.term.receipt_troubles.insert(self.subject.clone(), cause),
            None => _ = it.term.receipt_troubles.remove(&self.subject),
        });
    }
}

impl Drop for Reporter<'_> {
    fn drop(&mut self) {
        self.show(None);
    }
}
