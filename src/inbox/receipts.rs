//! Sends the receipts that messages ask for, in batches and beside the storing.
//!
//! A receipt that gets lost costs its sender a repair, which the inbox then finds to be a repeat and answers again.
//! So no message ever waits for its receipt.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Inbox;
use crate::broker::{BrokerError, Client, Delivery};
use crate::domain::receipts::wire::{Answer, Receipt};
use crate::domain::retry::Reconnects;
use crate::telemetry::Condition;

/// How long an answer waits for others to share its receipt.
const LINGER: Duration = Duration::from_millis(50);
/// With tokens of the greatest length, a receipt then stays within its limit.
const ANSWERS_PER_ROUND: usize = 2000;
/// Beyond these, the oldest are dropped.
const MAX_UNSENT: usize = 100_000;
/// Rounds for other senders succeed between those for a queue that is missing, and do not end the report.
const REPORTING_TIME: Duration = Duration::from_secs(10);
const LAST_TRY: Duration = Duration::from_secs(2);

struct Unsent {
    receipt_to: String,
    answer: Answer,
    token: String,
}

pub struct ReceiptSender<'a> {
    inbox: &'a Inbox<'a>,
    unsent: RefCell<VecDeque<Unsent>>,
    has_unsent: Notify,
    /// Of its own, since an alarm stops all reading on a connection that publishes. It is opened when first needed.
    client: tokio::sync::Mutex<Option<Client>>,
}

impl<'a> ReceiptSender<'a> {
    pub fn new(inbox: &'a Inbox<'a>) -> Self {
        Self {
            inbox,
            unsent: RefCell::default(),
            has_unsent: Notify::new(),
            client: Default::default(),
        }
    }

    /// Call only once the answer is true for good. A message that asks for no receipt gets none.
    pub fn answer(&self, delivery: &Delivery, answer: Answer) {
        let Some(request) = delivery.receipt_request() else { return };
        let receipt_to = request.receipt_to.to_owned();
        let mut unsent = self.unsent.borrow_mut();
        unsent.push_back(Unsent { receipt_to, answer, token: request.token.to_owned() });
        if unsent.len() > MAX_UNSENT {
            unsent.pop_front();
        }
        self.has_unsent.notify_one();
    }

    pub async fn run(&self) -> Infallible {
        let mut condition =
            Condition::new("send receipts, so their senders will repeat those messages");
        let mut reconnects = Reconnects::default();
        let mut failed_at = None;
        loop {
            if self.unsent.borrow().is_empty() {
                // Now and then a round with nothing to send lets an old report end.
                let _ = timeout(REPORTING_TIME, self.has_unsent.notified()).await;
                sleep(LINGER).await;
            }
            let result = self.send_some().await;
            let has_no_broker = result.is_err();
            match result.flatten() {
                Err(error) => {
                    condition.failed(&error);
                    failed_at = Some(Instant::now());
                }
                Ok(()) if failed_at.is_none_or(|at| at.elapsed() > REPORTING_TIME) => {
                    condition.succeeded()
                }
                Ok(()) => {}
            }
            match has_no_broker {
                true => sleep(reconnects.next_delay()).await,
                false => reconnects = Reconnects::default(),
            }
            self.inbox.health.update(|it| it.receipts_failing = condition.is_failing());
        }
    }

    /// Sends what is left, as far as that goes quickly.
    pub async fn finish(&self) {
        let sending = async {
            let mut result = Ok(());
            while !self.unsent.borrow().is_empty() {
                result = result.and(self.send_some().await?);
            }
            result
        };
        if !matches!(timeout(LAST_TRY, sending).await, Ok(Ok(()))) {
            tracing::warn!(
                "stopping with receipts unsent; their senders will repeat those messages"
            );
        }
        if let Some(client) = self.client.lock().await.take() {
            client.close().await;
        }
    }

    /// Answers wait for a connection, and then get one try, so that no queue which refuses them holds up the rest.
    /// The inner error is such a refusal.
    async fn send_some(&self) -> Result<Result<(), BrokerError>, BrokerError> {
        let mut kept = self.client.lock().await;
        let receipts = self.first_receipts();
        if receipts.is_empty() {
            return Ok(Ok(()));
        }
        let mut client = match kept.take().filter(Client::is_connected) {
            Some(client) => client,
            None => Client::connect(&self.inbox.settings.broker).await?,
        };
        let result = client.send_receipts(&receipts).await;
        let sent: usize = receipts.iter().map(|(_, receipt)| receipt.answers().count()).sum();
        self.unsent.borrow_mut().drain(..sent);
        // After a failure it is dropped, so that a late confirm or return is taken for nothing.
        *kept = result.is_ok().then_some(client);
        result
    }

    fn first_receipts(&self) -> Vec<(String, Receipt)> {
        let unsent = self.unsent.borrow();
        let by_queue = unsent.iter().take(ANSWERS_PER_ROUND).into_group_map_by(|it| &it.receipt_to);
        let receipt = |(receipt_to, answers): (&String, Vec<&Unsent>)| {
            let mut receipt =
                Receipt { queue: self.inbox.settings.queue.clone(), ..Receipt::default() };
            answers.into_iter().for_each(|it| receipt.add(it.answer, it.token.clone()));
            (receipt_to.clone(), receipt)
        };
        by_queue.into_iter().map(receipt).collect()
    }
}
