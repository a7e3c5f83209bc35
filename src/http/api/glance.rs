//! Reads a table's counts for the overview in the background, and only while someone is looking.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::task::JoinHandle;

use super::Served;
use crate::admin::{self, FailureGroup, InboxStatus, LeaderBroker, ReceiptStatus, Status, Target};
use crate::config::scrub;
use crate::domain::backlog::Backlog;
use crate::domain::filter::State;
use crate::domain::stall::Stall;
use crate::domain::trouble::Unwritable;
use crate::http::error::ApiError;
use crate::sync::locked;
use crate::telemetry::Monitor;

/// A database is read no more often than this.
const MIN_REST: Duration = Duration::from_secs(4);
const REST_PER_WORK: u32 = 10;
const MAX_REST: Duration = Duration::from_secs(60);
/// A reading is overdue when it has taken this much longer than the last.
const PATIENCE: Duration = Duration::from_secs(4);

/// What the tables last said, of what this instance does not know by itself.
#[derive(Default)]
pub struct Glance(Mutex<Reading>);

#[derive(Clone, Default)]
struct Reading {
    status: Option<Result<Counts, String>>,
    /// The largest first.
    failures: Vec<FailureGroup>,
    busy_since: Option<Instant>,
    took: Duration,
    rests_until: Option<Instant>,
}

#[derive(Clone, Serialize, JsonSchema)]
#[serde(untagged)]
enum Counts {
    Outbox(Status),
    Leader(LeaderStatus),
    Inbox(InboxStatus),
}

/// An outbox's status, as its leader knows it without reading the table.
#[derive(Clone, Serialize, JsonSchema)]
struct LeaderStatus {
    #[serde(flatten)]
    backlog: Backlog,
    #[serde(flatten)]
    receipts: ReceiptStatus,
    paused: bool,
    stalled: Option<Stall>,
    unwritable: Option<Unwritable>,
    leader_report: LeaderBroker,
}

#[derive(Serialize, JsonSchema)]
pub struct Figures {
    /// It can be some seconds old, and is `null` until it has first been read.
    status: Option<Counts>,
    /// Why there is no status.
    error: Option<String>,
    /// The largest group of failing rows.
    failure: Option<FailureGroup>,
    /// The largest group of dead rows.
    dead_failure: Option<FailureGroup>,
    /// The largest group of rows that will be tried again.
    retry_failure: Option<FailureGroup>,
}

impl Counts {
    fn has_failing_rows(&self) -> bool {
        match self {
            Self::Outbox(Status { backlog, .. }) | Self::Leader(LeaderStatus { backlog, .. }) => {
                backlog.dead > 0 || backlog.resend > 0
            }
            Self::Inbox(InboxStatus { backlog, .. }) => backlog.dead > 0 || backlog.retrying > 0,
        }
    }
}

/// A leader counts the backlog anyway. An inbox is always read, since only its table tells of the other instances.
fn own_counts(served: &Served) -> Option<Counts> {
    let (Target::Outbox(outbox), Monitor::Outbox(health, _)) = (&served.target, &served.monitor)
    else {
        return None;
    };
    let state = health.get();
    let is_current = state.term.leads && state.is_database_up();
    Some(Counts::Leader(LeaderStatus {
        backlog: state.term.backlog.clone().filter(|_| is_current)?,
        receipts: ReceiptStatus::new(outbox, state.term.receipts.clone(), state.receipt_trouble()),
        paused: state.paused,
        leader_report: LeaderBroker::new(
            state.broker_up,
            state.broker_blocked,
            state.broker_trouble.as_ref(),
        ),
        stalled: state.trouble.stall,
        unwritable: state.trouble.unwritable,
    }))
}

pub fn figures(served: &Served) -> Figures {
    let reading = locked(&served.glance.0).clone();
    let waited = reading.busy_since.map(|since| since.elapsed());
    let overdue = waited
        .filter(|it| *it > 2 * reading.took + PATIENCE)
        .map(|it| Err(format!("the database has not answered for {} s", it.as_secs())));
    let status = own_counts(served).map(Ok).or(overdue).or(reading.status);
    let is_failing = status.iter().flatten().any(Counts::has_failing_rows);
    let failures = if is_failing { &reading.failures[..] } else { &[] };
    Figures {
        failure: failures.first().cloned(),
        dead_failure: failures.iter().find(|it| it.state == State::Dead).cloned(),
        retry_failure: failures.iter().find(|it| it.state != State::Dead).cloned(),
        error: status.clone().and_then(Result::err),
        status: status.and_then(Result::ok),
    }
}

/// Does nothing if a reading is under way, is not due, or is not needed.
pub fn start_reading(served: &Arc<Served>) -> Option<JoinHandle<()>> {
    let began = Instant::now();
    let own = own_counts(served);
    let mut reading = locked(&served.glance.0);
    if reading.busy_since.is_some() || reading.rests_until > Some(began) {
        return None;
    }
    // What was read before the last rest is out of date, and must not stand in during this reading.
    if reading.rests_until.is_some_and(|it| began > it + MIN_REST) || own.is_some() {
        reading.status = None;
    }
    if own.as_ref().is_some_and(|it| !it.has_failing_rows()) {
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

async fn read(
    served: &Served,
    own: Option<Counts>,
) -> Result<(Counts, Vec<FailureGroup>), ApiError> {
    let _turn = served.turn().await?;
    let status = match (own, &served.target) {
        (Some(status), _) => status,
        (None, Target::Outbox(_)) => Counts::Outbox(served.outbox_status().await?),
        (None, _) => Counts::Inbox(served.inbox_status().await?),
    };
    let failures = if status.has_failing_rows() {
        admin::failures(&served.target, &served.database).await?
    } else {
        Vec::new()
    };
    Ok((status, failures))
}
