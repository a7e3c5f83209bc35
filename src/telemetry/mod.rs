//! What the relay tells the outside about itself.

mod condition;
mod logs;
mod metrics;

pub use condition::Condition;
pub use logs::start_logging;
pub use metrics::{Metrics, OutboxMetrics};
