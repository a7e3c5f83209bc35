//! RabbitMQ: connections, publishing with confirms, consuming, and topology.

mod client;
mod connection;
mod consume;
mod encode;
mod error;
mod keeper;
mod publish;
mod receipts;
mod supervisor;
mod topology;
mod wire;

pub use client::Client;
pub use consume::{BATCH_BYTES, Delivery, Subscription, UNSENDABLE};
pub use error::{BrokerError, BrokerErrorKind, NOT_FOUND};
pub use keeper::Keeper;
pub use publish::{DirectPublisher, Publisher, SILENT};
pub use supervisor::{BrokerState, stay_connected};
pub use topology::{Declared, Standing};
pub use wire::on_the_wire;
