//! A connection for one task, with a deadline on every wait.

use std::time::Duration;

use lapin::Channel;
use lapin::options::{ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable, ShortString};
use tokio::time::timeout;

use super::connection::Connection;
use super::error::{BrokerError, BrokerErrorKind, NOT_FOUND, PRECONDITION_FAILED, outage};
use super::publish;
use crate::config::{BrokerNode, BrokerSettings};
use crate::domain::topology::dead_letter_queue;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Client {
    pub(super) connection: Connection,
    pub(super) node: BrokerNode,
    settings: BrokerSettings,
    channel: Option<Channel>,
}

impl Client {
    /// Connects to the first node that answers.
    pub async fn connect(settings: &BrokerSettings) -> Result<Self, BrokerError> {
        let mut failure = outage("broker.url names no node");
        for node in &settings.nodes {
            match Connection::open(node, settings).await {
                Ok(connection) => {
                    return Ok(Self {
                        connection,
                        node: node.clone(),
                        settings: settings.clone(),
                        channel: None,
                    });
                }
                Err(_) if failure.kind == BrokerErrorKind::Setup => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    /// A channel in confirm mode. It, or the whole connection, is replaced if a refusal closed it.
    pub(super) async fn channel(&mut self) -> Result<Channel, BrokerError> {
        if !self.connection.is_connected() {
            *self = Self::connect(&self.settings).await?;
        }
        if let Some(channel) = self.channel.as_ref().filter(|channel| channel.status().connected())
        {
            return Ok(channel.clone());
        }
        let channel = answer(self.connection.amqp.create_channel()).await?;
        answer(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(self.channel.insert(channel).clone())
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_connected()
    }

    pub(super) fn frame_max(&self) -> usize {
        self.connection.amqp.configuration().frame_max() as usize
    }

    pub async fn look_at(&mut self, queue: &str) -> Result<QueueState, BrokerError> {
        look_at(&self.channel().await?, queue).await
    }

    /// The depth of this queue's dead-letter queue, or `None` if it has none.
    pub async fn count_dead_letters(&mut self, queue: &str) -> Result<Option<u32>, BrokerError> {
        match self.look_at(&dead_letter_queue(queue)).await {
            Err(error) if error.kind == BrokerErrorKind::Refused(NOT_FOUND) => Ok(None),
            found => Ok(Some(found?.ready)),
        }
    }

    /// Fails if it is a stream. AMQP cannot ask for a queue's type, but only a stream takes an offset.
    pub async fn refuse_stream(&mut self, queue: &str) -> Result<(), BrokerError> {
        let channel = self.channel().await?;
        let mut offset = FieldTable::default();
        offset.insert("x-stream-offset".into(), AMQPValue::LongString("next".into()));
        answer(channel.basic_qos(1, Default::default())).await?;
        match answer(channel.basic_consume(short(queue)?, "".into(), Default::default(), offset))
            .await
        {
            Err(error) if error.kind == BrokerErrorKind::Refused(PRECONDITION_FAILED) => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Err(self.explain_taken_offset(queue).await),
        }
    }

    /// Other brokers, such as LavinMQ, ignore the offset on any queue.
    async fn explain_taken_offset(&self, queue: &str) -> BrokerError {
        // The client library does not tell what the broker calls itself, and the relay's own connection does.
        let connection = match publish::Connection::open(&self.node, &self.settings, None).await {
            Ok(connection) => connection,
            Err(error) => return error,
        };
        connection.close().await;
        let (cause, remedy) = match connection.product.as_str() {
            "RabbitMQ" => (
                format!(
                    "queue {queue:?} is a stream, which keeps no record of acks, so an inbox would skip what arrived while it was away"
                ),
                "bind a quorum queue to the same exchange, and consume that",
            ),
            other => (
                format!(
                    "the broker is not RabbitMQ, and calls itself {other:?}; an inbox cannot tell whether its queues keep a record of acks"
                ),
                "use RabbitMQ for an inbox",
            ),
        };
        BrokerError::new(BrokerErrorKind::Setup, cause).with_remedy(remedy)
    }

    /// Publishes through the default exchange to a queue that does not exist, and awaits the confirm.
    pub(super) async fn publish_probe(&mut self) -> Result<(), BrokerError> {
        probe(&self.channel().await?).await
    }

    /// Whether an alarm stops publishers, which the broker tells only those who publish.
    pub async fn is_blocked(&mut self) -> Result<bool, BrokerError> {
        let channel = self.channel().await?;
        let mut probe = std::pin::pin!(probe(&channel));
        loop {
            match timeout(ANSWER_TIMEOUT / 200, &mut probe).await {
                _ if self.connection.is_blocked() => return Ok(true),
                // A refusal, for lack of permission, shows as well that the probe was read.
                Ok(Ok(_) | Err(BrokerError { kind: BrokerErrorKind::Refused(_), .. })) => {
                    return Ok(false);
                }
                Ok(Err(error)) => return Err(error),
                Err(_) => {}
            }
        }
    }

    pub async fn close(self) {
        self.connection.close().await;
    }
}

async fn probe(channel: &Channel) -> Result<(), BrokerError> {
    let nowhere = short(&format!("outbox-relay.probe.{}", uuid::Uuid::new_v4()))?;
    let publishing =
        channel.basic_publish("".into(), nowhere, Default::default(), &[], Default::default());
    answer(async { publishing.await?.await }).await.map(drop)
}

pub struct QueueState {
    /// The messages that no consumer has.
    pub ready: u32,
    pub consumers: u32,
}

pub(super) async fn look_at(channel: &Channel, queue: &str) -> Result<QueueState, BrokerError> {
    let passive = QueueDeclareOptions { passive: true, ..Default::default() };
    let queue = answer(channel.queue_declare(short(queue)?, passive, Default::default())).await?;
    Ok(QueueState { ready: queue.message_count(), consumers: queue.consumer_count() })
}

pub(super) async fn answer<T>(
    request: impl Future<Output = lapin::Result<T>>,
) -> Result<T, BrokerError> {
    let late = |_| {
        outage("no answer within 10s")
            .with_remedy("a queue may lack its majority, or an alarm may be on")
    };
    Ok(timeout(ANSWER_TIMEOUT, request).await.map_err(late)??)
}

pub(super) fn short(name: &str) -> Result<ShortString, BrokerError> {
    ShortString::try_new(name.to_owned())
        .map_err(|_| outage("a name is longer than AMQP's 255 bytes"))
}
