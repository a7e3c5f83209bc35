//! Which rows an operator means.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A row is in the first state that fits it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Deserialize,
    Serialize,
    clap::ValueEnum,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    Delivered,
    Discarded,
    Dead,
    Scheduled,
    Held,
    Returned,
    Unsent,
}

/// A row must meet every condition that is set.
#[derive(Clone, Default, PartialEq, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Rows in this state
    #[arg(long)]
    pub state: Option<State>,
    /// Rows for this exchange; "" is the default exchange
    #[arg(long)]
    pub exchange: Option<String>,
    /// Rows with this routing key
    #[arg(long)]
    pub routing_key: Option<String>,
    /// Rows with this ordering key
    #[arg(long)]
    pub ordering_key: Option<String>,
    /// Rows inserted longer ago than this, such as 90m
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    #[serde(default, with = "humantime_serde")]
    pub older_than: Option<Duration>,
    /// Rows inserted more recently than this
    #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
    #[serde(default, with = "humantime_serde")]
    pub newer_than: Option<Duration>,
    /// Rows whose last error contains this text, in any case
    #[arg(long, value_name = "TEXT")]
    pub error: Option<String>,
}
