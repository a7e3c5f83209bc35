//! Every outbox and inbox at a glance. The answers come from memory, so no database can delay them.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::{Extension, Json};
use futures_util::future::join_all;
use itertools::izip;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::{Api, Served, Shared};
use crate::admin::{self, FailureGroup, LeaderBroker, ReceiptStatus};
use crate::config::{User, scrub};
use crate::domain::backlog::Backlog;
use crate::domain::filter::State as RowState;
use crate::domain::trouble::BrokerTrouble;
use crate::http::error::ApiError;
use crate::sync::locked;
use crate::telemetry::{InboxHealth, InboxMetrics, Metrics, OutboxHealth};

/// A database is read only while someone is looking, and no more often than this.
const MIN_REST: Duration = Duration::from_secs(4);
const REST_PER_WORK: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(60);
/// For readings that have just begun, so that a first look is rarely empty.
const GRACE: Duration = Duration::from_millis(300);
/// A reading is overdue when it has taken this much longer than the last.
const PATIENCE: Duration = Duration::from_secs(4);

/// What the tables last said, of what this instance does not know by itself.
#[derive(Default)]
pub struct Glance(Mutex<Reading>);

#[derive(Clone, Default)]
struct Reading {
    status: Option<Result<Value, String>>,
    /// The largest first.
    failures: Vec<FailureGroup>,
    busy_since: Option<Instant>,
    took: Duration,
    rests_until: Option<Instant>,
}

/// What a leader has counted by itself.
#[derive(serde::Serialize)]
struct OwnCounts<'a> {
    #[serde(flatten)]
    backlog: &'a Backlog,
    #[serde(flatten)]
    receipts: Option<ReceiptStatus>,
}

/// An outbox or inbox, as this instance knows it by itself.
struct Line<'a> {
    served: &'a Arc<Served>,
    view: Value,
    /// If it is the one that counts the backlog anyway.
    status: Option<Value>,
}

pub async fn instance(State(api): Shared, Extension(user): Extension<User>) -> Json<Value> {
    Json(describe(&api, &user, |line| line.view))
}

pub async fn overview(State(api): Shared, Extension(user): Extension<User>) -> Json<Value> {
    let readings: Vec<_> = lines(&api).into_iter().flatten().filter_map(start_reading).collect();
    drop(timeout(GRACE, join_all(readings)).await);
    Json(describe(&api, &user, |Line { served, mut view, status }| {
        let reading = locked(&served.glance.0).clone();
        let waited = reading
            .busy_since
            .map(|since| since.elapsed())
            .filter(|it| *it > 2 * reading.took + PATIENCE);
        let overdue =
            waited.map(|it| Err(format!("the database has not answered for {} s", it.as_secs())));
        let status = status.map(Ok).or(overdue).or(reading.status);
        let failures =
            if status.iter().flatten().any(is_failing) { &reading.failures[..] } else { &[] };
        view["failure"] = json!(failures.first());
        view["dead_failure"] = json!(failures.iter().find(|it| it.state == RowState::Dead));
        view["retry_failure"] = json!(failures.iter().find(|it| it.state != RowState::Dead));
        view["error"] = json!(status.as_ref().and_then(|it| it.as_ref().err()));
        view["status"] = json!(status.and_then(Result::ok));
        view
    }))
}

fn describe(api: &Api, user: &User, entry: impl Fn(Line) -> Value) -> Value {
    let [outboxes, inboxes] =
        lines(api).map(|lines| Value::from_iter(lines.into_iter().map(&entry)));
    let gaps = api.metrics.health.topology.get().gaps.into_iter().map(|gap| {
        let [from, until] = [gap.last_seen, gap.noticed]
            .map(|it| humantime::format_rfc3339_seconds(it).to_string());
        json!({ "object": gap.object.to_string(), "from": from, "until": until })
    });
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "user": user,
        "outboxes": outboxes,
        "inboxes": inboxes,
        "topology_gaps": Value::from_iter(gaps),
    })
}

fn lines(api: &Api) -> [Vec<Line<'_>>; 2] {
    let Metrics { health, inboxes, .. } = &*api.metrics;
    [
        api.outboxes
            .iter()
            .zip(&health.outboxes)
            .map(|(served, health)| outbox_line(served, health))
            .collect(),
        izip!(&api.inboxes, &health.inboxes, inboxes)
            .map(|(served, health, counts)| inbox_line(served, health, counts))
            .collect(),
    ]
}

fn outbox_line<'a>(served: &'a Arc<Served>, health: &OutboxHealth) -> Line<'a> {
    let state = health.get();
    let mut view = json!({
        "name": health.name,
        "leads": state.term.leads,
        "database_up": state.is_database_up(),
        "broker_up": state.broker_up,
        "broker_blocked": state.broker_blocked,
        "stalled": state.trouble.stall,
        "stale_primaries": state.stale_primaries,
    });
    add_causes(&mut view, served, &state.database_error, &state.broker_trouble);
    let status =
        state.term.backlog.as_ref().filter(|_| state.term.leads && state.is_database_up()).map(
            |backlog| {
                let receipts = served.target.outbox().map(|outbox| {
                    ReceiptStatus::new(outbox, state.term.receipts.clone(), state.receipt_trouble())
                });
                let mut status = json!(OwnCounts { backlog, receipts });
                status["paused"] = state.paused.into();
                status["stalled"] = json!(state.trouble.stall);
                status["unwritable"] = json!(state.trouble.unwritable);
                status["leader_report"] = json!(LeaderBroker::new(
                    state.broker_up,
                    state.broker_blocked,
                    state.broker_trouble.as_ref()
                ));
                status
            },
        );
    Line { served, view, status }
}

/// Its status is always read, since only the table tells of the other instances.
fn inbox_line<'a>(
    served: &'a Arc<Served>,
    health: &InboxHealth,
    counts: &InboxMetrics,
) -> Line<'a> {
    let state = health.get();
    let mut view = json!({
        "queue": health.name,
        "subscribed": state.subscribed,
        "database_up": state.database_up,
        "stored": counts.stored.get(),
        "duplicate": counts.duplicate.get(),
        "dead_lettered": counts.dead_lettered.get(),
        "held": state.held,
        "stalled": state.stall(),
        "stale_primaries": state.stale_primaries,
    });
    add_causes(&mut view, served, &state.database_error, &state.broker_trouble);
    Line { served, view, status: None }
}

/// The fields that outboxes and inboxes share.
fn add_causes(
    view: &mut Value,
    served: &Served,
    database_error: &Option<String>,
    broker: &Option<BrokerTrouble>,
) {
    view["database_error"] = json!(database_error.as_deref().map(scrub));
    view["broker_error"] = json!(broker.as_ref().map(|it| scrub(&it.cause)));
    view["broker_refused"] = json!(broker.as_ref().is_some_and(|it| it.is_refusal));
    view["retention_seconds"] = json!(served.target.retention().map(|it| it.as_secs_f64()));
}

fn is_failing(status: &Value) -> bool {
    ["dead", "resend", "retrying"].iter().any(|count| status[count].as_i64() > Some(0))
}

fn start_reading(Line { served, status: own, .. }: Line) -> Option<JoinHandle<()>> {
    let began = Instant::now();
    let mut reading = locked(&served.glance.0);
    if reading.busy_since.is_some() || reading.rests_until > Some(began) {
        return None;
    }
    // What was read before the last rest is out of date, and must not stand in during this reading.
    if reading.rests_until.is_some_and(|it| began > it + MIN_REST) || own.is_some() {
        reading.status = None;
    }
    if own.as_ref().is_some_and(|it| !is_failing(it)) {
        return None;
    }
    reading.busy_since = Some(began);
    let served = served.clone();
    Some(tokio::spawn(async move {
        let (status, failures) = match read(&served, own).await {
            Ok((status, failures)) => (Ok(status), failures),
            Err(ApiError(_, cause)) => (Err(scrub(&cause)), Vec::new()),
        };
        let took = if status.is_ok() { began.elapsed() } else { Duration::ZERO };
        let rests_until = Some(Instant::now() + (took * REST_PER_WORK).clamp(MIN_REST, MAX_REST));
        *locked(&served.glance.0) =
            Reading { status: Some(status), failures, busy_since: None, took, rests_until };
    }))
}

async fn read(served: &Served, own: Option<Value>) -> Result<(Value, Vec<FailureGroup>), ApiError> {
    let _turn = served.turn().await?;
    let status = match own {
        Some(status) => status,
        None => served.status().await?,
    };
    let failures = if is_failing(&status) {
        admin::failures(&served.target, &served.database).await?
    } else {
        Vec::new()
    };
    Ok((status, failures))
}
