//! The Prometheus metrics. Their names and labels are public.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use strum::VariantArray;

use crate::domain::backlog::Backlog;
use crate::domain::change::DeathReason;
use crate::domain::message::Outcome;

const OUTCOMES: [&str; 5] = ["delivered", "returned", "nacked", "refused", "unknown"];
const DELIVERY_BUCKETS: [f64; 16] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0,
    3600.0,
];
/// The lease loop turns at least every few seconds, even in an outage.
const MAX_TURN: Duration = Duration::from_secs(60);

type Labels = Vec<(&'static str, String)>;

/// Everything that `/metrics` and the probes report.
pub struct Metrics {
    pub outboxes: Vec<Arc<OutboxMetrics>>,
    delivery_seconds: Family<Labels, Histogram>,
}

pub struct OutboxMetrics {
    name: String,
    publishes: [Counter; OUTCOMES.len()],
    dead: [Counter; DeathReason::VARIANTS.len()],
    pub delivery_seconds: Histogram,
    pub in_flight: Gauge,
    pub leader: Flag,
    pub paused: Flag,
    pub broker_up: Flag,
    pub broker_blocked: Flag,
    pub lease_readable: Flag,
    /// The lease works, but the outbox table does not.
    pub table_failing: Flag,
    backlog: Mutex<Option<Backlog>>,
    last_turn: Mutex<Instant>,
}

#[derive(Default)]
pub struct Flag(Gauge);

impl Flag {
    pub fn set(&self, value: bool) {
        self.0.set(value.into());
    }

    pub fn get(&self) -> bool {
        self.0.get() != 0
    }
}

impl OutboxMetrics {
    fn new(name: &str, delivery_seconds: Histogram) -> Self {
        Self {
            name: name.to_owned(),
            publishes: Default::default(),
            dead: Default::default(),
            delivery_seconds,
            in_flight: Gauge::default(),
            leader: Flag::default(),
            paused: Flag::default(),
            broker_up: Flag::default(),
            broker_blocked: Flag::default(),
            lease_readable: Flag::default(),
            table_failing: Flag::default(),
            backlog: Mutex::new(None),
            last_turn: Mutex::new(Instant::now()),
        }
    }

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

    /// `None` leaves the backlog gauges out, so that no stale figure passes for current.
    pub fn set_backlog(&self, backlog: Option<Backlog>) {
        *locked(&self.backlog) = backlog;
    }

    pub fn note_turn(&self) {
        *locked(&self.last_turn) = Instant::now();
    }

    pub fn is_turning(&self) -> bool {
        locked(&self.last_turn).elapsed() < MAX_TURN
    }

    pub fn is_database_up(&self) -> bool {
        self.lease_readable.get() && !self.table_failing.get()
    }
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Metrics {
    pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

    pub fn new() -> Self {
        Self {
            outboxes: Vec::new(),
            delivery_seconds: Family::new_with_constructor(|| Histogram::new(DELIVERY_BUCKETS)),
        }
    }

    pub fn add_outbox(&mut self, name: &str) -> Arc<OutboxMetrics> {
        let histogram =
            self.delivery_seconds.get_or_create_owned(&vec![("outbox", name.to_owned())]);
        let outbox = Arc::new(OutboxMetrics::new(name, histogram));
        self.outboxes.push(outbox.clone());
        outbox
    }

    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("outbox");
        let mut gauges = |name: &str, help: &str| {
            let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
            registry.register(name, help, family.clone());
            family
        };
        let backlog_rows = gauges("backlog_rows", "Undelivered rows, by state");
        let resend_rows = gauges(
            "resend_backlog_rows",
            "Rows that were returned, nacked or refused and await another try",
        );
        let oldest =
            gauges("oldest_pending_seconds", "Age of the oldest unsent, returned or held row");
        let in_flight = gauges("in_flight", "Rows published whose result is not written yet");
        let leader = gauges("leader", "1 if this instance holds the lease");
        let paused = gauges("paused", "1 if publishing is paused");
        let database_up = gauges("database_up", "1 if the database is usable");
        let broker_up = gauges("broker_up", "1 if the broker is connected");
        let broker_blocked =
            gauges("broker_blocked", "1 if the broker blocks publishers because of an alarm");
        let publishes = Family::<Labels, Counter>::default();
        registry.register("publishes", "Publishes, by outcome", publishes.clone());
        let dead = Family::<Labels, Counter>::default();
        registry.register("dead", "Rows given up on, by reason", dead.clone());
        registry.register(
            "delivery_seconds",
            "Time from first due to confirmed",
            self.delivery_seconds.clone(),
        );

        for outbox in &self.outboxes {
            let own: Labels = vec![("outbox", outbox.name.clone())];
            let with = |label, value: &str| [own.clone(), vec![(label, value.to_owned())]].concat();
            if let Some(backlog) =
                locked(&outbox.backlog).filter(|_| outbox.leader.get() && outbox.is_database_up())
            {
                for (state, rows) in backlog.by_state() {
                    backlog_rows.get_or_create(&with("state", state)).set(rows as f64);
                }
                resend_rows.get_or_create(&own).set(backlog.resend as f64);
                oldest.get_or_create(&own).set(backlog.oldest_pending_seconds);
            }
            in_flight.get_or_create(&own).set(outbox.in_flight.get() as f64);
            for (family, value) in [
                (&leader, outbox.leader.get()),
                (&paused, outbox.paused.get()),
                (&database_up, outbox.is_database_up()),
                (&broker_up, outbox.broker_up.get()),
                (&broker_blocked, outbox.broker_blocked.get()),
            ] {
                family.get_or_create(&own).set(value.into());
            }
            for (outcome, count) in OUTCOMES.iter().zip(&outbox.publishes) {
                publishes.get_or_create(&with("outcome", outcome)).inc_by(count.get());
            }
            for (reason, count) in DeathReason::VARIANTS.iter().zip(&outbox.dead) {
                dead.get_or_create(&with("reason", reason.into())).inc_by(count.get());
            }
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry)?;
        Ok(text)
    }
}
