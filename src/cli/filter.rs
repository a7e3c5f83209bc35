//! The flags that choose rows.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::domain::filter::{Filter, Moment, State, StateFilter, parse_age};

pub const OUTBOX: bool = false;
pub const INBOX: bool = true;

fn states(is_inbox: bool) -> impl TypedValueParser<Value = StateFilter> {
    let states = if is_inbox { State::OF_INBOX } else { State::OF_OUTBOX };
    PossibleValuesParser::new(states.iter().map(<&str>::from).chain(["any"]))
        .try_map(StateFilter::try_from)
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters<const IS_INBOX: bool> {
    /// Rows in this state
    #[arg(long, ignore_case = true, value_parser = states(IS_INBOX))]
    state: Option<StateFilter>,
    /// Rows for this exchange; "" is the default exchange
    #[arg(long)]
    exchange: Option<String>,
    /// Rows with this routing key
    #[arg(long)]
    routing_key: Option<String>,
    /// Rows with this ordering key
    #[arg(long)]
    ordering_key: Option<String>,
    /// Rows inserted longer ago than this, such as 90m
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Rows inserted more recently than this
    #[arg(long, value_name = "AGE", value_parser = parse_age)]
    newer_than: Option<Duration>,
    /// Rows delivered after this: an instant such as 2026-03-01T14:30:00Z, or an age such as 30m
    #[arg(long, value_name = "TIME", hide = IS_INBOX)]
    delivered_after: Option<Moment>,
    /// Rows delivered before this
    #[arg(long, value_name = "TIME", hide = IS_INBOX)]
    delivered_before: Option<Moment>,
    /// Rows that lack this queue's receipt
    #[arg(long, value_name = "QUEUE", hide = IS_INBOX)]
    awaiting: Option<String>,
    /// Rows that lack this queue's receipt, and whose repairs have ended
    #[arg(long, value_name = "QUEUE", hide = IS_INBOX)]
    unrepaired: Option<String>,
    /// Rows whose last error contains this text, in any case
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// Failing rows whose last error is just this text; "" for those without one
    #[arg(long, value_name = "TEXT")]
    exact_error: Option<String>,
}

impl<const IS_INBOX: bool> Filters<IS_INBOX> {
    pub fn to_filter(&self) -> Filter {
        let Self {
            state,
            exchange,
            routing_key,
            ordering_key,
            older_than,
            newer_than,
            delivered_after,
            delivered_before,
            awaiting,
            unrepaired,
            error,
            exact_error,
        } = self.clone();
        Filter {
            state,
            exchange,
            routing_key,
            ordering_key,
            older_than,
            newer_than,
            delivered_after,
            delivered_before,
            awaiting,
            unrepaired,
            error,
            exact_error,
            ..Filter::default()
        }
    }
}
