//! Reads the outbox's queue of receipts, and writes what they say.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::{Busy, Context, Reporter};
use crate::broker::{BrokerError, Client, Delivery, Subscription};
use crate::domain::receipts::report::ReceiptOutcome;
use crate::domain::receipts::wire::{Answer, Receipt, Token, receipt_queue};
use crate::domain::retry::Reconnects;

/// Some consumers send a receipt for each message.
const PREFETCH: u16 = 1000;
const ANSWERS_PER_WRITE: usize = 2000;
/// With no receipt for this long, the queue counts as empty.
const QUIET_SPELL: Duration = Duration::from_millis(250);
/// Receipts that are of no use get one log line in this time.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

struct Listener<'a> {
    context: &'a Context<'a>,
    reporter: Reporter<'a>,
    /// Until the receipts that were waiting have been read.
    busy: Option<Busy<'a>>,
    next_log: Instant,
}

pub async fn listen<'a>(context: &'a Context<'a>, busy: Busy<'a>) -> Infallible {
    let outbox = context.outbox;
    let reporter = Reporter::new(outbox, "read receipts", String::new());
    let mut listener = Listener { context, reporter, busy: Some(busy), next_log: Instant::now() };
    let mut broker = outbox.broker.clone();
    let mut reconnects = Reconnects::default();
    let hold_publishing =
        |holds| context.signals.readiness.send_modify(|it| it.holds_publishing = holds);
    loop {
        if !broker.borrow().is_connected() {
            // The broker may come back without the queue.
            hold_publishing(true);
            listener.busy = None;
            let _ = broker.wait_for(|it| it.is_connected()).await;
        }
        let subscribed = listener.subscribe().await;
        // Also after a failure, since no message has to wait for receipts.
        hold_publishing(false);
        let error = match subscribed {
            Ok((mut subscription, waiting)) => {
                let Err(error) = listener.read(&mut subscription, waiting, &mut reconnects).await;
                subscription.close().await;
                error
            }
            Err(error) => error,
        };
        listener.set_listening(Err(error.to_string()));
        sleep(reconnects.next_delay()).await;
    }
}

impl Listener<'_> {
    /// Also gives the number of receipts that are waiting.
    async fn subscribe(&self) -> Result<(Subscription, usize), BrokerError> {
        let settings = &self.context.outbox.settings.broker;
        let queue = receipt_queue(self.context.outbox_id);
        let mut client = Client::connect(settings).await?;
        let declared = client.declare_receipt_queue(&queue).await;
        client.close().await;
        let waiting = declared.map_err(|error| error.about(format!("queue {queue:?}")))?;
        Ok((Subscription::open(settings, &queue, PREFETCH).await?, waiting as usize))
    }

    fn set_listening(&mut self, state: Result<(), String>) {
        self.context.is_listening.set(state.is_ok());
        if self.reporter.observe(state).is_none() {
            self.busy = None;
            self.context.has_listener_failed.set(true);
            self.context.evidence.borrow_mut().values_mut().for_each(|it| it.reset());
        }
    }

    async fn read(
        &mut self,
        subscription: &mut Subscription,
        mut waiting: usize,
        reconnects: &mut Reconnects,
    ) -> Result<Infallible, BrokerError> {
        loop {
            let batch = subscription.next_batch(PREFETCH.into(), QUIET_SPELL).await?;
            for (queue, answers) in self.parse(&batch) {
                for answers in answers.chunks(ANSWERS_PER_WRITE) {
                    self.record(&queue, answers).await;
                }
            }
            if let Some(last) = batch.last() {
                subscription.ack(last, true).await?;
            }
            // New receipts may never stop coming.
            waiting = waiting.saturating_sub(batch.len());
            if waiting == 0 || batch.is_empty() {
                self.context.has_heard_all.set(true);
                self.busy = None;
            }
            self.set_listening(Ok(()));
            *reconnects = Reconnects::default();
        }
    }

    /// The answers of each queue, in their order.
    fn parse(&mut self, batch: &[Delivery]) -> BTreeMap<String, Vec<(Answer, Token)>> {
        let mut answers = BTreeMap::<_, Vec<_>>::new();
        for delivery in batch {
            let receipt = match Receipt::parse(delivery.body()) {
                Ok(receipt) => receipt,
                Err(cause) => {
                    self.count_useless(ReceiptOutcome::Malformed, &cause);
                    continue;
                }
            };
            let of_queue = answers.entry(receipt.queue.clone()).or_default();
            for (answer, token) in receipt.answers() {
                match token.parse() {
                    Ok(token) => of_queue.push((answer, token)),
                    Err(()) => self.count_useless(
                        ReceiptOutcome::Malformed,
                        "a token in it is not one of ours",
                    ),
                }
            }
        }
        answers
    }

    /// Keeps the receipts through an outage of the database, since giving them back would use up their deliveries.
    async fn record(&mut self, queue: &str, answers: &[(Answer, Token)]) {
        let Context { outbox, ledger, evidence, .. } = self.context;
        let is_receiver = outbox.settings.receivers.iter().any(|it| **it == *queue);
        let mut reconnects = Reconnects::default();
        let effects = loop {
            match ledger.record_answers(queue, is_receiver, answers).await {
                Ok(effects) => break effects,
                Err(error) => self.set_listening(Err(error.to_string())),
            }
            sleep(reconnects.next_delay()).await;
        };
        if let Some(evidence) = evidence.borrow_mut().get_mut(queue) {
            evidence.answered(&effects.fresh, Instant::now());
        }
        for outcome in effects.outcomes {
            match outcome {
                // An inbox answers whether or not a route names its queue, and that is no fault.
                ReceiptOutcome::Unknown if is_receiver => self.count_useless(
                    outcome,
                    "it names a row that is gone, or that asked this queue for none",
                ),
                _ => outbox.metrics.count_receipt(outcome),
            }
        }
    }

    fn count_useless(&mut self, outcome: ReceiptOutcome, cause: &str) {
        self.context.outbox.metrics.count_receipt(outcome);
        if Instant::now() >= self.next_log {
            self.next_log = Instant::now() + LOG_INTERVAL;
            tracing::warn!(cause, "ignoring a receipt; outbox_receipts_total counts all such");
        }
    }
}
