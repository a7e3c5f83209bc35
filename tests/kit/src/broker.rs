//! An operator's and a consumer's view of RabbitMQ.

use std::sync::Mutex;

use futures_util::{StreamExt, stream};
use lapin::message::Delivery;
use lapin::options::{
    BasicAckOptions, BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ExchangeKind};

use crate::await_value;

pub const QUORUM: &[(&str, &str)] = &[("x-queue-type", "quorum")];

/// Connects for each operation, so that it works across restarts.
pub struct Broker {
    pub url: String,
    pub(crate) queues: Mutex<Vec<String>>,
    pub(crate) exchanges: Mutex<Vec<String>>,
}

impl Broker {
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned(), queues: Mutex::default(), exchanges: Mutex::default() }
    }

    pub async fn try_channel(&self) -> lapin::Result<Channel> {
        let opening = async {
            Connection::connect(&self.url, Default::default()).await?.create_channel().await
        };
        tokio::time::timeout(crate::DEADLINE / 3, opening).await.map_err(std::io::Error::from)?
    }

    pub async fn channel(&self) -> Channel {
        self.try_channel().await.expect("the broker is reachable")
    }

    pub async fn declare_exchange(&self, name: &str, internal: bool) {
        let options = ExchangeDeclareOptions { durable: true, internal, ..Default::default() };
        self.channel()
            .await
            .exchange_declare(name.into(), ExchangeKind::Topic, options, Default::default())
            .await
            .unwrap();
        self.exchanges.lock().unwrap().push(name.to_owned());
    }

    pub async fn delete_exchange(&self, name: &str) {
        self.channel().await.exchange_delete(name.into(), Default::default()).await.unwrap();
    }

    /// Arguments that read as numbers are sent as numbers.
    pub async fn declare_queue(&self, name: &str, arguments: &[(&str, &str)]) {
        let mut table = FieldTable::default();
        for (key, value) in arguments {
            table.insert(
                (*key).into(),
                value.parse().map_or_else(
                    |_| AMQPValue::LongString((*value).into()),
                    AMQPValue::LongLongInt,
                ),
            );
        }
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel().await.queue_declare(name.into(), options, table).await.unwrap();
        self.queues.lock().unwrap().push(name.to_owned());
    }

    /// Has a queue that the relay declares cleaned up too, with its dead-letter parts.
    pub fn own(&self, queue: &str) {
        self.queues.lock().unwrap().extend([queue.to_owned(), format!("{queue}.dlq")]);
        self.exchanges.lock().unwrap().extend([queue.to_owned(), format!("{queue}.dlx")]);
    }

    /// Straight to a queue, in order, and confirmed.
    pub async fn publish(
        &self,
        queue: &str,
        messages: impl IntoIterator<Item = (Vec<u8>, BasicProperties)>,
    ) {
        let channel = self.channel().await;
        channel.confirm_select(Default::default()).await.unwrap();
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let publish = async |(body, properties): (Vec<u8>, BasicProperties)| {
            let confirm =
                channel.basic_publish("".into(), queue.into(), options, &body, properties);
            assert_eq!(confirm.await.unwrap().await.unwrap(), Confirmation::Ack(None));
        };
        stream::iter(messages).for_each_concurrent(1000, publish).await;
    }

    pub async fn await_depth(&self, queue: &str, expected: usize) {
        await_value(&format!("messages in {queue}"), expected, async || self.depth(queue).await)
            .await;
    }

    /// Gives the number of messages that it held.
    pub async fn purge(&self, queue: &str) -> u32 {
        self.channel().await.queue_purge(queue.into(), Default::default()).await.unwrap()
    }

    pub async fn delete_queue(&self, name: &str) {
        self.channel().await.queue_delete(name.into(), Default::default()).await.unwrap();
    }

    pub async fn bind(&self, queue: &str, exchange: &str, pattern: &str) {
        self.channel()
            .await
            .queue_bind(
                queue.into(),
                exchange.into(),
                pattern.into(),
                Default::default(),
                Default::default(),
            )
            .await
            .unwrap();
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, pattern: &str) {
        self.channel()
            .await
            .queue_unbind(queue.into(), exchange.into(), pattern.into(), Default::default())
            .await
            .unwrap();
    }

    pub async fn depth(&self, queue: &str) -> usize {
        let options = QueueDeclareOptions { passive: true, ..Default::default() };
        self.channel()
            .await
            .queue_declare(queue.into(), options, Default::default())
            .await
            .unwrap()
            .message_count() as usize
    }

    /// Consumes and acks exactly `count` messages, waiting for them if need be.
    pub async fn consume(&self, queue: &str, count: usize, mut each: impl FnMut(Delivery)) {
        let channel = self.channel().await;
        channel.basic_qos(2000, Default::default()).await.unwrap();
        let mut consumer = channel
            .basic_consume(queue.into(), "".into(), Default::default(), Default::default())
            .await
            .unwrap();
        for received in 1..=count {
            let next = tokio::time::timeout(crate::DEADLINE, consumer.next()).await;
            let delivery = next
                .unwrap_or_else(|_| panic!("message {received} of {count} never reached {queue}"))
                .unwrap()
                .unwrap();
            if received % 500 == 0 || received == count || count < 5000 {
                delivery.ack(BasicAckOptions { multiple: true }).await.unwrap();
            }
            each(delivery);
        }
        channel.close(200, "done".into()).await.unwrap();
    }

    /// Takes all that is in a queue now.
    pub async fn take_all(&self, queue: &str) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        self.consume(queue, self.depth(queue).await, |delivery| deliveries.push(delivery)).await;
        deliveries
    }
}

/// A persistent message whose id is its body.
pub fn message(id: impl ToString) -> (Vec<u8>, BasicProperties) {
    let id = id.to_string();
    (id.clone().into(), BasicProperties::default().with_delivery_mode(2).with_message_id(id.into()))
}

pub fn body(delivery: &Delivery) -> String {
    String::from_utf8(delivery.data.clone()).unwrap()
}

pub fn message_id(delivery: &Delivery) -> String {
    delivery.properties.message_id().as_ref().expect("a message id").to_string()
}

pub fn text_header(delivery: &Delivery, name: &str) -> String {
    header(delivery, name).and_then(AMQPValue::as_long_string).expect(name).to_string()
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}
