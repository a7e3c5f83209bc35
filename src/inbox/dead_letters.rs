//! Messages that the table has rejected, until a copy of each is safe in the dead-letter queue.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::receipts::ReceiptSender;
use super::{Inbox, InboxError};
use crate::broker::{Delivery, Subscription, UNSENDABLE};
use crate::domain::receipts::wire::Answer;
use crate::store::{DeadLetterCauses, without_values};
use crate::telemetry::{Condition, Reception};

const RETRY: Duration = Duration::from_secs(2);
/// Dead letters get one log line in this time.
const QUIET_TIME: Duration = Duration::from_secs(60);

pub struct DeadLetters<'a> {
    inbox: &'a Inbox<'a>,
    receipts: &'a ReceiptSender<'a>,
    /// Each with the database's reason.
    held: VecDeque<(Delivery, String)>,
    /// Impossible to copy. These stay unacked, out of the way of the rest.
    stuck: usize,
    next_try: Instant,
    next_log: Instant,
    condition: Condition,
    causes: DeadLetterCauses,
    recording: Condition,
}

impl<'a> DeadLetters<'a> {
    pub fn new(inbox: &'a Inbox<'a>, receipts: &'a ReceiptSender<'a>) -> Self {
        Self {
            inbox,
            receipts,
            held: VecDeque::new(),
            stuck: 0,
            next_try: Instant::now(),
            next_log: Instant::now(),
            condition: Condition::new("dead-letter a message, which is held meanwhile"),
            causes: DeadLetterCauses::new(&inbox.database, &inbox.settings.queue),
            recording: Condition::new("record why messages were dead-lettered"),
        }
    }

    pub fn add(&mut self, delivery: Delivery, cause: String, subscription: &Subscription) {
        if subscription.can_copy(&delivery) {
            self.held.push_back((delivery, cause));
            return;
        }
        self.stuck += 1;
        if self.stuck == 1 {
            tracing::warn!(
                "holding a rejected message that cannot be dead-lettered, since {UNSENDABLE}; make the table accept it, and restart"
            );
        }
    }

    pub fn unacked(&self) -> usize {
        self.held.len() + self.stuck
    }

    pub fn bytes(&self) -> usize {
        self.held.iter().map(|it| it.0.size()).sum()
    }

    pub async fn release(&mut self, subscription: &mut Subscription) -> Result<(), InboxError> {
        let mut moved = Vec::new();
        while let Some((delivery, cause)) =
            self.held.front().filter(|_| Instant::now() >= self.next_try)
        {
            let started = Instant::now();
            if self.condition.observe(subscription.dead_letter(delivery, cause).await).is_none() {
                // A try that hangs, as during an alarm, must leave most of the time for storing.
                self.next_try = Instant::now() + RETRY + started.elapsed() * 5;
                break;
            }
            self.receipts.answer(delivery, Answer::DeadLettered);
            subscription.ack(delivery, false).await?;
            self.inbox.metrics.dead_lettered.inc();
            if let Some(traced) = delivery.traced() {
                self.inbox.trace(traced, started, Reception::DeadLettered);
            }
            if started >= self.next_log {
                self.next_log = started + QUIET_TIME;
                tracing::warn!(
                    "messages that the database rejects go to the dead-letter queue; `outbox-relay dlq list` has the cause for each"
                );
            }
            moved.push(without_values(cause));
            self.held.pop_front();
        }
        // The messages carry their causes too, so a failure here holds up nothing.
        if !moved.is_empty() {
            self.recording.observe(self.causes.add(&moved).await);
        }
        self.inbox.health.update(|it| it.held = self.unacked());
        Ok(())
    }
}
