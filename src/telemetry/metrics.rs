//! The Prometheus metrics: counters of events, and gauges that show the health. Names and labels are public.

use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};
use strum::VariantArray;

use super::health::Health;
use super::logs::dropped_lines;
use super::traces::Traces;
use crate::domain::change::DeathReason;
use crate::domain::message::Outcome;
use crate::domain::receipts::report::ReceiptOutcome;

const OUTCOMES: [&str; 5] = ["delivered", "returned", "nacked", "refused", "unknown"];
const DELIVERY_BUCKETS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    3600.0,
];

const STALE_PRIMARIES: &str =
    "Listed hosts that still take writes, though another has been promoted";

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

pub struct Metrics {
    pub health: Health,
    /// In the order of `health`, as are the inboxes.
    pub outboxes: Vec<OutboxMetrics>,
    pub inboxes: Vec<InboxMetrics>,
    counters: Registry,
}

#[derive(Clone)]
pub struct OutboxMetrics {
    publishes: [Counter; OUTCOMES.len()],
    dead: [Counter; DeathReason::VARIANTS.len()],
    pub expired: Counter,
    pub delivery_seconds: Histogram,
    receipts: [Counter; ReceiptOutcome::VARIANTS.len()],
    /// Of all outboxes. Its queues are known only to a leader.
    repairs: Counters,
    labels: Labels,
}

#[derive(Clone)]
pub struct InboxMetrics {
    pub stored: Counter,
    pub duplicate: Counter,
    pub dead_lettered: Counter,
    pub without_id: Counter,
    pub id_clashes: Counter,
    pub lost: Counter,
    pub out_of_order: Counter,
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
        self.repairs.get_or_create(&with(&self.labels, "queue", queue)).inc_by(messages as u64);
    }

    pub fn delivered(&self) -> u64 {
        self.publishes[0].get()
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    pub fn new(health: Health, traces: Option<&Traces>) -> Self {
        let mut registry = Registry::with_prefix("outbox");
        if let Some(Traces { counts, .. }) = traces {
            let help = "Spans that the collector has taken";
            registry.register("spans_exported", help, counts.exported.clone());
            let help = "Spans that found the queue full, or that the collector did not take";
            registry.register("spans_dropped", help, counts.dropped.clone());
        }
        let mut counters = |name, help| -> Counters { register(&mut registry, name, help) };
        let publishes = counters("publishes", "Publishes, by outcome");
        let dead = counters("dead", "Rows given up on, by reason");
        let expired = counters("expired", "Rows and repairs that were dropped at their deadline");
        let receipts = counters("receipts", "Tokens in receipts, by outcome");
        let repairs = counters("repairs", "Lost messages that were sent again to a queue");
        let out_of_order = counters(
            "inbox_out_of_order",
            "Messages that came before an earlier one of their key, and were reported to their sender",
        );
        let messages = counters("inbox_messages", "Consumed messages, by outcome");
        let without_id = counters(
            "inbox_without_id",
            "Messages stored with no id, and so without deduplication",
        );
        let id_clashes =
            counters("inbox_id_clashes", "Messages whose id an earlier, different message had");
        let lost = counters(
            "inbox_lost",
            "Messages that were stored and acked, and that the database has lost",
        );
        let delivery =
            Family::<Labels, Histogram>::new_with_constructor(|| Histogram::new(DELIVERY_BUCKETS));
        registry.register("delivery_seconds", "Time from first due to confirmed", delivery.clone());

        let outboxes = health.outboxes.iter().map(|outbox| {
            let own = vec![("outbox", outbox.name.clone())];
            let of_reason = |n| with(&own, "reason", <&str>::from(DeathReason::VARIANTS[n]));
            let of_outcome = |n| with(&own, "outcome", <&str>::from(ReceiptOutcome::VARIANTS[n]));
            OutboxMetrics {
                receipts: std::array::from_fn(|n| receipts.get_or_create_owned(&of_outcome(n))),
                repairs: repairs.clone(),
                labels: own.clone(),
                publishes: OUTCOMES
                    .map(|it| publishes.get_or_create_owned(&with(&own, "outcome", it))),
                dead: std::array::from_fn(|n| dead.get_or_create_owned(&of_reason(n))),
                expired: expired.get_or_create_owned(&own),
                delivery_seconds: delivery.get_or_create_owned(&own),
            }
        });
        let inboxes = health.inboxes.iter().map(|inbox| {
            let own = vec![("queue", inbox.name.clone())];
            let outcome = |name| messages.get_or_create_owned(&with(&own, "outcome", name));
            InboxMetrics {
                stored: outcome("stored"),
                duplicate: outcome("duplicate"),
                dead_lettered: outcome("dead_lettered"),
                without_id: without_id.get_or_create_owned(&own),
                id_clashes: id_clashes.get_or_create_owned(&own),
                lost: lost.get_or_create_owned(&own),
                out_of_order: out_of_order.get_or_create_owned(&own),
            }
        });
        Self {
            outboxes: outboxes.collect(),
            inboxes: inboxes.collect(),
            health,
            counters: registry,
        }
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut current = Registry::with_prefix("outbox");
        let mut text = String::new();
        self.read_outboxes(&mut current);
        self.read_receipts(&mut current);
        self.read_inboxes(current.sub_registry_with_prefix("inbox"));
        self.read_topology(current.sub_registry_with_prefix("topology"));
        let help = "Log lines that standard error did not take";
        register::<Counter>(&mut current, "log_lines_dropped", help).inc_by(dropped_lines());
        prometheus_text::encode(&mut text, &current)?;
        prometheus_text::encode(&mut text, &self.counters)?;
        Ok(text)
    }

    fn read_topology(&self, registry: &mut Registry) {
        let state = self.health.topology.get();
        let help = "Times that a declared exchange or queue was found deleted";
        register::<Counter>(registry, "gaps", help).inc_by(state.gap_count);
        let help =
            "Declared exchanges and queues that are missing, and that the relay cannot declare";
        register::<Gauge>(registry, "missing", help)
            .set(state.missing.values().sum::<usize>() as i64);
    }

    fn read_inboxes(&self, registry: &mut Registry) {
        let mut gauges = |name, help| -> Gauges { register(registry, name, help) };
        let held = gauges("held_messages", "Messages that can be neither stored nor dead-lettered");
        let subscribed = gauges(
            "subscribed",
            "1 if this instance consumes the queue, or stands by for its consumer",
        );
        let database_up = gauges("database_up", "1 if the table is usable");
        let stale_primaries = gauges("stale_primaries", STALE_PRIMARIES);
        let task_failing =
            gauges("task_failing", "1 if the last try of a task beside storing failed");
        let backlog_rows = gauges("backlog_rows", "Unprocessed rows, by state");
        let oldest = gauges("oldest_unprocessed_seconds", "Age of the oldest unprocessed row");
        let dead_letters = gauges("dead_letters", "Messages in the queue's dead-letter queue");
        let stalled =
            gauges("stalled", "1 if this instance cannot get the queue's messages into the table");
        for inbox in &self.health.inboxes {
            let own = vec![("queue", inbox.name.clone())];
            let state = inbox.get();
            set(&task_failing, &with(&own, "task", "retention"), state.retention_failing);
            set(&task_failing, &with(&own, "task", "sweep"), state.waking_failing);
            set(&task_failing, &with(&own, "task", "receipts"), state.receipts_failing);
            if let Some(backlog) = state.own_backlog() {
                for (state, rows) in backlog.by_state() {
                    set(&backlog_rows, &with(&own, "state", state), rows as f64);
                }
                set(&oldest, &own, backlog.oldest_unprocessed_seconds);
            }
            if let Some(Ok(depth)) = state.dead_letters.as_ref().filter(|_| state.counts()) {
                set(&dead_letters, &own, *depth);
            }
            set(&stalled, &own, state.stall().is_some());
            set(&held, &own, state.held as f64);
            set(&subscribed, &own, state.subscribed);
            set(&database_up, &own, state.database_up);
            set(&stale_primaries, &own, state.stale_primaries.len() as f64);
        }
    }

    fn read_receipts(&self, registry: &mut Registry) {
        let mut gauges = |name, help| -> Gauges { register(registry, name, help) };
        let awaiting = gauges("awaiting_receipt_rows", "Rows that lack this queue's receipt");
        let oldest =
            gauges("oldest_awaited_seconds", "Time since the oldest of those was confirmed");
        let unrepaired = gauges("unrepaired_rows", "Those of them whose repairs have ended");
        let to_replay = gauges("replay_rows", "Rows that running replays have yet to send");
        for outbox in &self.health.outboxes {
            let own = vec![("outbox", outbox.name.clone())];
            let state = outbox.get();
            let is_current = state.term.leads && state.is_database_up();
            let Some(backlog) = state.term.receipts.filter(|_| is_current) else { continue };
            set(&to_replay, &own, backlog.to_replay as f64);
            for receiver in &backlog.receivers {
                let labels = with(&own, "queue", &receiver.queue);
                set(&awaiting, &labels, receiver.awaiting as f64);
                set(&oldest, &labels, receiver.oldest_awaited_seconds);
                set(&unrepaired, &labels, receiver.unrepaired as f64);
            }
        }
    }

    fn read_outboxes(&self, registry: &mut Registry) {
        let mut gauges = |name, help| -> Gauges { register(registry, name, help) };
        let backlog_rows = gauges("backlog_rows", "Undelivered rows, by state");
        let resend_rows = gauges(
            "resend_backlog_rows",
            "Rows that were returned, nacked or refused and await another try",
        );
        let oldest =
            gauges("oldest_pending_seconds", "Age of the oldest unsent, returned or held row");
        let source_rows =
            gauges("source_backlog_rows", "Rows that are still to be taken from a source");
        let source_oldest = gauges("source_oldest_pending_seconds", "Age of the oldest of those");
        let in_flight = gauges("in_flight", "Rows published whose result is not written yet");
        let leader = gauges("leader", "1 if this instance holds the lease");
        let paused = gauges("paused", "1 if publishing is paused");
        let database_up = gauges("database_up", "1 if the database is usable");
        let stale_primaries = gauges("stale_primaries", STALE_PRIMARIES);
        let broker_up = gauges("broker_up", "1 if the broker is connected");
        let broker_blocked =
            gauges("broker_blocked", "1 if the broker blocks publishers because of an alarm");
        let stalled = gauges(
            "stalled",
            "1 if due work has not moved for relay.stall_timeout, and no pause or row explains it",
        );
        let unwritable =
            gauges("unwritable_rows", "Rows that the database does not let the relay change");
        let task_failing =
            gauges("task_failing", "1 if the last try of a task beside delivery failed");
        for outbox in &self.health.outboxes {
            let own = vec![("outbox", outbox.name.clone())];
            let state = outbox.get();
            let term = &state.term;
            let trouble = &state.trouble;
            // Only from the leader, so that sums over instances are right.
            if let Some(backlog) =
                term.backlog.as_ref().filter(|_| term.leads && state.is_database_up())
            {
                for (state, rows) in backlog.by_state() {
                    set(&backlog_rows, &with(&own, "state", state), rows as f64);
                }
                // Several sources may share a table.
                for source in &backlog.sources {
                    let (labels, Some(rows)) =
                        (with(&own, "source", &source.table), source.pending)
                    else {
                        continue;
                    };
                    source_rows.get_or_create(&labels).inc_by(rows as f64);
                    let oldest = source_oldest.get_or_create_owned(&labels);
                    oldest.set(oldest.get().max(source.oldest_pending_seconds.unwrap_or(0.0)));
                }
                set(&resend_rows, &own, backlog.resend as f64);
                set(&oldest, &own, backlog.oldest_pending_seconds);
            }
            set(&in_flight, &own, term.in_flight as f64);
            set(&unwritable, &own, trouble.unwritable.as_ref().map_or(0, |it| it.rows) as f64);
            set(&task_failing, &with(&own, "task", "sweep"), term.sweep_failing);
            set(&task_failing, &with(&own, "task", "retention"), term.retention_failing);
            set(&task_failing, &with(&own, "task", "receipts"), !term.receipt_troubles.is_empty());
            set(&stalled, &own, trouble.stall.is_some());
            set(&leader, &own, term.leads);
            set(&paused, &own, state.paused);
            set(&database_up, &own, state.is_database_up());
            set(&stale_primaries, &own, state.stale_primaries.len() as f64);
            set(&broker_up, &own, state.broker_up);
            set(&broker_blocked, &own, state.broker_blocked);
        }
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn set(gauges: &Gauges, labels: &Labels, value: impl Into<f64>) {
    gauges.get_or_create(labels).set(value.into());
}

fn with(labels: &Labels, name: &'static str, value: &str) -> Labels {
    [labels.clone(), vec![(name, value.to_owned())]].concat()
}
