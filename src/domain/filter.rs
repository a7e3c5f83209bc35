//! Which rows an operator means.

use std::time::Duration;

use chrono::{DateTime, Utc};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantNames;

/// A row is in the first of its table's states that fits it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Delivered,
    Discarded,
    Dead,
    Scheduled,
    Held,
    Returned,
    Unsent,
    Skipped,
    Processed,
    Retrying,
    Ready,
}

impl State {
    pub const OF_OUTBOX: &[Self] = &[
        Self::Delivered,
        Self::Discarded,
        Self::Dead,
        Self::Scheduled,
        Self::Held,
        Self::Returned,
        Self::Unsent,
    ];
    pub const OF_INBOX: &[Self] =
        &[Self::Skipped, Self::Processed, Self::Dead, Self::Held, Self::Retrying, Self::Ready];

    pub fn is_done(self) -> bool {
        matches!(self, Self::Delivered | Self::Processed)
    }

    pub fn is_given_up(self) -> bool {
        matches!(self, Self::Discarded | Self::Skipped)
    }

    /// It will be sent or processed without an operator's help.
    pub fn is_waiting(self) -> bool {
        !self.is_done() && !self.is_given_up() && self != Self::Dead
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum StateFilter {
    Any,
    Only(State),
}

impl JsonSchema for StateFilter {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "StateFilter".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let words = [State::VARIANTS, &["any"]].concat();
        schemars::json_schema!({ "type": "string", "enum": words })
    }
}

impl TryFrom<String> for StateFilter {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let refusal = |_| format!("{word:?} is not one of {}, any", State::VARIANTS.join(", "));
        match word.to_lowercase().as_str() {
            "any" => Ok(Self::Any),
            other => other.parse().map(Self::Only).map_err(refusal),
        }
    }
}

/// By id.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// A row must meet every condition that is set.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// With none, the rows that wait or are dead; in a lookup, any.
    pub state: Option<StateFilter>,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub ordering_key: Option<String>,
    /// An age, such as 90s, 15m, 2h or 7d.
    #[serde(default, deserialize_with = "age")]
    #[schemars(with = "Option<String>", example = &"15m")]
    pub older_than: Option<Duration>,
    /// An age, such as 90s, 15m, 2h or 7d.
    #[serde(default, deserialize_with = "age")]
    #[schemars(with = "Option<String>", example = &"15m")]
    pub newer_than: Option<Duration>,
    /// An RFC 3339 instant, or an age.
    #[schemars(with = "Option<String>", example = &"2h")]
    pub delivered_after: Option<Moment>,
    /// An RFC 3339 instant, or an age.
    #[schemars(with = "Option<String>", example = &"15m")]
    pub delivered_before: Option<Moment>,
    /// Rows that lack this queue's receipt.
    pub awaiting: Option<String>,
    /// Those of them whose repairs have ended.
    pub unrepaired: Option<String>,
    /// Part of the last error, in any case.
    pub error: Option<String>,
    /// Rows that are failing with just this error, whole or as lists abridge it. Empty for those without one.
    pub exact_error: Option<String>,
    pub message_id: Option<String>,
    /// A row id, a message id or an ordering key.
    pub search: Option<String>,
}

/// A point in time, as an instant or as an age.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub enum Moment {
    At(DateTime<Utc>),
    Ago(Duration),
}

impl std::str::FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let instant = DateTime::parse_from_rfc3339(text.trim()).map(|it| Self::At(it.to_utc()));
        instant.or_else(|_| humantime::parse_duration(text.trim()).map(Self::Ago)).map_err(|_| {
            format!(
                "{text:?} is neither an instant with its zone, like 2026-03-01T14:30:00Z or \
                 2026-03-01T15:30:00+01:00, nor an age, like 90s, 15m, 2h or 7d"
            )
        })
    }
}

impl TryFrom<serde_json::Value> for Moment {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl std::fmt::Display for Moment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::At(instant) => {
                f.write_str(&instant.to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true))
            }
            Self::Ago(age) => humantime::format_duration(*age).fmt(f),
        }
    }
}

/// An age as people type it, such as `90m`.
pub fn parse_age(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text.trim()).map_err(|_| match text.trim().parse::<f64>() {
        Ok(_) => format!("{text:?} needs a unit; write an age like 90s, 15m, 2h or 7d"),
        Err(_) => format!("{text:?} is not an age; write one like 90s, 15m, 2h or 7d"),
    })
}

pub fn parse_id(text: &str) -> Result<i64, String> {
    text.trim()
        .parse()
        .map_err(|_| format!("{text:?} is not a row id, which is a whole number below 2^63"))
}

fn age<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = match Deserialize::deserialize(deserializer)? {
        serde_json::Value::Null => return Ok(None),
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    parse_age(&text).map(Some).map_err(serde::de::Error::custom)
}

impl Filter {
    pub fn only_state(&self) -> Option<State> {
        match self.state_meant()? {
            StateFilter::Only(state) => Some(state),
            StateFilter::Any => None,
        }
    }

    /// A condition that only delivered rows can meet needs no state beside it.
    pub fn state_meant(&self) -> Option<StateFilter> {
        let implied = self.is_about_delivery().then_some(StateFilter::Only(State::Delivered));
        self.state.filter(|it| *it != StateFilter::Any).or(implied).or(self.state)
    }

    pub fn is_about_delivery(&self) -> bool {
        self.goes_by_delivery_time() || self.owing_queue().is_some()
    }

    pub fn goes_by_delivery_time(&self) -> bool {
        self.delivered_after.is_some() || self.delivered_before.is_some()
    }

    /// The queue whose missing receipts it asks for.
    pub fn owing_queue(&self) -> Option<&str> {
        self.unrepaired.as_deref().or(self.awaiting.as_deref())
    }

    /// It asks what became of a message.
    pub fn is_lookup(&self) -> bool {
        self.message_id.is_some() || self.search.is_some()
    }
}
