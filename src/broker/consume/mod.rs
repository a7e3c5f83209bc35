//! One consumer on one queue, with manual acks. When it ends, the broker takes back all unacked.

mod copy;
mod decode;
mod look;
mod redrive;

use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use lapin::options::BasicAckOptions;
use lapin::{Channel, Confirmation, Consumer};
use tokio::time::{sleep, timeout};

pub use self::copy::UNSENDABLE;
use self::copy::{properties_of_copy, publish_copy};
use self::decode::{decode, ordering_key, own_name, predecessor, receipt_request, traced};
pub(super) use self::decode::{header_object, other_properties};
use crate::broker::client::{Client, answer, look_at, short};
use crate::broker::connection::Gate;
use crate::broker::error::{BrokerError, outage};
use crate::config::{BrokerNode, BrokerSettings};
use crate::domain::message::trace::{Parent, TracedMessage};
use crate::domain::receipts::gate::Chained;
use crate::domain::receipts::wire::{MessageName, Request};
use crate::domain::received::Received;
use crate::domain::topology::dead_letter_queue;

/// A batch's statement stays within MySQL 5.7's default packet size.
pub const BATCH_BYTES: usize = 1 << 20;
/// Beyond the message that is on its way in.
const READ_AHEAD_BYTES: usize = 4 << 20;
/// Each second, whatever is waiting: lapin takes a connection that reads nothing for dead. It is more
/// than a TLS record.
const TRICKLE_BYTES: usize = 20 << 10;
const LAST_WORD_TIMEOUT: Duration = Duration::from_secs(1);

/// For each header, and for the rest of a decoded message beside its body.
const BYTES_PER_HEADER: usize = 200;
const BYTES_PER_MESSAGE: usize = 1000;

pub struct Delivery {
    message: lapin::message::Delivery,
    /// It was turned away, and is stored after all.
    is_acked: bool,
}

impl Delivery {
    pub fn received(&self) -> Received<'_> {
        decode(&self.message)
    }

    pub fn body(&self) -> &[u8] {
        &self.message.data
    }

    /// Of its body.
    pub fn size(&self) -> usize {
        self.body().len()
    }

    pub fn is_acked(&self) -> bool {
        self.is_acked
    }

    pub fn has_key_and_priority(&self) -> bool {
        self.message.properties.priority().is_some_and(|it| it > 0)
            && ordering_key(&self.message).is_some()
    }

    pub fn traced(&self) -> Option<(Parent, TracedMessage)> {
        traced(&self.message)
    }

    pub fn receipt_request(&self) -> Option<Request<'_>> {
        receipt_request(&self.message)
    }

    /// The message that must be stored before it, from this queue.
    pub fn predecessor(&self, queue: &str) -> Option<MessageName> {
        predecessor(&self.message, queue)
    }
}

impl Chained for Delivery {
    fn name(&self) -> Option<MessageName> {
        own_name(&self.message)
    }

    fn footprint(&self) -> usize {
        let headers = self.message.properties.headers().iter().flat_map(|it| it.inner().values());
        let texts = headers
            .map(|it| BYTES_PER_HEADER + it.as_long_string().map_or(0, |it| it.as_bytes().len()));
        BYTES_PER_MESSAGE + self.size() + texts.sum::<usize>()
    }
}

pub struct Subscription {
    client: Client,
    channel: Channel,
    consumer: Consumer,
    gate: Arc<Gate>,
    queue: String,
    /// For dead letters. An alarm would stop the acks too on a connection that publishes.
    publisher: Option<Client>,
    settings: BrokerSettings,
}

fn keep_alive(gate: Arc<Gate>) -> Arc<Gate> {
    let watched = Arc::downgrade(&gate);
    tokio::spawn(async move {
        while watched
            .upgrade()
            .inspect(|gate| gate.allow(|credit| credit.max(TRICKLE_BYTES)))
            .is_some()
        {
            sleep(Duration::from_secs(1)).await;
        }
    });
    gate
}

impl Subscription {
    pub fn node(&self) -> &BrokerNode {
        &self.client.node
    }
    pub async fn open(
        settings: &BrokerSettings,
        queue: &str,
        prefetch: u16,
    ) -> Result<Self, BrokerError> {
        let mut client = Client::connect(settings).await?;
        let subscribing = async {
            client.refuse_stream(queue).await?;
            let channel = client.channel().await?;
            answer(channel.basic_qos(prefetch, Default::default())).await?;
            client.connection.gate().allow(|_| READ_AHEAD_BYTES);
            let consuming = channel.basic_consume(
                short(queue)?,
                "".into(),
                Default::default(),
                Default::default(),
            );
            Ok((answer(consuming).await?, channel))
        };
        match subscribing.await {
            Ok((consumer, channel)) => Ok(Self {
                gate: keep_alive(client.connection.gate()),
                client,
                channel,
                consumer,
                queue: queue.to_owned(),
                publisher: None,
                settings: settings.clone(),
            }),
            Err(error) => {
                client.close().await;
                Err(error)
            }
        }
    }

    /// What has arrived, in the queue's order. Empty if nothing came in time. Safe to cancel.
    pub async fn next_batch(
        &mut self,
        most: usize,
        patience: Duration,
    ) -> Result<Vec<Delivery>, BrokerError> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut next = timeout(patience, self.next()).await.ok();
        while let Some(delivery) = next {
            let cancelled = || outage("the consumer was cancelled, as when its queue is deleted");
            let delivery = delivery.ok_or_else(cancelled)??;
            bytes += delivery.data.len();
            batch.push(Delivery { message: delivery, is_acked: false });
            let has_room = batch.len() < most && bytes < BATCH_BYTES;
            next = if has_room { self.consumer.next().now_or_never() } else { None };
        }
        self.gate.allow(|credit| READ_AHEAD_BYTES.min(credit.saturating_add(bytes)));
        self.require_open().await.map(|()| batch)
    }

    /// Reads on for as long as no whole message is waiting.
    async fn next(&mut self) -> Option<lapin::Result<lapin::message::Delivery>> {
        loop {
            if let Some(next) = self.consumer.next().now_or_never() {
                return next;
            }
            self.gate.allow(|_| READ_AHEAD_BYTES);
            tokio::select! {
                next = self.consumer.next() => return next,
                () = self.gate.has_shut() => {}
            }
        }
    }

    /// Otherwise the broker has taken back all that is unacked.
    pub async fn require_open(&mut self) -> Result<(), BrokerError> {
        if self.channel.status().connected() {
            return Ok(());
        }
        Err(self.last_word().await.unwrap_or_else(|| outage("the connection closed")))
    }

    /// Why the channel closed, which only the consumer is told, after all that came before.
    async fn last_word(&mut self) -> Option<BrokerError> {
        while let Ok(Some(delivery)) = timeout(LAST_WORD_TIMEOUT, self.consumer.next()).await {
            if let Err(error) = delivery {
                return Some(error.into());
            }
        }
        None
    }

    pub async fn ack(
        &mut self,
        delivery: &Delivery,
        and_all_before: bool,
    ) -> Result<(), BrokerError> {
        if delivery.is_acked {
            return Ok(());
        }
        let options = BasicAckOptions { multiple: and_all_before };
        match answer(self.channel.basic_ack(delivery.message.delivery_tag, options)).await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.last_word().await.unwrap_or(error)),
        }
    }

    /// For a message that may still be stored. Any later ack of it does nothing.
    pub async fn ack_early(&mut self, delivery: &mut Delivery) -> Result<(), BrokerError> {
        self.ack(delivery, false).await?;
        delivery.is_acked = true;
        Ok(())
    }

    pub fn can_copy(&self, delivery: &Delivery) -> bool {
        properties_of_copy(&delivery.message, Some(""), self.client.frame_max()).is_some()
    }

    /// Puts a copy in the dead-letter queue, and succeeds once that is safe there.
    pub async fn dead_letter(
        &mut self,
        delivery: &Delivery,
        error: &str,
    ) -> Result<(), BrokerError> {
        let queue = dead_letter_queue(&self.queue);
        let properties =
            properties_of_copy(&delivery.message, Some(error), self.client.frame_max())
                .ok_or_else(|| outage(UNSENDABLE))?;
        // After a failure it is dropped, so that a late confirm or return is taken for nothing.
        let mut publisher = match self.publisher.take() {
            Some(publisher) => publisher,
            None => Client::connect(&self.settings).await?,
        };
        let channel = publisher.channel().await?;
        let name = short(&queue)?;
        let confirm = answer(publish_copy(&channel, &name, &delivery.message, properties)).await?;
        let confirmation = answer(confirm).await?;
        self.publisher = Some(publisher);
        match confirmation {
            Confirmation::Ack(None) => Ok(()),
            Confirmation::Ack(Some(_)) => {
                Err(outage(format!("queue {queue:?} does not exist")).with_remedy("declare it"))
            }
            _ => Err(outage(format!("queue {queue:?} is full or failing"))),
        }
    }

    pub async fn is_queue_empty(&self) -> Result<bool, BrokerError> {
        Ok(look_at(&self.channel, &self.queue).await?.ready == 0)
    }

    pub async fn close(self) {
        self.client.close().await;
        if let Some(publisher) = self.publisher {
            publisher.close().await;
        }
    }
}
