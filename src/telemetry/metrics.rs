//! The Prometheus metrics: counters of events, and gauges that show the health. Names and labels are public.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};
use strum::VariantArray;

use super::counters::OUTCOMES;
use super::health::Health;
use super::logs::dropped_lines;
use super::traces::{SpanCounts, Traces};
use crate::domain::change::DeathReason;
use crate::domain::receipts::report::ReceiptOutcome;
use crate::sync::locked;

const STALE_PRIMARIES: &str =
    "Listed hosts that still take writes, though another has been promoted";

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// Each scrape reads the outboxes and inboxes that run at that moment, so one that a reload has
/// removed leaves no series behind.
pub struct Metrics {
    pub health: Health,
    spans: Option<Arc<SpanCounts>>,
}

/// The histograms of all outboxes, as one metric. A `Family` can hold only those that it has made itself.
#[derive(Debug, Default)]
struct Histograms(Vec<(Labels, Histogram)>);

impl EncodeMetric for Histograms {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        self.0.iter().try_for_each(|(labels, it)| it.encode(encoder.encode_family(labels)?))
    }

    fn metric_type(&self) -> MetricType {
        Histogram::TYPE
    }
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    pub fn new(traces: Option<&Traces>) -> Self {
        Self { health: Health::default(), spans: traces.map(|it| it.counts.clone()) }
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("outbox");
        self.read_outboxes(&mut registry);
        self.count_outbox_events(&mut registry);
        self.read_receipts(&mut registry);
        let of_inboxes = registry.sub_registry_with_prefix("inbox");
        self.read_inboxes(of_inboxes);
        self.count_inbox_events(of_inboxes);
        self.read_topology(registry.sub_registry_with_prefix("topology"));
        self.read_process(&mut registry);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }

    fn read_process(&self, registry: &mut Registry) {
        let help = "Log lines that standard error did not take";
        register::<Counter>(registry, "log_lines_dropped", help).inc_by(dropped_lines());
        if let Some(spans) = &self.spans {
            let help = "Spans that the collector has taken";
            registry.register("spans_exported", help, spans.exported.clone());
            let help = "Spans that found the queue full, or that the collector did not take";
            registry.register("spans_dropped", help, spans.dropped.clone());
        }
        let reloads = locked(&self.health.reloads).clone();
        let counts: Counters = register(registry, "reloads", "Reloads of the settings, by outcome");
        for (outcome, count) in [("applied", reloads.applied), ("refused", reloads.refused)] {
            counts.get_or_create(&vec![("outcome", outcome.to_owned())]).inc_by(count);
        }
        let help = "1 if the last reload was refused, so that older settings are in use";
        register::<Gauge>(registry, "reload_failed", help).set(reloads.error.is_some().into());
        let help = "1 if a reload has found a change that only a restart applies";
        let needs_restart = !reloads.needing_restart.is_empty();
        register::<Gauge>(registry, "restart_needed", help).set(needs_restart.into());
    }

    fn count_outbox_events(&self, registry: &mut Registry) {
        let mut counters = |name, help| -> Counters { register(registry, name, help) };
        let publishes = counters("publishes", "Publishes, by outcome");
        let dead = counters("dead", "Rows given up on, by reason");
        let expired = counters("expired", "Rows and repairs that were dropped at their deadline");
        let receipts = counters("receipts", "Tokens in receipts, by outcome");
        let repairs = counters("repairs", "Lost messages that were sent again to a queue");
        let mut delivery = Histograms::default();
        for (outbox, counted) in self.health.outboxes() {
            let own = vec![("outbox", outbox.name.clone())];
            for (outcome, counter) in OUTCOMES.iter().zip(&counted.publishes) {
                copy(&publishes, &with(&own, "outcome", outcome), counter);
            }
            for (reason, counter) in DeathReason::VARIANTS.iter().zip(&counted.dead) {
                copy(&dead, &with(&own, "reason", (*reason).into()), counter);
            }
            for (outcome, counter) in ReceiptOutcome::VARIANTS.iter().zip(&counted.receipts) {
                copy(&receipts, &with(&own, "outcome", (*outcome).into()), counter);
            }
            for (queue, counter) in &*locked(&counted.repairs) {
                copy(&repairs, &with(&own, "queue", queue), counter);
            }
            copy(&expired, &own, &counted.expired);
            delivery.0.push((own, counted.delivery_seconds.clone()));
        }
        registry.register("delivery_seconds", "Time from first due to confirmed", delivery);
    }

    fn count_inbox_events(&self, registry: &mut Registry) {
        let mut counters = |name, help| -> Counters { register(registry, name, help) };
        let out_of_order = counters(
            "out_of_order",
            "Messages that came before an earlier one of their key, and were reported to their sender",
        );
        let messages = counters("messages", "Consumed messages, by outcome");
        let without_id =
            counters("without_id", "Messages stored with no id, and so without deduplication");
        let id_clashes =
            counters("id_clashes", "Messages whose id an earlier, different message had");
        let lost =
            counters("lost", "Messages that were stored and acked, and that the database has lost");
        for (inbox, counted) in self.health.inboxes() {
            let own = vec![("queue", inbox.name.clone())];
            copy(&messages, &with(&own, "outcome", "stored"), &counted.stored);
            copy(&messages, &with(&own, "outcome", "duplicate"), &counted.duplicate);
            copy(&messages, &with(&own, "outcome", "dead_lettered"), &counted.dead_lettered);
            copy(&without_id, &own, &counted.without_id);
            copy(&id_clashes, &own, &counted.id_clashes);
            copy(&lost, &own, &counted.lost);
            copy(&out_of_order, &own, &counted.out_of_order);
        }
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
        for (inbox, _) in self.health.inboxes() {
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
        for (outbox, _) in self.health.outboxes() {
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
        for (outbox, _) in self.health.outboxes() {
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

fn copy(counters: &Counters, labels: &Labels, counter: &Counter) {
    counters.get_or_create(labels).inc_by(counter.get());
}

fn set(gauges: &Gauges, labels: &Labels, value: impl Into<f64>) {
    gauges.get_or_create(labels).set(value.into());
}

fn with(labels: &Labels, name: &'static str, value: &str) -> Labels {
    [labels.clone(), vec![(name, value.to_owned())]].concat()
}
