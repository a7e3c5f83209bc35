//! What the settings add to messages, by exchange and routing key.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use strum::VariantNames;

use super::attributes::{Headers, Properties, TextProperty};
use super::formats::Format;
use super::{Destination, Message};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    pub exchange: String,
    /// A topic pattern. `None` matches every routing key.
    pub pattern: Option<String>,
    pub headers: Headers,
    pub headers_from: Vec<(String, Field)>,
    pub properties: Properties,
    pub format: Option<Format>,
    pub unroutable: Unroutable,
    /// Its rows without a key pass a backlog.
    pub is_urgent: bool,
    /// Its keyed rows are sent with their priority, which can reorder them.
    pub keeps_priority: bool,
    /// The queues that owe a receipt for each of its rows.
    pub receivers: Vec<Arc<str>>,
    /// The deadline of its rows without one, from when they are first due.
    pub expires_after: Option<Duration>,
}

/// A part of a row that a header can copy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    MessageId,
    Exchange,
    RoutingKey,
    OrderingKey,
    Priority,
    Property(TextProperty),
}

impl std::str::FromStr for Field {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Ok(match name.trim().to_lowercase().as_str() {
            "message_id" => Self::MessageId,
            "exchange" => Self::Exchange,
            "routing_key" => Self::RoutingKey,
            "ordering_key" => Self::OrderingKey,
            "priority" => Self::Priority,
            other => Self::Property(other.parse().map_err(|_| {
                let properties = TextProperty::VARIANTS.join(", ");
                format!("{name:?} is not one of message_id, exchange, routing_key, ordering_key, {properties}, priority")
            })?),
        })
    }
}

impl Field {
    fn of(self, message: &Message) -> Option<Value> {
        Some(match self {
            Self::MessageId => message.message_id.as_str().into(),
            Self::Exchange => message.destination.exchange.as_str().into(),
            Self::RoutingKey => message.destination.routing_key.as_str().into(),
            Self::OrderingKey => message.ordering_key.as_deref()?.into(),
            Self::Priority => message.properties.priority?.into(),
            Self::Property(property) => message.properties.get(property)?.into(),
        })
    }
}

/// What becomes of a row that the broker returns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Unroutable {
    #[default]
    Retry,
    Dead,
    Discard,
}

impl Route {
    /// Fills in what the row leaves out, and then wraps it.
    pub fn apply(&self, message: &mut Message) -> Result<(), String> {
        message.properties.inherit(&self.properties);
        for (name, field) in &self.headers_from {
            if let Some(value) = field.of(message) {
                message.headers.entry(name).or_insert(value);
            }
        }
        for (name, value) in &self.headers {
            message.headers.entry(name).or_insert_with(|| value.clone());
        }
        self.format.as_ref().map_or(Ok(()), |format| format.wrap(message))
    }

    /// What every routing key that it matches starts with.
    pub fn prefix(&self) -> &str {
        let pattern = self.pattern.as_deref().unwrap_or_default();
        pattern.split(['*', '#']).next().unwrap_or_default().trim_end_matches('.')
    }

    fn matches(&self, destination: &Destination) -> bool {
        self.exchange == destination.exchange
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| topic_matches(pattern, &destination.routing_key))
    }
}

pub fn first_match<'a>(routes: &'a [Route], destination: &Destination) -> Option<&'a Route> {
    routes.iter().find(|route| route.matches(destination))
}

pub fn receivers_of<'a>(routes: &'a [Route], destination: &Destination) -> &'a [Arc<str>] {
    first_match(routes, destination).map_or(&[], |route| &route.receivers)
}

/// As in a topic exchange: `*` is one word and `#` is any number of words.
pub fn topic_matches(pattern: &str, routing_key: &str) -> bool {
    // reached[n]: the pattern so far can match the first n words.
    let key: Vec<&str> = words(routing_key).collect();
    let mut reached = vec![false; key.len() + 1];
    reached[0] = true;
    for part in words(pattern) {
        if part == "#" {
            for n in 1..reached.len() {
                reached[n] |= reached[n - 1];
            }
        } else {
            for n in (1..reached.len()).rev() {
                reached[n] = reached[n - 1] && (part == "*" || part == key[n - 1]);
            }
            reached[0] = false;
        }
    }
    reached[key.len()]
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split('.').filter(move |_| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::topic_matches;

    #[test]
    fn patterns_match_as_in_a_topic_exchange() {
        for (pattern, key, expected) in [
            ("user.*", "user.created", true),
            ("user.*", "user", false),
            ("user.*", "user.a.b", false),
            ("user.#", "user", true),
            ("#.paid", "eu.order.paid", true),
            ("a.#.z", "a.z", true),
            ("a.#.z", "a.b.z.c", false),
            ("#", "", true),
            ("*", "", false),
            ("", "", true),
            ("User", "user", false),
        ] {
            assert_eq!(topic_matches(pattern, key), expected, "{pattern} on {key}");
        }
    }
}
