//! Moves dead letters back to their queue. Each is acked only after its copy is safe.

use std::collections::{HashSet, VecDeque};

use std::time::{Duration, Instant, SystemTime};

use chrono::{DateTime, Utc};
use lapin::Confirmation;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicGetOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use tokio::time::sleep;

use super::copy::{ERROR_HEADER, UNSENDABLE, properties_of_copy, publish_copy};
use super::decode::{deadline, ordering_key, text_header};
use crate::broker::client::{Client, answer, look_at, short};
use crate::broker::error::{BrokerError, BrokerErrorKind, RESOURCE_LOCKED, outage};
use crate::domain::dead_letters::Redriven;
use crate::domain::message::attributes::MAX_EXPIRATION_MS;
use crate::domain::message::timing::time_left;
use crate::domain::topology::dead_letter_queue;

/// Once 32 acks are on their way to a quorum queue, the broker holds further ones back, and forgets
/// them if the channel closes. Two batches stay below that, and a fetch waits for earlier acks.
const BATCH_MESSAGES: usize = 15;
const BATCH_BYTES: usize = 8 << 20;

/// The most that the property takes in a frame.
const EXPIRATION_BYTES: usize = 13;

const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(30);
const TURN_POLL: Duration = Duration::from_millis(100);

/// From the front of one queue to the back of another, or of the same.
pub(super) struct Move<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub count: u32,
    /// The first of them, as far as they have been fetched already.
    pub fetched: VecDeque<Delivery>,
}

impl Client {
    /// Waits until no other look or redrive is at this dead-letter queue, since two would take each other's
    /// messages out of order. The turn is an exclusive queue, and lasts as long as the connection.
    pub async fn take_turn_at(&mut self, dead_letters: &str) -> Result<(), BrokerError> {
        let Ok(name) = short(&format!("{dead_letters}.lock")) else { return Ok(()) };
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let mut classic = FieldTable::default();
        classic.insert("x-queue-type".into(), AMQPValue::LongString("classic".into()));
        let started = Instant::now();
        while started.elapsed() < MAX_WAIT_FOR_TURN {
            let channel = self.channel().await?;
            match answer(channel.queue_declare(name.clone(), options, classic.clone())).await {
                Err(error) if error.kind == BrokerErrorKind::Refused(RESOURCE_LOCKED) => {
                    sleep(TURN_POLL).await
                }
                // Nothing is lost without the turn, so a user who may declare no queue goes on.
                Err(error @ BrokerError { kind: BrokerErrorKind::Refused(_), .. }) => {
                    tracing::debug!(%error, "cannot keep other looks and redrives out");
                    return Ok(());
                }
                result => return result.map(drop),
            }
        }
        Err(outage(format!("another look or redrive is running on queue {dead_letters:?}"))
            .with_remedy("try again later"))
    }

    /// Moves up to `count` of this queue's dead letters back, and reports each. It drops those whose deadline has passed.
    pub async fn redrive(
        &mut self,
        queue: &str,
        count: u32,
        report: impl FnMut(Redriven),
    ) -> Result<(), BrokerError> {
        let back =
            Move { from: &dead_letter_queue(queue), to: queue, count, fetched: VecDeque::new() };
        match self.move_messages(back, report).await? {
            0 => Ok(()),
            left => Err(outage(format!("left {left} message(s), each because {UNSENDABLE}"))
                .with_remedy("move them with another client")),
        }
    }

    /// Stops at the first copy that the queue does not take; closing the connection then puts back what was
    /// fetched and not moved. Gives the number of messages that cannot be copied, which go back too.
    pub(super) async fn move_messages(
        &mut self,
        Move { from: source, to: queue, count, mut fetched }: Move<'_>,
        mut report: impl FnMut(Redriven),
    ) -> Result<u32, BrokerError> {
        let channel = self.channel().await?;
        let from = short(source)?;
        let to = short(queue)?;
        let mut left = count;
        let mut skipped = 0;
        while left > 0 {
            let mut batch = Vec::new();
            let mut expired = Vec::new();
            let mut bytes = 0;
            let mut keys = HashSet::new();
            // Fetched one by one, since a consumer would be sent more than it is to move.
            while left > 0 && batch.len() + expired.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
                if fetched.is_empty() {
                    let fetching = channel.basic_get(from.clone(), BasicGetOptions::default());
                    fetched.extend(answer(fetching).await?.map(|message| message.delivery));
                }
                let Some(message) = fetched.pop_front() else {
                    left = 0;
                    break;
                };
                let deadline = deadline(&message).filter(|_| source != queue);
                let time_left = deadline.and_then(|at| {
                    time_left(at, DateTime::<Utc>::from(SystemTime::now()).timestamp_micros())
                });
                if deadline.is_some() && time_left.is_none() {
                    left -= 1;
                    expired.push((message.delivery_tag, Redriven::Expired));
                    continue;
                }
                // A full queue could refuse one copy of a key and take the next.
                if ordering_key(&message).is_some_and(|key| !keys.insert(key.to_owned())) {
                    fetched.push_front(message);
                    break;
                }
                left -= 1;
                bytes += message.data.len();
                let error =
                    text_header(&message.properties, ERROR_HEADER).filter(|_| source == queue);
                let Some(mut properties) = properties_of_copy(
                    &message,
                    error,
                    self.frame_max().saturating_sub(time_left.map_or(0, |_| EXPIRATION_BYTES)),
                ) else {
                    skipped += 1;
                    continue;
                };
                if let Some(left) = time_left {
                    let milliseconds = left.as_millis().min(MAX_EXPIRATION_MS.into());
                    properties = properties.with_expiration(short(&milliseconds.to_string())?);
                }
                let confirm = answer(publish_copy(&channel, &to, &message, properties)).await?;
                batch.push((message.delivery_tag, confirm));
            }
            let published = batch.len();
            let mut confirmed = Vec::new();
            for (tag, confirm) in batch {
                match answer(confirm).await? {
                    Confirmation::Ack(None) => confirmed.push((tag, Redriven::Moved)),
                    // A return may ride on another copy's confirm, so none of the batch is trusted.
                    Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)) => {
                        return Err(outage(format!("queue {queue:?} does not exist")));
                    }
                    _ => {}
                }
            }
            for (tag, end) in confirmed.iter().chain(&expired) {
                answer(channel.basic_ack(*tag, BasicAckOptions::default())).await?;
                report(*end);
            }
            // The answer shows that the broker has read the acks.
            look_at(&channel, source).await?;
            if confirmed.len() < published {
                return Err(outage(format!(
                    "queue {queue:?} is full or failing, and takes no more"
                )));
            }
        }
        Ok(skipped)
    }
}
