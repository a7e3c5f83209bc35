//! Copies of consumed messages, sent straight to one queue: into a dead-letter queue, or back.

use std::collections::BTreeMap;

use lapin::message::Delivery;
use lapin::options::BasicPublishOptions;
use lapin::protocol::basic::gen_properties;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use lapin::{BasicProperties, Channel, PublisherConfirm};

use super::decode::{as_str, noted_origin, origin};
use crate::domain::message::{BROKER_HEADER_BYTES, CC_HEADER, EXCHANGE_HEADER, ROUTING_KEY_HEADER};
use crate::domain::receipts::wire::{AFTER_HEADER, RESENT_HEADER};

pub const ERROR_HEADER: &str = "x-outbox-error";
/// The frame's own bytes, and the content header's.
const BYTES_BESIDE_PROPERTIES: usize = 20;
pub const UNSENDABLE: &str = "a name or property in it holds NUL, or its headers outgrow a frame";

/// The exchange and routing key with which a dead letter was first published.
pub fn origin_of_dead_letter(delivery: &Delivery) -> Option<(&str, &str)> {
    let deaths = delivery.properties.headers().as_ref()?.inner().get("x-death")?.as_array()?;
    let first = deaths.as_slice().last()?.as_field_table()?.inner();
    let routing_key = first.get("routing-keys")?.as_array()?.as_slice().first()?;
    noted_origin(delivery).or(as_str(first.get("exchange")?).zip(as_str(routing_key)))
}

pub async fn publish_copy(
    channel: &Channel,
    queue: &ShortString,
    delivery: &Delivery,
    properties: BasicProperties,
) -> lapin::Result<PublisherConfirm> {
    let options = BasicPublishOptions { mandatory: true, immediate: false };
    channel.basic_publish("".into(), queue.clone(), options, &delivery.data, properties).await
}

/// A copy has `error` only on its way to a dead-letter queue. `None` if sending it would end the
/// connection.
pub fn properties_of_copy(
    delivery: &Delivery,
    error: Option<&str>,
    frame_max: usize,
) -> Option<BasicProperties> {
    let original = &delivery.properties;
    let mut headers: BTreeMap<_, _> =
        original.headers().iter().flat_map(|table| table.inner().clone()).collect();
    for counter in ["x-delivery-count", "x-acquired-count", ERROR_HEADER] {
        headers.remove(counter);
    }
    // Its sender may have its receipt by now, so an inbox must never turn the copy away.
    headers.remove(AFTER_HEADER);
    headers.remove(RESENT_HEADER);
    let text = |text: &str| AMQPValue::LongString(text.into());
    let (exchange, routing_key) = origin_of_dead_letter(delivery)
        .filter(|_| error.is_none())
        .unwrap_or_else(|| origin(delivery));
    let notes = [
        (EXCHANGE_HEADER, Some(text(exchange))),
        (ROUTING_KEY_HEADER, Some(text(routing_key))),
        (ERROR_HEADER, error.map(text)),
        // As they were, these would send the copy to other queues, expire it, or have it refused.
        (CC_HEADER, headers.remove("CC")),
        ("x-outbox-expiration", original.expiration().as_ref().map(|it| text(it.as_str()))),
        ("x-outbox-user-id", original.user_id().as_ref().map(|it| text(it.as_str()))),
    ];
    let mut noted = headers.clone();
    noted.extend(notes.into_iter().filter_map(|(name, value)| Some((name.into(), value?))));

    let mut copy = BasicProperties::default().with_delivery_mode(2);
    macro_rules! keep {
        ($($get:ident $with:ident),+) => {$(
            if let Some(value) = original.$get() {
                copy = copy.$with(value.to_owned());
            }
        )+};
    }
    keep!(
        content_type with_content_type, content_encoding with_content_encoding, priority with_priority,
        correlation_id with_correlation_id, reply_to with_reply_to, message_id with_message_id,
        timestamp with_timestamp, kind with_type, app_id with_app_id, cluster_id with_cluster_id
    );
    let fits = |(copy, spare): &(BasicProperties, usize)| {
        let encoded = gen_properties::<Vec<u8>>(copy)(Vec::new().into());
        encoded.is_ok_and(|it| {
            frame_max == 0 || it.write.len() + BYTES_BESIDE_PROPERTIES + spare <= frame_max
        })
    };
    // The notes are left out rather than the message.
    [(noted, BROKER_HEADER_BYTES / 2), (headers, 0)]
        .into_iter()
        .map(|(headers, spare)| (copy.clone().with_headers(FieldTable::from(headers)), spare))
        .find(fits)
        .map(|(copy, _)| copy)
}
