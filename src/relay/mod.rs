//! Relaying one outbox: stand by, lead, and move rows to the broker while leading.

mod gauges;
mod leadership;
mod pump;
mod reader;
mod sweep;
mod waker;
mod worker;
mod writer;

use std::sync::Arc;

use tokio::sync::watch;

pub use leadership::relay;

use crate::broker::BrokerState;
use crate::config::Settings;
use crate::telemetry::OutboxMetrics;

/// All that the parts of one outbox's relay share.
pub struct Outbox<'a> {
    pub settings: &'a Settings,
    pub metrics: Arc<OutboxMetrics>,
    pub broker: watch::Receiver<BrokerState>,
    /// Migrate before relaying.
    pub migrate: bool,
    /// Stop once nothing is due or in flight.
    pub drain: bool,
}
