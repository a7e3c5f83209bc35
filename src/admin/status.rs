//! How an outbox or an inbox stands, read from its tables alone.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Serialize;

use crate::config::{InboxSettings, OutboxSettings, scrub};
use crate::domain::audit::Action;
use crate::domain::backlog::{Backlog, InboxBacklog};
use crate::domain::dead_letters::{CauseCount, Depth};
use crate::domain::receipts::report::ReceiptBacklog;
use crate::domain::stall::{Stage, Stall};
use crate::domain::tally::Loss;
use crate::domain::trouble::{BrokerTrouble, Unwritable};
use crate::store::{
    AuditLog, Database, DeadLetterCauses, ErrorKind, InboxLeases, InboxRows, Lease, Leases,
    Receipts, StoreError, Tallies, TotalBacklog,
};

/// Looking for signs of a worker reads processed rows, which a wait as short as this is not worth.
const SHORT_WAIT: Duration = Duration::from_secs(10);

#[derive(Serialize, JsonSchema, Clone)]
pub struct Status {
    pub name: String,
    #[serde(flatten)]
    pub backlog: Backlog,
    /// The instance that holds the lease, if any does.
    pub leader: Option<String>,
    pub leader_report: Option<LeaderReport>,
    pub paused: bool,
    pub stalled: Option<Stall>,
    pub unwritable: Option<Unwritable>,
    #[serde(flatten)]
    pub receipts: ReceiptStatus,
}

/// How things stand beyond the broker.
#[derive(Serialize, JsonSchema, Clone)]
pub struct ReceiptStatus {
    #[serde(flatten)]
    pub backlog: ReceiptBacklog,
    /// Why receipts cannot be counted or read, or repairs and replays not be made.
    pub receipt_error: Option<String>,
    receipt_timeout_seconds: f64,
}

impl ReceiptStatus {
    pub fn new(
        outbox: &OutboxSettings,
        backlog: Option<ReceiptBacklog>,
        error: Option<String>,
    ) -> Self {
        Self {
            backlog: backlog.unwrap_or_default().with_receivers(&outbox.receivers),
            receipt_error: error.as_deref().map(scrub),
            receipt_timeout_seconds: outbox.relay.receipt_timeout.as_secs_f64(),
        }
    }

    /// A user who may not read their tables still gets the rest of the status.
    async fn read(
        outbox: &OutboxSettings,
        database: &Database,
        lease: &Lease,
    ) -> Result<Self, StoreError> {
        let of_leader = lease.report.receipt_trouble.clone().filter(|_| lease.is_live);
        if lease.owed_changed_at.is_none() {
            return Ok(Self::new(outbox, None, of_leader));
        }
        match Receipts::new(database).count().await {
            Err(error) if error.kind == ErrorKind::Setup => Ok(Self::new(
                outbox,
                None,
                Some(format!("cannot count the awaited receipts: {error}")),
            )),
            backlog => Ok(Self::new(outbox, Some(backlog?), of_leader)),
        }
    }
}

/// What the leader said of itself when it last renewed its lease.
#[derive(Serialize, JsonSchema, Clone)]
pub struct LeaderReport {
    #[serde(flatten)]
    broker: LeaderBroker,
    /// Since that instance started.
    delivered: i64,
    /// Unix seconds, on the database's clock.
    at: f64,
}

/// How the leader stands with the broker.
#[derive(Serialize, JsonSchema, Clone)]
pub struct LeaderBroker {
    broker_up: bool,
    broker_blocked: bool,
    /// Why it has no connection.
    broker_error: Option<String>,
    /// The broker refuses its login, so waiting will not help.
    broker_refused: bool,
}

impl LeaderBroker {
    pub fn new(is_up: bool, is_blocked: bool, trouble: Option<&BrokerTrouble>) -> Self {
        Self {
            broker_up: is_up,
            broker_blocked: is_blocked,
            broker_error: trouble.map(|it| scrub(&it.cause)),
            broker_refused: trouble.is_some_and(|it| it.is_refusal),
        }
    }
}

impl Status {
    /// Why the leader has no broker, if it has said.
    pub fn broker_error(&self) -> Option<&str> {
        self.leader_report.as_ref()?.broker.broker_error.as_deref()
    }
}

#[derive(Serialize, JsonSchema, Clone)]
pub struct InboxStatus {
    pub queue: String,
    #[serde(flatten)]
    pub backlog: InboxBacklog,
    /// How many serve the queue. Like the stall, it is unknown without the grant on the table of leases.
    pub instances: Option<usize>,
    /// What its instances have found gone from the database in the last day.
    pub lost: Option<Loss>,
    pub stalled: Option<Stall>,
    /// For how long rows have been due with no sign of a worker.
    pub workers_idle_seconds: f64,
    /// The depth of the dead-letter queue, or else why the broker cannot be asked.
    pub dead_letters: Option<u32>,
    pub dead_letters_error: Option<String>,
    /// Of those dead letters that the inbox moved there itself.
    pub dead_letter_causes: Vec<CauseCount>,
}

/// `dead_letters` is all that comes from the broker.
pub async fn inbox_status(
    inbox: &InboxSettings,
    database: &Database,
    dead_letters: Depth,
) -> Result<InboxStatus, StoreError> {
    let backlog = InboxRows::new(database, Some(&inbox.queue)).count().await?;
    let instances = if_granted(InboxLeases::new(database, inbox).read().await)?;
    let lost = if_granted(Tallies::new(database, &inbox.queue).recent_loss().await)?.flatten();
    let mut dead_letter_causes = Vec::new();
    if let Ok(depth @ 1..) = dead_letters {
        let causes = DeadLetterCauses::new(database, &inbox.queue).of_newest(depth).await;
        dead_letter_causes = if_granted(causes)?.unwrap_or_default();
    }
    Ok(InboxStatus {
        lost,
        workers_idle_seconds: workers_idle_seconds(inbox, database, &backlog).await?,
        dead_letters: dead_letters.as_ref().ok().copied(),
        dead_letters_error: dead_letters.err().map(|cause| scrub(&cause)),
        dead_letter_causes,
        queue: inbox.queue.clone(),
        backlog,
        instances: instances.as_ref().map(Vec::len),
        stalled: instances.into_iter().flatten().find_map(|it| it.stall),
    })
}

/// The inbox works without the grants on its side tables, and `doctor` asks for them.
fn if_granted<T>(result: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match result {
        Err(error) if error.kind == ErrorKind::Setup => Ok(None),
        result => result.map(Some),
    }
}

/// A row's age does not tell: one that was held for a day is due only since its key was freed, by a worker,
/// a skip or a retry.
async fn workers_idle_seconds(
    inbox: &InboxSettings,
    database: &Database,
    backlog: &InboxBacklog,
) -> Result<f64, StoreError> {
    let due_for = backlog.oldest_due_seconds;
    let Some(first_due) = backlog.first_due.filter(|_| due_for > SHORT_WAIT.as_secs_f64()) else {
        return Ok(due_for);
    };
    let queue = Some(inbox.queue.as_str());
    let since_processing =
        InboxRows::new(database, queue).micros_since_processing(first_due).await?;
    let since_retry =
        if_granted(AuditLog::of_inbox(database, queue).micros_since(Action::Retry).await)?;
    let signs = since_processing.into_iter().chain(since_retry.flatten());
    Ok(signs.map(|micros| micros.max(0) as f64 / 1e6).fold(due_for, f64::min))
}

pub async fn status(outbox: &OutboxSettings, database: &Database) -> Result<Status, StoreError> {
    let leases = Leases::new(database);
    // A second wait for a database that is down would tell nothing more.
    let backlog = match TotalBacklog::new(database, &outbox.sources).count().await {
        Err(error) if error.kind != ErrorKind::Outage => {
            let stall = leases.read().await.ok().and_then(|lease| stall(outbox, &lease, None));
            return Err(match stall {
                Some(Stall { stage, seconds, .. }) => error.about(format!(
                    "the outbox is stalled for {seconds}s at stage {stage}, and cannot be counted"
                )),
                None => error,
            });
        }
        backlog => backlog?,
    };
    let lease = leases.read().await?;
    let report = LeaderReport {
        broker: LeaderBroker::new(
            lease.report.has_broker,
            lease.report.is_blocked,
            lease.report.broker_trouble.as_ref(),
        ),
        delivered: lease.report.delivered,
        at: lease.renewed_at as f64 / 1e6,
    };
    Ok(Status {
        name: outbox.name.clone(),
        receipts: ReceiptStatus::read(outbox, database, &lease).await?,
        stalled: stall(outbox, &lease, Some(&backlog)),
        unwritable: lease.report.trouble.unwritable.filter(|_| lease.is_live),
        backlog,
        leader: lease.is_live.then_some(lease.term.holder),
        leader_report: lease.is_live.then_some(report),
        paused: lease.paused,
    })
}

/// The leader's word for it. With no leader, due rows that have waited as long say the same.
pub(super) fn stall(
    outbox: &OutboxSettings,
    lease: &Lease,
    backlog: Option<&Backlog>,
) -> Option<Stall> {
    if lease.is_live || lease.paused {
        return lease.report.trouble.stall.clone().filter(|_| !lease.paused);
    }
    let due_for = backlog?.due.oldest.as_secs_f64() - outbox.relay.compensate_after.as_secs_f64();
    // Where a source cannot tell its rows' age, they may have waited since the last leader left.
    let unknown = if lease.renewed_at > 0 { f64::INFINITY } else { 0.0 };
    let waiting = backlog?.sources.iter().filter(|source| source.pending > Some(0));
    let due_for =
        waiting.map(|it| it.oldest_pending_seconds.unwrap_or(unknown)).fold(due_for, f64::max);
    let waited = due_for.min(lease.unrenewed.as_secs_f64());
    let cause = "rows are due, and no instance holds the lease".to_owned();
    (waited >= outbox.relay.stall_timeout.as_secs_f64()).then_some(Stall {
        stage: Stage::Lease,
        cause,
        seconds: waited as u64,
    })
}
