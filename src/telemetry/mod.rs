//! What the relay tells the outside about itself.

mod condition;
mod counters;
mod health;
mod logs;
mod metrics;
mod traces;

pub use condition::{Condition, LastError};
pub use counters::{InboxMetrics, OutboxMetrics};
pub use health::{Health, InboxHealth, Monitor, OutboxHealth, TopologyHealth};
pub use logs::{LogQueue, set_log_level, start_logging};
pub use metrics::Metrics;
pub use traces::{Collector, Reception, Traces};
