//! RabbitMQ: connections, publishing with confirms, consuming, and topology.

mod channel;
mod client;
mod confirms;
mod copy;
mod decode;
mod encode;
mod link;
mod publisher;
mod redrive;
mod socket;
mod subscription;
mod supervisor;
mod topology;

pub use channel::SILENT;
pub use client::Client;
pub use copy::UNSENDABLE;
pub use link::BrokerError;
pub use publisher::Publisher;
pub use subscription::{Delivery, Subscription};
pub use supervisor::{BrokerState, stay_connected};
pub use topology::{Declarer, Standing, Verdict};
