//! What operators are told of a dead-letter queue.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;

const MAX_CAUSES: usize = 10;

/// How many messages it holds, or why the broker cannot be asked.
pub type Depth = Result<u32, String>;

/// What a redrive has done with a message.
#[derive(Clone, Copy, PartialEq)]
pub enum Redriven {
    Moved,
    /// It was dropped, since its deadline had passed.
    Expired,
}

/// A message in it, without its body.
#[derive(Serialize, JsonSchema)]
pub struct DeadLetter {
    pub cause: String,
    /// As it was first published.
    pub exchange: String,
    pub routing_key: String,
    pub message_id: Option<String>,
    pub ordering_key: Option<String>,
    pub body_bytes: usize,
}

#[derive(Serialize, JsonSchema, Clone)]
pub struct CauseCount {
    pub cause: String,
    pub messages: usize,
}

impl CauseCount {
    /// From one cause for each message.
    pub fn commonest(causes: Vec<String>) -> Vec<Self> {
        let counts = causes.into_iter().counts().into_iter();
        counts
            .sorted_by_key(|(cause, messages)| (Reverse(*messages), cause.clone()))
            .take(MAX_CAUSES)
            .map(|(cause, messages)| Self { cause, messages })
            .collect()
    }
}

/// Notices that messages have left the queue for good. A look takes some out for a moment.
#[derive(Default)]
pub struct Departures {
    last_depth: Option<u32>,
    /// The most that it has held since the last departure.
    peak: u32,
}

impl Departures {
    /// Takes each reading in turn. True once a lower depth has been read twice in a row.
    pub fn have_settled_at(&mut self, depth: u32) -> bool {
        let has_settled = self.last_depth.replace(depth) == Some(depth) && depth < self.peak;
        self.peak = if has_settled { depth } else { self.peak.max(depth) };
        has_settled
    }
}

/// Why the broker itself dead-lettered a message, from the reason in its `x-death` header.
pub fn explain_death(reason: &str) -> String {
    let meaning = match reason {
        "rejected" => "a consumer rejected it",
        "expired" => "its time to live ran out",
        "maxlen" => "its queue was full",
        "delivery_limit" => "it was delivered too often without an ack",
        _ => "the broker dead-lettered it",
    };
    format!("{reason}: {meaning}")
}
