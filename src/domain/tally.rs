//! Notices that a database has lost commits, as in a failover to a replica that lags.
//!
//! An inbox counts the messages that it stores twice: in its memory, and in the database, in the same
//! transaction as their rows. Workers and retention may delete rows, but the count only falls with a loss.

use std::fmt;

use chrono::{DateTime, SecondsFormat};
use schemars::JsonSchema;
use serde::{Serialize, Serializer};

use super::row::Micros;

/// The database's count for one instance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub stored: u64,
    /// When it last rose, or 0.
    pub stored_at: Micros,
}

/// Messages that were stored and acked, and are gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Loss {
    pub messages: u64,
    /// All of them were stored between these instants.
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub from: Micros,
    #[serde(serialize_with = "as_text")]
    #[schemars(with = "String")]
    pub until: Micros,
}

#[derive(Default)]
pub struct Tally {
    expected: Reading,
    first_stored_at: Option<Micros>,
}

impl Tally {
    /// The database can also be ahead, after a commit whose answer did not arrive. Those messages
    /// are not acked, and so cannot be lost, until a later batch has committed.
    pub fn compare(&mut self, found: Reading) -> Option<Loss> {
        let messages = self.expected.stored.checked_sub(found.stored).filter(|it| *it > 0)?;
        let expected = std::mem::replace(&mut self.expected, found);
        let from = found.stored_at.max(self.first_stored_at.unwrap_or(0));
        Some(Loss { messages, from: from.min(expected.stored_at), until: expected.stored_at })
    }

    /// Takes a batch that has committed, and the count that it found.
    pub fn add(&mut self, before: Reading, messages: u64, at: Micros) {
        self.expected = Reading { stored: before.stored + messages, stored_at: at };
        self.first_stored_at.get_or_insert(at);
    }
}

impl Loss {
    pub const REMEDY: &str =
        "have the senders replay what they delivered in that time; repeats are dropped";
}

fn text(instant: Micros) -> String {
    let instant = DateTime::from_timestamp_micros(instant).unwrap_or_default();
    instant.to_rfc3339_opts(SecondsFormat::Micros, true)
}

fn as_text<S: Serializer>(instant: &Micros, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text(*instant))
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the database has lost {} message(s) that were stored and acked between {} and {}, as in a failover or a restore",
            self.messages,
            text(self.from),
            text(self.until)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_spans_from_the_last_batch_that_survived_and_is_told_once() {
        let mut tally = Tally::default();
        for (stored, messages, at) in [(0, 5, 100), (5, 5, 200), (10, 3, 300)] {
            tally.add(Reading { stored, stored_at: at - 100 }, messages, at);
        }
        // The fourteenth was never acked.
        assert_eq!(tally.compare(Reading { stored: 14, stored_at: 310 }), None);
        let survived = Reading { stored: 10, stored_at: 200 };
        assert_eq!(tally.compare(survived), Some(Loss { messages: 3, from: 200, until: 300 }));
        assert_eq!(tally.compare(survived), None);
        assert_eq!(
            tally.compare(Reading::default()),
            Some(Loss { messages: 10, from: 100, until: 200 })
        );
    }
}
