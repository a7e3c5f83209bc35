//! A delivery as an inbox row. Header values that JSON lacks become objects with one `$` key.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable, ShortString};
use serde_json::{Map, Value, json};

use crate::domain::message::timing::{DEADLINE_HEADER, END_OF_TIME};
use crate::domain::message::trace::{Parent, TracedMessage};
use crate::domain::message::{Destination, EXCHANGE_HEADER, KEY_HEADER, ROUTING_KEY_HEADER};
use crate::domain::receipts::wire::{
    AFTER_HEADER, MessageName, RECEIPT_TO_HEADER, RESENT_HEADER, Request, TOKEN_HEADER,
};
use crate::domain::received::{Body, Received};
use crate::domain::row::Micros;

pub fn decode(delivery: &Delivery) -> Received<'_> {
    let properties = &delivery.properties;
    let (exchange, routing_key) = origin(delivery);
    let as_text = |object: Map<String, Value>| {
        (!object.is_empty()).then(|| Value::Object(object).to_string())
    };
    Received {
        exchange,
        routing_key,
        message_id: text(properties.message_id()).filter(|id| !id.is_empty()),
        ordering_key: ordering_key(delivery),
        body: Body::of(&delivery.data),
        headers: properties.headers().as_ref().map(header_object).and_then(as_text),
        properties: as_text(other_properties(properties)),
        expires_at: deadline(delivery),
        is_redriven: delivery.exchange.as_str().is_empty()
            && noted_origin(delivery).is_some()
            && !properties.headers().iter().any(|it| it.contains_key(RESENT_HEADER)),
    }
}

pub fn deadline(delivery: &Delivery) -> Option<Micros> {
    let header = delivery.properties.headers().as_ref()?.inner().get(DEADLINE_HEADER)?;
    let at = value(header).as_i64()?.checked_mul(1000)?;
    // MySQL's times begin a second after 1970 does.
    Some(at.max(1_000_000)).filter(|_| (1..END_OF_TIME).contains(&at))
}

pub fn receipt_request(delivery: &Delivery) -> Option<Request<'_>> {
    let header = |name| text_header(&delivery.properties, name);
    Request::new(header(RECEIPT_TO_HEADER)?, header(TOKEN_HEADER)?)
}

/// Only a keyed message that asks for a receipt has one.
pub fn own_name(delivery: &Delivery) -> Option<MessageName> {
    let token = receipt_request(delivery)?.token;
    ordering_key(delivery)?;
    MessageName::of_message(token, text(delivery.properties.message_id())?)
}

/// A message that asks for no receipt has none, since nobody would send it again.
pub fn predecessor(delivery: &Delivery, queue: &str) -> Option<MessageName> {
    let names =
        delivery.properties.headers().as_ref()?.inner().get(AFTER_HEADER)?.as_field_table()?;
    receipt_request(delivery)?;
    Some(MessageName(as_str(names.inner().get(queue)?)?.to_owned()))
}

/// `None` unless its trace is sampled.
pub fn traced(delivery: &Delivery) -> Option<(Parent, TracedMessage)> {
    let properties = &delivery.properties;
    let headers = delivery.properties.headers().as_ref()?.inner();
    let parent = Parent::sampled(|name| {
        as_str(headers.iter().find(|it| it.0.as_str().eq_ignore_ascii_case(name))?.1)
    })?;
    let (exchange, routing_key) = origin(delivery);
    let message = TracedMessage {
        destination: Destination { exchange: exchange.into(), routing_key: routing_key.into() }
            .into(),
        message_id: text(properties.message_id()).unwrap_or_default().to_owned(),
        correlation_id: text(properties.correlation_id()).map(Into::into),
        body_bytes: delivery.data.len(),
    };
    Some((parent, message))
}

pub fn ordering_key(delivery: &Delivery) -> Option<&str> {
    text_header(&delivery.properties, KEY_HEADER).filter(|key| !key.is_empty())
}

/// The exchange and routing key with which a message was first published.
pub fn origin(delivery: &Delivery) -> (&str, &str) {
    // An application may pass headers on to a message of its own, through an exchange.
    let is_copy = delivery.exchange.as_str().is_empty();
    let own = (delivery.exchange.as_str(), delivery.routing_key.as_str());
    noted_origin(delivery).filter(|_| is_copy).unwrap_or(own)
}

pub fn noted_origin(delivery: &Delivery) -> Option<(&str, &str)> {
    let noted = |name| text_header(&delivery.properties, name);
    noted(EXCHANGE_HEADER).zip(noted(ROUTING_KEY_HEADER))
}

pub fn text_header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a str> {
    as_str(properties.headers().as_ref()?.inner().get(name)?)
}

pub fn as_str(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

fn text(property: &Option<ShortString>) -> Option<&str> {
    property.as_ref().map(ShortString::as_str)
}

pub fn other_properties(properties: &BasicProperties) -> Map<String, Value> {
    let all = [
        ("content_type", json!(text(properties.content_type()))),
        ("content_encoding", json!(text(properties.content_encoding()))),
        ("delivery_mode", json!(properties.delivery_mode())),
        ("priority", json!(properties.priority())),
        ("correlation_id", json!(text(properties.correlation_id()))),
        ("reply_to", json!(text(properties.reply_to()))),
        ("expiration", json!(text(properties.expiration()))),
        ("timestamp", json!(properties.timestamp())),
        ("type", json!(text(properties.kind()))),
        ("user_id", json!(text(properties.user_id()))),
        ("app_id", json!(text(properties.app_id()))),
        ("cluster_id", json!(text(properties.cluster_id()))),
    ];
    all.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.to_owned(), value))
        .collect()
}

pub fn header_object(table: &FieldTable) -> Map<String, Value> {
    table.inner().iter().map(|(name, field)| (name.as_str().to_owned(), value(field))).collect()
}

fn value(field: &AMQPValue) -> Value {
    let float = |number: f64| {
        if number.is_finite() { json!(number) } else { json!({ "$float": number.to_string() }) }
    };
    match field {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::ShortShortInt(number) => json!(number),
        AMQPValue::ShortShortUInt(number) => json!(number),
        AMQPValue::ShortInt(number) => json!(number),
        AMQPValue::ShortUInt(number) => json!(number),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongUInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Float(number) => float((*number).into()),
        AMQPValue::Double(number) => float(*number),
        // The Java and Python clients mean the digits as signed.
        AMQPValue::DecimalValue(decimal) => {
            json!({ "$decimal": format!("{}e-{}", decimal.value.cast_signed(), decimal.scale) })
        }
        AMQPValue::Timestamp(seconds) => json!({ "$timestamp": seconds }),
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(bytes) => match as_str(field) {
            Some(text) => json!(text),
            None => json!({ "$string": hex::encode(bytes.as_bytes()) }),
        },
        AMQPValue::ByteArray(bytes) => json!({ "$bytes": hex::encode(bytes.as_slice()) }),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(value).collect(),
        AMQPValue::FieldTable(table) => match header_object(table) {
            lookalike
                if lookalike.len() == 1 && lookalike.keys().all(|name| name.starts_with('$')) =>
            {
                json!({ "$table": lookalike })
            }
            plain => plain.into(),
        },
    }
}
