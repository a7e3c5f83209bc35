//! Lets each message in only after the predecessor that it names. `domain/receipts/gate.rs` says why and how.

use std::collections::{HashSet, VecDeque};
use std::time::Instant;

use itertools::Itertools;

use super::receipts::ReceiptSender;
use super::{Inbox, InboxError};
use crate::broker::{Delivery, Subscription};
use crate::domain::receipts::gate::{Chained, OrderGate};
use crate::domain::receipts::wire::Answer;
use crate::store::InboxWriter;

/// Lives as long as one subscription, since what has passed it is stored only if that lasts.
pub struct OrderCheck<'a> {
    inbox: &'a Inbox<'a>,
    receipts: &'a ReceiptSender<'a>,
    gate: OrderGate<Delivery>,
}

impl<'a> OrderCheck<'a> {
    pub fn new(inbox: &'a Inbox<'a>, receipts: &'a ReceiptSender<'a>) -> Self {
        Self { inbox, receipts, gate: OrderGate::default() }
    }

    /// Adds those that may be stored to `waiting`, and turns the others away.
    pub async fn admit(
        &mut self,
        batch: Vec<Delivery>,
        waiting: &mut VecDeque<Delivery>,
        store: &InboxWriter,
        subscription: &mut Subscription,
    ) -> Result<(), InboxError> {
        self.gate.trim(Instant::now());
        let predecessors =
            batch.iter().map(|it| it.predecessor(&self.inbox.settings.queue)).collect_vec();
        let mut in_batch = HashSet::new();
        let mut unknown = Vec::new();
        for (delivery, predecessor) in batch.iter().zip(&predecessors) {
            let is_unknown = |name: &&_| !self.gate.has_passed(name) && !in_batch.contains(*name);
            unknown.extend(predecessor.as_ref().filter(is_unknown).cloned());
            in_batch.extend(delivery.name());
        }
        let stored = store.stored_among(&unknown).await?;
        for (mut delivery, predecessor) in batch.into_iter().zip(predecessors) {
            match predecessor.filter(|name| !self.gate.has_passed(name) && !stored.contains(name)) {
                None => self.gate.pass(delivery, waiting),
                Some(missing) => {
                    subscription.ack_early(&mut delivery).await?;
                    self.receipts.answer(&delivery, Answer::OutOfOrder);
                    self.inbox.metrics.out_of_order.inc();
                    self.gate.keep(delivery, missing, Instant::now());
                }
            }
        }
        Ok(())
    }
}
