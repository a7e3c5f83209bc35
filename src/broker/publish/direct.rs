//! Publishes straight to one queue, for a repair or a replay.

use std::sync::Arc;
use std::time::Duration;

use super::{Connection, Publisher};
use crate::broker::error::{BrokerError, BrokerErrorKind, outage};
use crate::config::BrokerSettings;
use crate::domain::message::{Message, Outcome};
use crate::domain::window::{Isolation, Publish};
use crate::telemetry::LastError;

/// It has a connection of its own, since a queue without a majority stalls a whole connection.
pub struct DirectPublisher {
    connection: Arc<Connection>,
    publisher: Publisher,
    last_error: LastError,
}

impl DirectPublisher {
    /// Connects to the first node that answers.
    pub async fn connect(
        settings: &BrokerSettings,
        confirm_timeout: Duration,
    ) -> Result<Self, BrokerError> {
        let mut failure = outage("broker.url names no node");
        for node in &settings.nodes {
            match Connection::open(node, settings, None).await {
                Ok(connection) => {
                    let last_error = LastError::default();
                    let publisher = Publisher::new(confirm_timeout, last_error.clone());
                    return Ok(Self { connection: connection.into(), publisher, last_error });
                }
                Err(_) if failure.kind == BrokerErrorKind::Setup => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// Publishes in order, and gives each message's outcome by its row's id.
    pub async fn publish(
        &mut self,
        messages: Vec<Message>,
        isolation: Isolation,
    ) -> Vec<(i64, Outcome)> {
        let count = messages.len();
        for message in messages {
            self.publisher
                .publish(&self.connection, Publish { message: message.into(), isolation });
        }
        let mut outcomes = Vec::new();
        while outcomes.len() < count {
            outcomes.extend(self.publisher.outcomes().await);
        }
        outcomes
    }

    /// Why messages were interrupted.
    pub fn last_error(&self) -> String {
        self.last_error.get().map_or("the connection to the broker ended".to_owned(), |it| it.cause)
    }

    pub fn is_usable(&self) -> bool {
        self.connection.is_connected() && !self.connection.is_retired()
    }

    pub async fn close(self) {
        self.connection.close().await;
    }
}
