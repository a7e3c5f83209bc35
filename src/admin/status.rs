//! How an outbox or an inbox stands, read from its tables alone.

use serde::Serialize;

use crate::config::{InboxSettings, OutboxSettings};
use crate::domain::backlog::{Backlog, InboxBacklog};
use crate::domain::stall::{Stage, Stall};
use crate::domain::tally::Loss;
use crate::domain::trouble::Unwritable;
use crate::store::{
    Database, ErrorKind, InboxLeases, InboxRows, Lease, Leases, StoreError, Tallies, TotalBacklog,
};

#[derive(Serialize)]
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
}

/// What the leader said of itself when it last renewed its lease.
#[derive(Serialize)]
pub struct LeaderReport {
    broker_up: bool,
    broker_blocked: bool,
    /// Since that instance started.
    delivered: i64,
    /// Unix seconds, on the database's clock.
    at: f64,
}

#[derive(Serialize)]
pub struct InboxStatus {
    pub queue: String,
    #[serde(flatten)]
    pub backlog: InboxBacklog,
    /// How many serve the queue. Like the stall, it is unknown without the grant on the table of leases.
    pub instances: Option<usize>,
    /// What its instances have found gone from the database in the last day.
    pub lost: Option<Loss>,
    pub stalled: Option<Stall>,
}

pub async fn inbox_status(
    inbox: &InboxSettings,
    database: &Database,
) -> Result<InboxStatus, StoreError> {
    let backlog = InboxRows::new(database, Some(&inbox.queue)).count().await?;
    let instances = match InboxLeases::new(database, inbox).read().await {
        // The inbox works without the grant on this table, and `doctor` asks for it.
        Err(error) if error.kind == ErrorKind::Setup => None,
        instances => Some(instances?),
    };
    let lost = match Tallies::new(database, &inbox.queue).recent_loss().await {
        Err(error) if error.kind == ErrorKind::Setup => None,
        lost => lost?,
    };
    Ok(InboxStatus {
        lost,
        queue: inbox.queue.clone(),
        backlog,
        instances: instances.as_ref().map(Vec::len),
        stalled: instances.into_iter().flatten().find_map(|it| it.stall),
    })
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
        broker_up: lease.report.has_broker,
        broker_blocked: lease.report.is_blocked,
        delivered: lease.report.delivered,
        at: lease.renewed_at as f64 / 1e6,
    };
    Ok(Status {
        name: outbox.name.clone(),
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
