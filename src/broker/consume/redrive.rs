//! Moves dead letters back to their queue. Each is acked only after its copy is safe.

use std::collections::HashSet;

use lapin::Confirmation;
use lapin::options::{BasicAckOptions, BasicGetOptions};

use super::copy::{UNSENDABLE, properties_of_copy, publish_copy};
use super::decode::ordering_key;
use crate::broker::client::{Client, answer, look_at, short};
use crate::broker::error::{BrokerError, outage};
use crate::domain::topology::dead_letter_queue;

/// Once 32 acks are on their way to a quorum queue, the broker holds further ones back, and forgets
/// them if the channel closes. Two batches stay below that, and a fetch waits for earlier acks.
const BATCH_MESSAGES: usize = 15;
const BATCH_BYTES: usize = 8 << 20;

impl Client {
    /// Moves up to `count`, and reports each move. Stops at the first copy that the queue does not
    /// take; closing the connection then puts back what was fetched and not moved.
    pub async fn redrive(
        &mut self,
        queue: &str,
        count: u32,
        mut moved: impl FnMut(),
    ) -> Result<(), BrokerError> {
        let channel = self.channel().await?;
        let source = dead_letter_queue(queue);
        let from = short(&source)?;
        let to = short(queue)?;
        let mut left = count;
        let mut skipped = 0;
        let mut put_off = None;
        while left > 0 {
            let mut batch = Vec::new();
            let mut bytes = 0;
            let mut keys = HashSet::new();
            // Fetched one by one, since a consumer would be sent more than it is to move.
            while left > 0 && batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
                let next = match put_off.take() {
                    None => {
                        answer(channel.basic_get(from.clone(), BasicGetOptions::default())).await?
                    }
                    fetched => fetched,
                };
                let Some(message) = next else {
                    left = 0;
                    break;
                };
                // A full queue could refuse one copy of a key and take the next.
                if ordering_key(&message).is_some_and(|key| !keys.insert(key.to_owned())) {
                    put_off = Some(message);
                    break;
                }
                left -= 1;
                bytes += message.data.len();
                let Some(properties) = properties_of_copy(&message, None, self.frame_max()) else {
                    skipped += 1;
                    continue;
                };
                let confirm = answer(publish_copy(&channel, &to, &message, properties)).await?;
                batch.push((message.delivery_tag, confirm));
            }
            let fetched = batch.len();
            let mut confirmed = Vec::new();
            for (tag, confirm) in batch {
                match answer(confirm).await? {
                    Confirmation::Ack(None) => confirmed.push(tag),
                    // A return may ride on another copy's confirm, so none of the batch is trusted.
                    Confirmation::Ack(Some(_)) | Confirmation::Nack(Some(_)) => {
                        return Err(outage(format!("queue {queue:?} does not exist")));
                    }
                    _ => {}
                }
            }
            for tag in &confirmed {
                answer(channel.basic_ack(*tag, BasicAckOptions::default())).await?;
                moved();
            }
            // The answer shows that the broker has read the acks.
            look_at(&channel, &source).await?;
            if confirmed.len() < fetched {
                return Err(outage(format!(
                    "queue {queue:?} is full or failing, and takes no more"
                )));
            }
        }
        match skipped {
            0 => Ok(()),
            _ => Err(outage(format!("left {skipped} message(s), each because {UNSENDABLE}"))
                .with_remedy("move them with another client")),
        }
    }
}
