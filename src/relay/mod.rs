//! Relaying one outbox: stand by, lead, and move rows to the broker while leading.

mod gauges;
mod leadership;
mod pump;
mod reader;
mod share;
mod sweep;
mod waker;
mod worker;
mod writer;

use std::sync::Arc;

use tokio::sync::watch;

pub use leadership::relay;
pub use share::Share;

use crate::broker::BrokerState;
use crate::config::OutboxSettings;
use crate::store::Pool;
use crate::telemetry::OutboxMetrics;

/// All that the parts of one outbox's relay share.
pub struct Outbox<'a> {
    pub settings: &'a OutboxSettings,
    pub metrics: Arc<OutboxMetrics>,
    pub pool: Arc<Pool>,
    pub broker: watch::Receiver<BrokerState>,
    pub share: &'a Share,
    /// A fault in the set-up ends the run, if it is there from the start.
    pub is_strict: bool,
    /// Migrate before relaying.
    pub migrate: bool,
    /// Stop once nothing is due or in flight.
    pub drain: bool,
}
