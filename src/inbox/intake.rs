//! Takes messages in, in order: stores what the table accepts, and finds out why it does not.
//!
//! The isolator narrows a batch that fails down to one message. Its probe with no row would pass a table
//! that refuses every insert, and a message that is blamed leaves the queue. So the inbox asks for more: a
//! message is blamed only if it fails each time, while between its tries the table takes another in a
//! transaction that is rolled back. Without that evidence it stays at the head, and the inbox is stalled. The inbox stays subscribed
//! if it can, since the broker would count each return of the message against a delivery limit.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::time::{sleep, timeout};

use super::dead_letters::DeadLetters;
use super::losses::LossWatch;
use super::order::OrderCheck;
use super::receipts::ReceiptSender;
use super::{Inbox, InboxError};
use crate::broker::{BATCH_BYTES, Delivery, Subscription};
use crate::domain::batch_size::BatchSize;
use crate::domain::isolator::{Attempt, Fault, Isolator, Order, Symptom};
use crate::domain::message::PRIORITY_REORDERS;
use crate::domain::receipts::wire::Answer;
use crate::domain::received::{Body, Received};
use crate::domain::repeats::Placement;
use crate::domain::stall::Stage;
use crate::store::{ErrorKind, InboxWriter, StoreError, Stored};
use crate::telemetry::{Condition, Reception};

const TRIES: u32 = 3;
const PAUSE: Duration = Duration::from_millis(50);
const DOUBT_PAUSE: Duration = Duration::from_secs(1);
const SAMPLES_PER_ROUND: usize = 16;
/// Of the messages that can be neither stored nor dead-lettered yet.
const MAX_KEPT_BYTES: usize = 32 << 20;
/// A check of the database that takes longer counts as failed until it ends.
const SLOW_CHECK: Duration = Duration::from_secs(3);

/// Lives as long as one subscription.
pub struct Intake<'a, 'inbox> {
    inbox: &'inbox Inbox<'inbox>,
    store: &'a mut InboxWriter,
    losses: &'a mut LossWatch<'inbox>,
    receipts: &'inbox ReceiptSender<'inbox>,
    order: OrderCheck<'inbox>,
    waiting: VecDeque<Delivery>,
    size: BatchSize,
    dead_letters: DeadLetters<'inbox>,
    /// Why the first waiting message is in doubt, and when to try it again.
    doubt: Option<(String, Instant)>,
    /// Where the search for a later message that the table takes goes on.
    next_sample: usize,
    has_seen_priority: bool,
    has_seen_clash: bool,
    condition: Condition,
}

enum StoreOutcome {
    Stored,
    Guilty(StoreError),
    Doubt(StoreError),
}

impl<'a, 'inbox> Intake<'a, 'inbox> {
    pub fn new(
        inbox: &'inbox Inbox<'inbox>,
        store: &'a mut InboxWriter,
        losses: &'a mut LossWatch<'inbox>,
        receipts: &'inbox ReceiptSender<'inbox>,
    ) -> Self {
        // Half of the prefetch, so that the next batch arrives while one is stored.
        let batch = usize::from(inbox.settings.prefetch).div_ceil(2);
        Self {
            inbox,
            store,
            waiting: VecDeque::new(),
            size: BatchSize::new(batch, batch, inbox.settings.database.timeout),
            receipts,
            order: OrderCheck::new(inbox, receipts),
            dead_letters: DeadLetters::new(inbox, receipts),
            doubt: None,
            next_sample: 0,
            has_seen_priority: false,
            has_seen_clash: false,
            losses,
            condition: Condition::new("store the next message, which is kept meanwhile"),
        }
    }

    /// How many more messages it wants now.
    pub fn room(&self) -> usize {
        let bytes =
            self.waiting.iter().map(Delivery::size).sum::<usize>() + self.dead_letters.bytes();
        if bytes < MAX_KEPT_BYTES {
            usize::from(self.inbox.settings.prefetch).div_ceil(2)
        } else {
            0
        }
    }

    /// Why no further message can get in, though both servers answer.
    pub fn obstacle(&self) -> Option<String> {
        let kept = self.dead_letters.unacked();
        let prefetch = self.inbox.settings.prefetch;
        let is_clogged = kept > 0 && (kept >= prefetch.into() || self.room() == 0);
        let clog = || {
            format!(
                "{kept} rejected messages cannot be dead-lettered, and leave no room for others; the log says why"
            )
        };
        self.doubt.as_ref().map(|it| it.0.clone()).or_else(|| is_clogged.then(clog))
    }

    pub async fn take(
        &mut self,
        batch: Vec<Delivery>,
        subscription: &mut Subscription,
    ) -> Result<(), InboxError> {
        if !self.has_seen_priority && batch.iter().any(Delivery::has_key_and_priority) {
            self.has_seen_priority = true;
            tracing::warn!(
                "a message has both an ordering key and a priority; {PRIORITY_REORDERS}"
            );
        }
        self.order.admit(batch, &mut self.waiting, self.store, subscription).await?;
        // Each attempt is of the first messages that still wait, so only its length matters.
        let mut isolator = Isolator::<i64>::new(Order::AsGiven);
        if self.doubt.as_ref().is_none_or(|(_, retry_at)| Instant::now() >= *retry_at) {
            isolator.push(Attempt::new((0..).take(self.waiting.len()).collect()));
        }
        while let Some(attempt) = isolator.next(self.batch_size()) {
            let count = attempt.rows.len();
            let outcome = match self.store_first(count).await {
                Ok(()) => StoreOutcome::Stored,
                Err(error)
                    if matches!(error.kind, ErrorKind::Locked | ErrorKind::SequenceBehind) =>
                {
                    StoreOutcome::Doubt(error)
                }
                Err(error) if count == 1 => self.judge(error).await?,
                Err(error) => {
                    self.rule_out_outage(&error).await?;
                    if error.is_timeout() {
                        self.size.timed_out(count);
                    }
                    // No message may pass another, so none can be set aside, and the search has no budget.
                    let fault =
                        Fault::Failed { symptom: Symptom::Rejected, cause: error.cause.into() };
                    isolator.failed(attempt, fault, Instant::now());
                    continue;
                }
            };
            self.doubt = None;
            match outcome {
                StoreOutcome::Stored => self.ack_first(count, subscription).await?,
                StoreOutcome::Guilty(error) => {
                    let guilty = self.waiting.pop_front().into_iter();
                    guilty
                        .for_each(|it| self.dead_letters.add(it, error.to_string(), subscription));
                }
                StoreOutcome::Doubt(error) => {
                    let cause = self.describe_doubt(error);
                    self.condition.failed(&cause);
                    self.inbox
                        .health
                        .update(|it| it.hold_up(Stage::Store, cause.clone(), Duration::ZERO));
                    self.doubt = Some((cause, Instant::now() + DOUBT_PAUSE));
                    break;
                }
            }
            self.condition.succeeded();
        }
        self.dead_letters.release(subscription).await
    }

    /// How many of the first waiting messages one statement may take.
    fn batch_size(&self) -> usize {
        let mut bytes_before = 0;
        let fits = |delivery: &&Delivery| {
            let fits = bytes_before < BATCH_BYTES;
            bytes_before += delivery.size();
            fits
        };
        self.waiting.iter().take(self.size.get()).take_while(fits).count()
    }

    fn describe_doubt(&self, error: StoreError) -> String {
        let mut cause = error.without_values().to_string();
        // A trigger may quote the body bare. A short one would match other words.
        if let Some(Body::Text(body)) = self.waiting.front().map(|it| it.received().body)
            && body.len() >= 8
        {
            cause = cause.replace(body, "…");
        }
        format!(
            "the table does not take the next message, and nothing shows that it takes others: {cause}"
        )
    }

    /// The message in doubt, if nothing more may be read. The broker would then cut the connection again and
    /// again, and count a delivery each time.
    pub fn give_up(&mut self) -> Option<Delivery> {
        (self.doubt.is_some() && self.room() == 0).then(|| self.waiting.pop_front())?
    }

    /// The first waiting message has failed alone.
    async fn judge(&mut self, mut error: StoreError) -> Result<StoreOutcome, StoreError> {
        for tries in 1.. {
            self.rule_out_outage(&error).await?;
            // A trial that the database cannot answer is no evidence, and the next try will show why.
            let takes_others =
                error.may_be_about_a_row() && matches!(self.takes_others().await, Ok(true));
            if tries == TRIES && takes_others {
                return Ok(self.keep_place(error).await);
            }
            // One failure may be chance, such as a connection that was cut.
            if tries > 1 && !takes_others {
                break;
            }
            sleep(PAUSE).await;
            match self.store_first(1).await {
                Ok(()) => return Ok(StoreOutcome::Stored),
                Err(next) => error = next,
            }
        }
        Ok(StoreOutcome::Doubt(error))
    }

    /// The first waiting message is at fault. The later ones of its key must not be worked on before it.
    async fn keep_place(&mut self, error: StoreError) -> StoreOutcome {
        let message = self.waiting[0].received();
        if message.ordering_key.is_some() {
            match self.store.keep_place(&message, &error.cause).await {
                Ok(()) => {}
                // If the key itself is what the table refuses, no later message of that key gets in either.
                Err(refusal)
                    if refusal.may_be_about_a_row() && self.refuses_key_of_first().await => {}
                Err(other) => {
                    return StoreOutcome::Doubt(
                        other.about("a dead row cannot keep its place in the order"),
                    );
                }
            }
        }
        StoreOutcome::Guilty(error)
    }

    async fn refuses_key_of_first(&mut self) -> bool {
        let unkeyed = Received { ordering_key: None, ..self.waiting[0].received() };
        matches!(self.store.takes(unkeyed).await, Ok(true))
    }

    async fn takes_others(&mut self) -> Result<bool, StoreError> {
        let later = self.waiting.len() - 1;
        if self.store.takes_a_known_row().await? {
            return Ok(true);
        }
        for _ in 0..later.min(SAMPLES_PER_ROUND) {
            if self.store.takes(self.waiting[1 + self.next_sample % later].received()).await? {
                return Ok(true);
            }
            self.next_sample += 1;
        }
        Ok(false)
    }

    /// An outage ends the subscription, so that an instance with a working database can take over.
    async fn rule_out_outage(&mut self, error: &StoreError) -> Result<(), StoreError> {
        match error.kind {
            ErrorKind::Rejected | ErrorKind::AlreadyExists => Ok(()),
            _ => self.check_database().await,
        }
    }

    pub async fn check_database(&mut self) -> Result<(), StoreError> {
        let mut checking = std::pin::pin!(async {
            self.store.check_access().await?;
            self.losses.check().await
        });
        let result = match timeout(SLOW_CHECK, &mut checking).await {
            Ok(result) => result,
            Err(_) => {
                self.inbox.health.update(|it| it.database_up = false);
                checking.await
            }
        };
        // Another instance is storing a batch.
        let result = result
            .or_else(|error| if error.kind == ErrorKind::Locked { Ok(()) } else { Err(error) });
        self.inbox.health.update(|it| it.database_up = result.is_ok());
        result
    }

    async fn store_first(&mut self, count: usize) -> Result<(), StoreError> {
        let Inbox { settings, metrics, traces, .. } = self.inbox;
        let started = Instant::now();
        let messages = self.waiting.range(..count).map(Delivery::received).collect_vec();
        let Stored { placements, tally } = loop {
            match self.store.store(&messages, self.losses.table()).await {
                Err(error)
                    if error.kind == ErrorKind::Locked
                        && started.elapsed() < settings.database.timeout =>
                {
                    sleep(PAUSE).await
                }
                result => break result?,
            }
        };
        self.size.succeeded(count, started.elapsed());
        let count_of = |is_meant: fn(Placement) -> bool| {
            placements.iter().filter(|it| is_meant(**it)).count() as u64
        };
        let stored = count_of(Placement::is_stored);
        let clashes = count_of(Placement::is_clash);
        metrics.stored.inc_by(stored);
        metrics.duplicate.inc_by(count as u64 - stored);
        metrics.id_clashes.inc_by(clashes);
        metrics
            .without_id
            .inc_by(messages.iter().filter(|it| it.message_id.is_none()).count() as u64);
        if clashes > 0 && !std::mem::replace(&mut self.has_seen_clash, true) {
            tracing::warn!(id_clash = ?settings.id_clash, "different messages have the same id; have the sender give each its own");
        }
        for (delivery, placement) in
            self.waiting.iter().zip(placements).filter(|_| traces.is_some())
        {
            let reception =
                if placement.is_stored() { Reception::Stored } else { Reception::Duplicate };
            delivery
                .traced()
                .into_iter()
                .for_each(|traced| self.inbox.trace(traced, started, reception));
        }
        self.losses.note_batch(tally, stored).await;
        Ok(())
    }

    async fn ack_first(
        &mut self,
        count: usize,
        subscription: &mut Subscription,
    ) -> Result<(), InboxError> {
        // One ack for all would cover the rejected messages too.
        let is_one_enough = self.dead_letters.unacked() == 0;
        let mut stored = Vec::from_iter(self.waiting.drain(..count));
        stored.iter().for_each(|it| self.receipts.answer(it, Answer::Received));
        stored.retain(|it| !it.is_acked());
        for delivery in
            stored.iter().skip(if is_one_enough { stored.len().saturating_sub(1) } else { 0 })
        {
            subscription.ack(delivery, is_one_enough).await?;
        }
        Ok(())
    }
}
