//! A valid message, where it goes, and what the broker can say about it.

pub mod age;
pub mod attributes;
pub mod builder;
pub mod formats;
pub mod resend;
pub mod routes;
pub mod timing;
pub mod trace;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};

use self::attributes::{Headers, Properties, check_headers};
use self::timing::Deadline;
use super::failure::{Failure, FailureKind};
use super::receipts::chain::Link;
use super::receipts::wire::AFTER_HEADER;

/// Holds the row's id, by which a returned message is matched to its publish.
pub const ID_HEADER: &str = "x-outbox-id";
pub const KEY_HEADER: &str = "x-outbox-key";
/// A copy travels by the default exchange, so these keep the way that the original came.
pub const EXCHANGE_HEADER: &str = "x-outbox-exchange";
pub const ROUTING_KEY_HEADER: &str = "x-outbox-routing-key";
pub const CC_HEADER: &str = "x-outbox-cc";
pub const PRIORITY_REORDERS: &str = "a queue that honours priorities, as every quorum queue does from RabbitMQ 4.0, \
    lets a message overtake an earlier one of its key that has a lower priority";
/// Room for what the broker adds on a redelivery or a dead-lettering. It sends the frame even if
/// that makes it too large, and the consumer's connection then ends.
pub const BROKER_HEADER_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Destination {
    pub exchange: String,
    pub routing_key: String,
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exchange {:?}, routing key {:?}", self.exchange, self.routing_key)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub row_id: i64,
    pub destination: Arc<Destination>,
    pub message_id: String,
    pub inserted_at: DateTime<Utc>,
    pub ordering_key: Option<String>,
    pub headers: Headers,
    pub properties: Properties,
    pub body: Vec<u8>,
    pub deadline: Option<Deadline>,
    /// The size of the frame that carries the headers and properties.
    pub header_frame_size: usize,
}

impl Message {
    pub fn size(&self) -> usize {
        self.body.len() + self.header_frame_size
    }

    /// For the relay's own headers, once the message has been measured.
    fn add_header(&mut self, name: &str, value: serde_json::Value) {
        let header = Headers::from_iter([(name.to_owned(), value)]);
        self.header_frame_size += check_headers(&header).unwrap_or_default();
        self.headers.extend(header);
    }

    /// Says which message comes before it at each of these queues.
    pub fn name_predecessors<'a>(&mut self, links: impl Iterator<Item = (&'a str, &'a Link)>) {
        let names = links.map(|(queue, link)| (queue.to_owned(), link.name().0.into()));
        let names = Headers::from_iter(names);
        if !names.is_empty() {
            self.add_header(AFTER_HEADER, names.into());
        }
    }
}

/// How long a message may be on its way unseen, in the buffers of proxies ahead of a link of 50 kB/s.
pub fn transit_time(bytes: usize) -> Duration {
    Duration::from_micros(bytes as u64 * 20)
}

/// The end of one publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    Returned(Arc<str>),
    Nacked,
    /// The broker turned down this very message.
    Refused(Refusal),
    TimedOut,
    /// The channel or connection ended first. The message may or may not be queued.
    Interrupted(Option<Suspicion>),
}

/// What the broker closed with an error while the message was in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suspicion {
    Channel,
    Connection,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub scope: RefusalScope,
    pub cause: Arc<str>,
}

/// Which other messages the broker would refuse for the same reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalScope {
    Exchange,
    RoutingKey,
    Message,
    /// One message, which ends the connection.
    Connection,
}

impl Suspicion {
    /// What a row's last failure says that it may close at its next try.
    pub fn after(kind: FailureKind) -> Option<Self> {
        match kind {
            FailureKind::Refused => Some(Self::Channel),
            FailureKind::EndedConnection => Some(Self::Connection),
            _ => None,
        }
    }
}

impl Refusal {
    pub fn failure(&self) -> Failure {
        let kind = match self.scope {
            RefusalScope::Exchange => FailureKind::ExchangeRefused,
            RefusalScope::Connection => FailureKind::EndedConnection,
            RefusalScope::RoutingKey | RefusalScope::Message => FailureKind::Refused,
        };
        kind.because(&self.cause)
    }
}
