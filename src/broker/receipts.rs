//! The queue on which a sender hears receipts, and sending them there.

use lapin::options::BasicPublishOptions;
use lapin::{BasicProperties, Confirmation};
use serde_json::json;

use super::client::{Client, answer, short};
use super::error::{BrokerError, outage};
use crate::domain::message::attributes::Headers;
use crate::domain::receipts::wire::Receipt;
use crate::domain::topology::{Declaration, Object};

/// A receipt that ends its reader's connection each time is dropped, which costs no more than a repair.
const MAX_DELIVERIES: u32 = 20;

impl Client {
    /// A quorum queue, so that it does not go down with one node. Gives its length.
    pub async fn declare_receipt_queue(&mut self, name: &str) -> Result<u32, BrokerError> {
        let arguments =
            [("x-queue-type", json!("quorum")), ("x-delivery-limit", json!(MAX_DELIVERIES))];
        let arguments = Headers::from_iter(arguments.map(|(name, value)| (name.to_owned(), value)));
        let declaration = Declaration::durable(Object::Queue { name: name.to_owned() }, arguments);
        self.declare(&declaration).await?;
        Ok(self.look_at(name).await?.ready)
    }

    /// Sends each to its queue. The inner error is that of one queue, which keeps no other from its receipts.
    pub async fn send_receipts(
        &mut self,
        receipts: &[(String, Receipt)],
    ) -> Result<Result<(), BrokerError>, BrokerError> {
        let channel = self.channel().await?;
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let properties = BasicProperties::default()
            .with_delivery_mode(2)
            .with_content_type("application/json".into());
        let mut confirms = Vec::new();
        for (queue, receipt) in receipts {
            let body = json!(receipt).to_string();
            let publishing = channel.basic_publish(
                "".into(),
                short(queue)?,
                options,
                body.as_bytes(),
                properties.clone(),
            );
            confirms.push(answer(publishing).await?);
        }
        let mut result = Ok(());
        for confirm in confirms {
            result = result.and(match answer(confirm).await? {
                Confirmation::Ack(None) => Ok(()),
                Confirmation::Ack(Some(returned)) => Err(outage(format!(
                    "queue {:?} does not exist",
                    returned.routing_key.as_str()
                ))
                .with_remedy(
                    "its sender declares it when it runs, and then sends those messages again",
                )),
                _ => Err(outage("a queue for receipts is full or failing")),
            });
        }
        Ok(result)
    }
}
