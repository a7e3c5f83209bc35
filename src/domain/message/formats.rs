//! Wraps a plain message in the envelope that a framework's consumer expects.
//!
//! A format is a pure function of the message, so a repeat is the same byte for byte. JSON content is
//! checked and then embedded as it stands, which keeps big numbers and the order of keys.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, SecondsFormat};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::Message;
use super::attributes::Headers;
use super::attributes::TextProperty::{ContentEncoding, ContentType, CorrelationId, Type};
use super::trace::{PARENT_HEADER, STATE_HEADER, text_header};

const JSON: &str = "application/json";
const CLOUDEVENT: &str = "application/cloudevents+json";
/// A few hundred levels overflow the stack of a Celery worker, which then exits.
const MAX_NESTING: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum FormatName {
    Celery,
    Nestjs,
    Cloudevents,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Format {
    name: FormatName,
    source: String,
}

impl Format {
    /// From the keys of a route.
    pub fn new(name: Option<FormatName>, source: Option<&str>) -> Result<Option<Self>, String> {
        let is_uri = |text: &str| {
            let is_allowed = |c: char| c.is_ascii_graphic() && !r#""<>\^`{|}"#.contains(c);
            !text.is_empty() && text.chars().all(is_allowed)
        };
        match (name == Some(FormatName::Cloudevents), source) {
            (true, source) if !source.is_some_and(is_uri) => {
                Err("format cloudevents needs a source that is a URI or a path, such as \"/shop\""
                    .into())
            }
            (false, Some(_)) => {
                Err("source has a meaning only with format = \"cloudevents\"".into())
            }
            _ => Ok(name.map(|name| Self { name, source: source.unwrap_or_default().into() })),
        }
    }

    /// Fails if the consumer could not read the result. No error quotes the content.
    pub fn wrap(&self, message: &mut Message) -> Result<(), String> {
        let wrapped = match self.name {
            FormatName::Celery => celery(message),
            FormatName::Nestjs => nestjs(message),
            FormatName::Cloudevents => cloudevents(message, &self.source),
        };
        wrapped.map_err(|cause| format!("format {}: {cause}", self.name))
    }
}

/// Task protocol 2.
fn celery(message: &mut Message) -> Result<(), String> {
    let task = own_type(message).ok_or("the task's name is missing; set the property type")?;
    let (args, kwargs) = match json_content(&message.body)?.map(RawValue::get) {
        None => ("[]", "{}"),
        Some(array) if array.starts_with('[') => (array, "{}"),
        Some(object) if object.starts_with('{') => ("[]", object),
        Some(_) => {
            return Err("the content must be a JSON array of arguments, an object of keyword arguments, or empty".into());
        }
    };
    check_celery_headers(&message.headers)?;
    let body = format!("[{args},{kwargs},{{}}]");
    let task = Value::from(task);
    let id = message.message_id.clone();
    message.headers.extend([("task".into(), task), ("id".into(), id.as_str().into())]);
    replace_body(message, body.into(), JSON);
    message.properties.put(ContentEncoding, Some("utf-8"));
    if message.properties.get(CorrelationId).is_none() {
        message.properties.put(CorrelationId, Some(&id));
    }
    Ok(())
}

/// Over a wrong one of these a worker drops the task, or exits at each restart.
fn check_celery_headers(headers: &Headers) -> Result<(), String> {
    let is_list_of = |value: &Value, is_item: fn(&Value) -> bool| {
        value.as_array().is_some_and(|items| items.iter().all(is_item))
    };
    for (name, value) in headers.iter().filter(|it| !it.1.is_null()) {
        let (is_sound, need) = match name.as_str() {
            "eta" | "expires" => {
                (value.as_str().is_some_and(is_iso_time), "a time such as \"2030-01-31T12:00:00Z\"")
            }
            "timelimit" => (
                is_list_of(value, |it| it.is_number() || it.is_null())
                    && value.as_array().is_some_and(|it| [0, 2].contains(&it.len())),
                "a pair of seconds, [hard, soft]",
            ),
            "stamped_headers" => (is_list_of(value, Value::is_string), "an array of names"),
            "compression" => (value == "", "left out, since the body is not compressed"),
            _ => continue,
        };
        if !is_sound {
            return Err(format!("the header {name} must be {need}"));
        }
    }
    Ok(())
}

fn is_iso_time(text: &str) -> bool {
    let text = text.replacen(' ', "T", 1);
    let date = ["%FT%T%.f", "%FT%R"].iter().find_map(|form| {
        let zoned = DateTime::parse_from_str(&text, &format!("{form}%#z")).map(|it| it.naive_utc());
        Some(zoned.or_else(|_| NaiveDateTime::parse_from_str(&text, form)).ok()?.date())
    });
    // Unlike Python's, the parser here takes numbers of one digit, and leap seconds.
    let mut numbers = text.split('.').next().unwrap_or_default().split(['-', 'T', ':', '+', 'Z']);
    let is_padded =
        numbers.all(|it| it.len() % 2 == 0 && !it.contains(' ')) && !text.contains(":60");
    let date = date.or_else(|| NaiveDate::parse_from_str(&text, "%F").ok());
    is_padded && date.is_some_and(|date| (1970..9999).contains(&date.year()))
}

fn nestjs(message: &mut Message) -> Result<(), String> {
    #[derive(Serialize)]
    struct Packet<'a> {
        pattern: &'a str,
        data: Option<&'a RawValue>,
    }
    let packet =
        Packet { pattern: type_or_routing_key(message)?, data: json_content(&message.body)? };
    replace_body(message, to_json(&packet)?, JSON);
    Ok(())
}

/// Version 1.0, in structured mode.
fn cloudevents(message: &mut Message, source: &str) -> Result<(), String> {
    #[derive(Serialize)]
    struct Event<'a> {
        specversion: &'a str,
        id: &'a str,
        source: &'a str,
        r#type: &'a str,
        time: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        subject: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        traceparent: Option<&'a str>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tracestate: Option<&'a str>,
        datacontenttype: &'a str,
        #[serde(flatten)]
        data: Option<Data<'a>>,
    }
    #[derive(Serialize)]
    enum Data<'a> {
        #[serde(rename = "data")]
        Json(&'a RawValue),
        #[serde(rename = "data")]
        Text(&'a str),
        #[serde(rename = "data_base64")]
        Bytes(String),
    }
    let datacontenttype = (message.properties.get(ContentType))
        .filter(|it| !["", CLOUDEVENT].contains(&media_type(it).as_str()))
        .unwrap_or(JSON);
    let media_type = media_type(datacontenttype);
    let is_text = media_type.starts_with("text/") || media_type.ends_with("xml");
    let data = match str::from_utf8(&message.body) {
        _ if media_type.ends_with("/json") || media_type.ends_with("+json") => {
            json_content(&message.body)
                .map_err(|cause| cause + "; or set content_type to what it is")?
                .map(Data::Json)
        }
        Ok(text) if is_text => Some(Data::Text(text)),
        _ => Some(Data::Bytes(BASE64_STANDARD.encode(&message.body))),
    };
    let header = |name| text_header(&message.headers, name).filter(|it| !it.is_empty());
    let event = Event {
        specversion: "1.0",
        id: &message.message_id,
        source,
        r#type: type_or_routing_key(message)?,
        time: message.inserted_at.to_rfc3339_opts(SecondsFormat::Micros, true),
        subject: message.ordering_key.as_deref(),
        traceparent: header(PARENT_HEADER),
        tracestate: header(STATE_HEADER),
        datacontenttype,
        data,
    };
    replace_body(message, to_json(&event)?, CLOUDEVENT);
    Ok(())
}

fn own_type(message: &Message) -> Option<&str> {
    message.properties.get(Type).filter(|it| !it.trim().is_empty())
}

fn type_or_routing_key(message: &Message) -> Result<&str, &'static str> {
    let routing_key = Some(message.destination.routing_key.as_str()).filter(|it| !it.is_empty());
    own_type(message)
        .or(routing_key)
        .ok_or("the row has neither the property type nor a routing key")
}

/// Without its parameters.
fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// `None` if it is blank.
fn json_content(body: &[u8]) -> Result<Option<&RawValue>, String> {
    let text = str::from_utf8(body).map_err(|_| "the content is not JSON: it is not UTF-8")?;
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_ascii().is_empty() {
        return Ok(None);
    }
    let json =
        serde_json::from_str(text).map_err(|error| format!("the content is not JSON: {error}"))?;
    if text.len() > MAX_NESTING && nesting(text) > MAX_NESTING {
        return Err(format!("the content is nested deeper than {MAX_NESTING} levels"));
    }
    Ok(Some(json))
}

/// Of valid JSON.
fn nesting(json: &str) -> usize {
    let mut depth = 0;
    let mut deepest = 0;
    let mut is_in_string = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => _ = bytes.next(),
            b'[' | b'{' if !is_in_string => depth += 1,
            b']' | b'}' if !is_in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

fn to_json(envelope: &impl Serialize) -> Result<Vec<u8>, String> {
    serde_json::to_vec(envelope).map_err(|error| error.to_string())
}

/// The row's own type and encoding describe its content, and not the envelope.
fn replace_body(message: &mut Message, body: Vec<u8>, content_type: &str) {
    message.body = body;
    message.properties.put(ContentType, Some(content_type));
    message.properties.put(ContentEncoding, None);
}

#[cfg(test)]
#[path = "../../../tests/domain/formats.rs"]
mod tests;
