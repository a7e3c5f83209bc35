//! Relaying one outbox: stand by, lead, and move rows to the broker while leading.

mod balancer;
mod leadership;
mod maintenance;
mod pipeline;
mod receipts;
mod sources;

use std::sync::Arc;

use tokio::sync::watch;

pub use balancer::Balancer;
pub use leadership::{check_tables, relay};

use crate::broker::{BrokerState, Keeper};
use crate::config::OutboxSettings;
use crate::store::Database;
use crate::telemetry::{LastError, OutboxHealth, OutboxMetrics, Traces};

/// All that the parts of one outbox's relay share.
pub struct Outbox<'a> {
    pub settings: &'a OutboxSettings,
    pub health: Arc<OutboxHealth>,
    pub metrics: Arc<OutboxMetrics>,
    pub traces: Option<Traces>,
    pub broker_error: LastError,
    pub lease_error: LastError,
    pub database: Database,
    pub broker: watch::Receiver<BrokerState>,
    pub keeper: &'a Keeper,
    pub balancer: &'a Balancer,
    /// A fault in the set-up ends the run, if it is there from the start.
    pub is_strict: bool,
    /// Migrate before relaying.
    pub migrate: bool,
    /// Stop once nothing is due or in flight.
    pub drain: bool,
}
