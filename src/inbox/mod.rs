//! Consuming one queue into its table: store, commit, and only then ack.
//!
//! A message leaves the queue in one of two ways: its row, or that of an earlier copy, is committed; or
//! the table rejects this very message while it takes others, and a copy is confirmed in the dead-letter
//! queue. An outage ends the subscription, and the broker keeps what was not acked.

mod backlog;
mod dead_letters;
mod depth;
mod intake;
mod losses;
mod order;
mod receipts;
mod turn;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::{BrokerError, BrokerErrorKind, Delivery, Keeper, NOT_FOUND, Subscription};
use crate::config::{BrokerNode, InboxSettings};
use crate::domain::message::trace::{Parent, TracedMessage};
use crate::domain::retry::Reconnects;
use crate::domain::stall::Stage;
use crate::retention::retain;
use crate::store::{Database, ErrorKind, INBOX, InboxWriter, OldRows, StoreError};
use crate::telemetry::{Condition, InboxHealth, InboxMetrics, Reception, Traces};
use backlog::Counter;
use intake::Intake;
use losses::LossWatch;
use receipts::ReceiptSender;

/// How long the queue may be quiet before the database and any held message are looked at.
const IDLE_CHECK: Duration = Duration::from_secs(1);

/// Meanwhile someone may have taken the message in doubt off the queue.
const MAX_ABSENCE: Duration = Duration::from_secs(1800);

#[derive(Debug, thiserror::Error)]
pub enum InboxError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Broker(#[from] BrokerError),
}

pub struct Inbox<'a> {
    pub settings: &'a InboxSettings,
    pub keeper: &'a Keeper,
    pub database: Database,
    pub health: Arc<InboxHealth>,
    pub metrics: Arc<InboxMetrics>,
    pub traces: Option<Traces>,
    /// The node of the latest subscription, which its spans name.
    pub node: RefCell<Option<BrokerNode>>,
    pub migrate: bool,
    /// A fault in the set-up ends the run, if it is there from the start.
    pub is_strict: bool,
    /// Once this is cancelled, an empty queue ends the run.
    pub drain: CancellationToken,
}

impl Inbox<'_> {
    fn trace(&self, traced: (Parent, TracedMessage), started: Instant, reception: Reception) {
        if let Some(traces) = &self.traces {
            traces.received(
                &self.settings.queue,
                self.node.borrow().as_ref(),
                traced,
                SystemTime::now() - started.elapsed(),
                reception,
            );
        }
    }
}

/// Runs until `stop`, or until drained.
pub async fn consume(inbox: &Inbox<'_>, stop: &CancellationToken) -> Result<(), InboxError> {
    let settings = inbox.settings;
    let database = &inbox.database;
    let counter = Counter::new(inbox);
    let receipts = ReceiptSender::new(inbox);
    let mut consumer = Consumer {
        inbox,
        receipts: &receipts,
        store: InboxWriter::new(database, settings),
        losses: LossWatch::new(inbox),
        condition: Condition::new("consume the queue"),
        reconnects: Reconnects::default(),
        must_migrate: inbox.migrate,
        may_fail: inbox.is_strict,
        careful_for: 0,
    };
    let overdue = async {
        // Every wait of the consumer has a deadline, so only a stuck thread can hang it.
        while timeout(IDLE_CHECK, stop.cancelled()).await.is_err() {
            inbox.health.beat();
            inbox.health.update(|it| it.stale_primaries = database.stale_primaries());
            database.tidy().await;
        }
        sleep(settings.shutdown_timeout).await;
    };
    let result = tokio::select! {
        result = consumer.run(stop) => result,
        never = counter.run() => match never {},
        never = depth::watch_dead_letters(inbox) => match never {},
        never = receipts.run() => match never {},
        () = overdue => Ok(()),
    };
    tokio::join!(counter.leave(), consumer.losses.leave(), receipts.finish());
    database.close().await;
    result
}

struct Consumer<'a> {
    inbox: &'a Inbox<'a>,
    receipts: &'a ReceiptSender<'a>,
    store: InboxWriter,
    losses: LossWatch<'a>,
    condition: Condition,
    reconnects: Reconnects,
    must_migrate: bool,
    may_fail: bool,
    /// This many messages are taken one at a time, so that all ahead of an unreadable one get acked.
    careful_for: u16,
}

enum Ended {
    ForGood,
    ToSpeedUp,
    InDoubt(Box<Delivery>),
}

impl Consumer<'_> {
    async fn run(&mut self, stop: &CancellationToken) -> Result<(), InboxError> {
        let Inbox { settings, database, health, .. } = self.inbox;
        let report_failing = |is_failing| health.update(|it| it.retention_failing = is_failing);
        while let Some(subscribed) = stop.run_until_cancelled(self.subscribe()).await {
            let ended = match subscribed {
                Ok(None) => Ok(Ended::ForGood),
                Ok(Some(mut subscription)) => {
                    health.update(|it| (it.subscribed, it.broker_trouble) = (true, None));
                    self.inbox.node.replace(Some(subscription.node().clone()));
                    let has_other_consumer = Cell::new(false);
                    let ended = tokio::select! {
                        never = turn::watch_for_other_consumers(self.inbox, &has_other_consumer) => match never {},
                        ended = self.work(&mut subscription, &has_other_consumer, stop) => ended,
                        never = retain(OldRows::of_inbox(database), settings.retention, report_failing) => match never {},
                    };
                    health.update(|it| (it.subscribed, it.held) = (false, 0));
                    subscription.close().await;
                    ended
                }
                Err(error) => Err(error),
            };
            match ended {
                Ok(Ended::ForGood) => break,
                Ok(Ended::ToSpeedUp) => {}
                Ok(Ended::InDoubt(message)) => {
                    stop.run_until_cancelled(timeout(
                        MAX_ABSENCE,
                        await_verdict(&mut self.store, &message),
                    ))
                    .await;
                }
                Err(error) => {
                    self.note_failure(error)?;
                    stop.run_until_cancelled(sleep(self.reconnects.next_delay())).await;
                }
            }
        }
        Ok(())
    }

    /// Only once the database works, since the broker counts every delivery that comes to nothing.
    /// `None` if another instance has done the draining.
    async fn subscribe(&mut self) -> Result<Option<Subscription>, InboxError> {
        let InboxSettings { broker, queue, prefetch, .. } = self.inbox.settings;
        if self.must_migrate {
            INBOX.migrate(&self.inbox.settings.database).await?;
            self.must_migrate = false;
        }
        self.store.check_access().await?;
        self.store.check_storage().await?;
        self.losses.check().await?;
        self.inbox.health.update(|it| (it.database_up, it.database_error) = (true, None));
        self.inbox.keeper.apply().await;
        let prefetch = if self.careful_for > 0 { 1 } else { *prefetch };
        let subscription = match self.inbox.keeper.has_single_consumer(queue) {
            true => Some(Subscription::open(broker, queue, prefetch).await?),
            false => turn::subscribe_alone(self.inbox, &self.store, prefetch).await?,
        };
        if std::mem::take(&mut self.may_fail) || !self.condition.is_failing() {
            tracing::info!("consuming");
            for cause in self.store.durability_risks().await? {
                tracing::warn!(
                    cause,
                    "a crash of the database can lose messages that have been acked"
                );
            }
        }
        Ok(subscription)
    }

    async fn work(
        &mut self,
        subscription: &mut Subscription,
        has_other_consumer: &Cell<bool>,
        stop: &CancellationToken,
    ) -> Result<Ended, InboxError> {
        let mut intake = Intake::new(self.inbox, &mut self.store, &mut self.losses, self.receipts);
        let mut was_empty = false;
        while let Some(batch) =
            stop.run_until_cancelled(next_batch(subscription, intake.room())).await
        {
            let batch = batch?;
            let is_idle = batch.is_empty();
            intake.take(batch, subscription).await?;
            if is_idle {
                intake.check_database().await?;
            }
            if let Some(message) = intake.give_up() {
                return Ok(Ended::InDoubt(message.into()));
            }
            if let Some(cause) = intake.obstacle() {
                self.inbox.health.update(|it| it.hold_up(Stage::Store, cause, Duration::ZERO));
                was_empty = false;
                continue;
            }
            // After an unreadable message, only getting past it counts as recovery.
            if self.careful_for == 0 {
                self.condition.succeeded();
                let patience = self.inbox.settings.stall_timeout;
                self.inbox.health.update(|state| match has_other_consumer.get() {
                    true => state.hold_up(Stage::Consume, turn::OTHER_CONSUMER.into(), patience),
                    false => state.flow(),
                });
                self.reconnects = Reconnects::default();
            } else {
                self.careful_for = if is_idle { 0 } else { self.careful_for - 1 };
                if self.careful_for == 0 {
                    return Ok(Ended::ToSpeedUp);
                }
            }
            // Empty before a quiet spell, so that nothing can still be on its way here.
            if was_empty && is_idle {
                break;
            }
            was_empty =
                self.inbox.drain.is_cancelled() && is_idle && subscription.is_queue_empty().await?;
        }
        Ok(Ended::ForGood)
    }

    fn note_failure(&mut self, error: InboxError) -> Result<(), InboxError> {
        let mut patience = self.inbox.settings.stall_timeout;
        self.inbox.health.update(|it| match &error {
            InboxError::Store(error) => it.database_error = Some(error.to_string()),
            InboxError::Broker(error) => it.broker_trouble = Some(error.as_trouble()),
        });
        let (stage, cause) = match error {
            InboxError::Store(StoreError { kind: ErrorKind::Setup, .. })
            | InboxError::Broker(BrokerError { kind: BrokerErrorKind::Setup, .. })
                if self.may_fail =>
            {
                return Err(error);
            }
            InboxError::Store(error) => {
                self.inbox.health.update(|it| it.database_up = false);
                (Stage::Store, error.to_string())
            }
            InboxError::Broker(error) => match error.kind {
                BrokerErrorKind::Refused(NOT_FOUND) => (
                    Stage::Consume,
                    error.with_remedy("declare the queue, as with [[topology.queues]]").to_string(),
                ),
                BrokerErrorKind::Unreadable => {
                    self.careful_for = self.inbox.settings.prefetch;
                    patience = Duration::ZERO;
                    (Stage::Consume, UNREADABLE.to_owned())
                }
                _ => (Stage::Consume, error.to_string()),
            },
        };
        self.condition.failed(&cause);
        self.inbox.health.update(|it| it.hold_up(stage, cause, patience));
        Ok(())
    }
}

/// Until the table takes the message, or shows that it takes others.
async fn await_verdict(store: &mut InboxWriter, message: &Delivery) {
    loop {
        sleep(IDLE_CHECK).await;
        let verdict = match store.takes(message.received()).await {
            Ok(false) => store.takes_a_known_row().await,
            other => other,
        };
        // The stall has been reported, with its cause.
        if verdict
            .inspect_err(|error| tracing::debug!(kind = ?error.kind, "a trial failed"))
            .unwrap_or(false)
        {
            return;
        }
    }
}

/// Empty after a quiet spell, which is all that there can be without room.
async fn next_batch(
    subscription: &mut Subscription,
    room: usize,
) -> Result<Vec<Delivery>, BrokerError> {
    if room > 0 {
        return subscription.next_batch(room, IDLE_CHECK).await;
    }
    sleep(IDLE_CHECK).await;
    subscription.require_open().await.map(|()| Vec::new())
}

const UNREADABLE: &str = "a message is unreadable: a name in it is not UTF-8, or its headers nest too deep; \
    it stays at the head of the queue; stop the inbox, and reject it with another client, such as the management UI's Get messages, which dead-letters it";
