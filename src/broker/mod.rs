//! RabbitMQ: staying connected, publishing, and learning what became of each message.

mod channel;
mod confirms;
mod encode;
mod link;
mod publisher;
mod supervisor;

pub use link::BrokerError;
pub use publisher::Publisher;
pub use supervisor::{BrokerState, stay_connected};
