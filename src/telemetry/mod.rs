//! What the relay tells the outside about itself.

mod condition;
mod logs;
mod metrics;
mod readings;

pub use condition::{Condition, LastError};
pub use logs::{LogQueue, start_logging};
pub use metrics::Metrics;
pub use readings::{Flag, InboxMetrics, OutboxMetrics};
