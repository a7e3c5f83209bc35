//! How an outbox stands, read from its tables alone.

use serde::Serialize;

use crate::domain::backlog::Backlog;
use crate::store::{Store, StoreError};

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    #[serde(flatten)]
    pub backlog: Backlog,
    /// The instance that holds the lease, if any does.
    pub leader: Option<String>,
    pub leader_report: Option<LeaderReport>,
    pub paused: bool,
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

pub async fn status(name: &str, store: &mut Store) -> Result<Status, StoreError> {
    let backlog = store.backlog().await?;
    let lease = store.lease().await?;
    let report = LeaderReport {
        broker_up: lease.report.has_broker,
        broker_blocked: lease.report.is_blocked,
        delivered: lease.report.delivered,
        at: lease.renewed_at as f64 / 1e6,
    };
    Ok(Status {
        name: name.to_owned(),
        backlog,
        leader: lease.is_live.then_some(lease.term.holder),
        leader_report: lease.is_live.then_some(report),
        paused: lease.paused,
    })
}
