//! The events that one outbox or inbox counts. It owns its counters, so they end with it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use strum::VariantArray;

use crate::domain::change::DeathReason;
use crate::domain::message::Outcome;
use crate::domain::receipts::report::ReceiptOutcome;
use crate::sync::locked;

pub(super) const OUTCOMES: [&str; 5] = ["delivered", "returned", "nacked", "refused", "unknown"];
const DELIVERY_BUCKETS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    3600.0,
];

pub struct OutboxMetrics {
    pub(super) publishes: [Counter; OUTCOMES.len()],
    pub(super) dead: [Counter; DeathReason::VARIANTS.len()],
    pub expired: Counter,
    pub delivery_seconds: Histogram,
    pub(super) receipts: [Counter; ReceiptOutcome::VARIANTS.len()],
    /// By queue. The queues are known only to a leader.
    pub(super) repairs: Mutex<BTreeMap<String, Counter>>,
}

#[derive(Default)]
pub struct InboxMetrics {
    pub stored: Counter,
    pub duplicate: Counter,
    pub dead_lettered: Counter,
    pub without_id: Counter,
    pub id_clashes: Counter,
    pub lost: Counter,
    pub out_of_order: Counter,
}

impl Default for OutboxMetrics {
    fn default() -> Self {
        Self {
            publishes: Default::default(),
            dead: Default::default(),
            expired: Counter::default(),
            delivery_seconds: Histogram::new(DELIVERY_BUCKETS),
            receipts: Default::default(),
            repairs: Mutex::default(),
        }
    }
}

impl OutboxMetrics {
    pub fn count_publish(&self, outcome: &Outcome) {
        let [delivered, returned, nacked, refused, unknown] = &self.publishes;
        match outcome {
            Outcome::Delivered => delivered,
            Outcome::Returned(_) => returned,
            Outcome::Nacked => nacked,
            Outcome::Refused(_) => refused,
            Outcome::TimedOut | Outcome::Interrupted(_) => unknown,
        }
        .inc();
    }

    pub fn count_death(&self, reason: DeathReason) {
        self.dead[reason as usize].inc();
    }

    pub fn count_receipt(&self, outcome: ReceiptOutcome) {
        self.receipts[outcome as usize].inc();
    }

    pub fn count_repairs(&self, queue: &str, messages: usize) {
        locked(&self.repairs).entry(queue.to_owned()).or_default().inc_by(messages as u64);
    }

    pub fn delivered(&self) -> u64 {
        self.publishes[0].get()
    }
}
