//! Reads the first messages of a dead-letter queue, and leaves them there.
//!
//! AMQP cannot peek. A message has to be fetched and given back, which a quorum queue counts as a delivery;
//! past its delivery limit it drops the message. A policy can set that limit, and no client can see it.
//! So a message is given back once at most. If one has been before, the look instead replaces every
//! message of the queue with a copy, in order, and the copies count from zero.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use lapin::message::Delivery;
use tokio::time::{sleep, timeout};

use super::copy::{ERROR_HEADER, UNSENDABLE, origin_of_dead_letter};
use super::decode::{as_str, ordering_key, origin, text_header};
use super::redrive::Move;
use crate::broker::client::{Client, answer, short};
use crate::broker::error::BrokerError;
use crate::domain::dead_letters::{DeadLetter, explain_death};
use crate::domain::topology::dead_letter_queue;

/// For a message to come, or to be back in its queue. Another consumer may have taken it.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(10);

impl Client {
    /// Gives the depth of this queue's dead-letter queue, and its first messages.
    pub async fn look_at_dead_letters(
        &mut self,
        queue: &str,
        limit: u16,
    ) -> Result<(u32, Vec<DeadLetter>), BrokerError> {
        let source = dead_letter_queue(queue);
        self.take_turn_at(&source).await?;
        let depth = self.look_at(&source).await?.ready;
        if depth == 0 {
            return Ok((depth, Vec::new()));
        }
        self.publish_probe().await.map_err(|error| {
            error.with_remedy("a look may have to put copies back, so it needs write permission on amq.default, and no alarm")
        })?;
        let fetched =
            self.fetch_first(&source, limit.min(depth.try_into().unwrap_or(u16::MAX))).await?;
        let letters = fetched.iter().map(describe).collect();
        if fetched.iter().any(was_given_back) {
            let renewal = Move { from: &source, to: &source, count: depth, fetched };
            if let uncopied @ 1.. = self.move_messages(renewal, drop).await? {
                tracing::warn!(
                    "each look uses up a delivery of {uncopied} message(s) in {source:?}, since {UNSENDABLE}; move them with another client"
                );
            }
        } else {
            self.give_back(&source, depth).await?;
        }
        Ok((depth, letters))
    }

    /// Through one consumer, since a quorum queue takes back messages that were fetched one by one in any order.
    async fn fetch_first(
        &mut self,
        queue: &str,
        count: u16,
    ) -> Result<VecDeque<Delivery>, BrokerError> {
        let channel = self.channel().await?;
        answer(channel.basic_qos(count, Default::default())).await?;
        let consuming =
            channel.basic_consume(short(queue)?, "".into(), Default::default(), Default::default());
        let mut consumer = answer(consuming).await?;
        let mut fetched = VecDeque::new();
        while fetched.len() < count.into()
            && let Ok(Some(delivery)) = timeout(PATIENCE, consumer.next()).await
        {
            fetched.push_back(delivery?);
        }
        answer(channel.basic_cancel(consumer.tag(), Default::default())).await?;
        Ok(fetched)
    }

    /// Closing the channel puts the messages back at the front, where a nack may put them at the back. The
    /// broker does that afterwards, and the next look or redrive must not begin before it has.
    async fn give_back(&mut self, queue: &str, depth: u32) -> Result<(), BrokerError> {
        answer(self.channel().await?.close(200, "done".into())).await?;
        let started = Instant::now();
        while self.look_at(queue).await?.ready < depth && started.elapsed() < PATIENCE {
            sleep(POLL).await;
        }
        Ok(())
    }
}

/// Only a quorum queue counts deliveries.
fn was_given_back(message: &Delivery) -> bool {
    let headers = message.properties.headers().as_ref();
    message.redelivered && headers.is_some_and(|it| it.contains_key("x-delivery-count"))
}

fn describe(message: &Delivery) -> DeadLetter {
    let own_cause = text_header(&message.properties, ERROR_HEADER);
    let (exchange, routing_key) = origin_of_dead_letter(message)
        .filter(|_| own_cause.is_none())
        .unwrap_or_else(|| origin(message));
    let cause = own_cause.map(Into::into).or_else(|| last_death(message).map(explain_death));
    DeadLetter {
        cause: cause
            .unwrap_or("unknown: it has neither an x-outbox-error nor an x-death header".into()),
        exchange: exchange.into(),
        routing_key: routing_key.into(),
        message_id: message.properties.message_id().as_ref().map(ToString::to_string),
        ordering_key: ordering_key(message).map(Into::into),
        body_bytes: message.data.len(),
    }
}

/// The reason for which the broker last dead-lettered it.
fn last_death(message: &Delivery) -> Option<&str> {
    let deaths = message.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
    as_str(deaths.as_slice().first()?.as_field_table()?.inner().get("reason")?)
}
