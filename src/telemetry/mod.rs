//! What the relay tells the outside about itself.

mod condition;
mod health;
mod logs;
mod metrics;
mod traces;

pub use condition::{Condition, LastError};
pub use health::{Health, InboxHealth, OutboxHealth, TopologyHealth};
pub use logs::{LogQueue, start_logging};
pub use metrics::{InboxMetrics, Metrics, OutboxMetrics};
pub use traces::{Collector, Reception, Traces};
