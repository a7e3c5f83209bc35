//! What sender and receiver tell each other: the headers that ask for a receipt, and the receipt itself.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::EntryState;
use crate::domain::row::{Micros, RowRef};

pub const RECEIPT_TO_HEADER: &str = "x-outbox-receipt-to";
pub const TOKEN_HEADER: &str = "x-outbox-receipt";
/// A table that has, for each receiving queue, the `MessageName` of the message's predecessor there.
pub const AFTER_HEADER: &str = "x-outbox-after";
/// Tells a message that its sender has sent again from one that comes back from a dead-letter queue.
pub const RESENT_HEADER: &str = "x-outbox-resent";

pub const QUEUE_PREFIX: &str = "outbox-relay.receipts.";
/// For a receipt's body. It has room for 20,000 tokens.
pub const MAX_RECEIPT_BYTES: usize = 1 << 20;
/// For a token, and for a queue's name.
const MAX_NAME_BYTES: usize = 255;

pub fn receipt_queue(outbox_id: Uuid) -> String {
    format!("{QUEUE_PREFIX}{outbox_id}")
}

/// Stands for one copy of a row's message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token {
    pub row: RowRef,
    /// The copy was published after this time.
    pub read_at: Micros,
    /// A queue may have handed it out ahead of earlier messages.
    pub has_priority: bool,
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flag = if self.has_priority { "p" } else { "" };
        write!(f, "{}.{}.{}{flag}", self.row.id, self.row.inserted_at, self.read_at)
    }
}

impl FromStr for Token {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let numbers = text.strip_suffix('p').unwrap_or(text);
        let mut parts = numbers.splitn(3, '.');
        let mut number = || parts.next().and_then(|it| it.parse().ok()).ok_or(());
        Ok(Self {
            row: RowRef { id: number()?, inserted_at: number()? },
            read_at: number()?,
            has_priority: numbers.len() < text.len(),
        })
    }
}

/// How a message is named to its successor: the part of the token that all its copies share, a space, and its id.
/// The id alone would not do, since an application may use one twice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MessageName(pub String);

impl MessageName {
    pub fn of_row(row: RowRef, message_id: &str) -> Self {
        Self(format!("{}.{} {message_id}", row.id, row.inserted_at))
    }

    pub fn of_message(token: &str, message_id: &str) -> Option<Self> {
        let (row, _) = token.rsplit_once('.')?;
        Some(Self(format!("{row} {message_id}")))
    }

    pub fn message_id(&self) -> &str {
        self.0.split_once(' ').map_or("", |(_, id)| id)
    }
}

/// What a receiver says of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Answer {
    Received,
    DeadLettered,
    /// It came before its predecessor, and was not stored.
    OutOfOrder,
}

impl Answer {
    /// The state that this answer gives an entry, unless it changes nothing.
    pub fn applied_to(self, state: EntryState) -> Option<EntryState> {
        use EntryState::*;
        match (self, state) {
            (_, Received) | (Self::DeadLettered | Self::OutOfOrder, DeadLettered) => None,
            (Self::Received, _) => Some(Received),
            (Self::DeadLettered, _) => Some(DeadLettered),
            // Later rows no longer wait for one that was given up on, so its repair would come out of order.
            (Self::OutOfOrder, Lost | GivenUp) => None,
            (Self::OutOfOrder, Awaited | Unrepaired) => Some(Lost),
        }
    }
}

/// The headers by which a message asks for a receipt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request<'a> {
    pub receipt_to: &'a str,
    pub token: &'a str,
}

impl<'a> Request<'a> {
    /// `None` for a queue without our prefix, so that no message can make a receiver write to just any queue.
    pub fn new(receipt_to: &'a str, token: &'a str) -> Option<Self> {
        let fits = |name: &str| name.len() <= MAX_NAME_BYTES && !name.contains('\0');
        let is_valid = receipt_to.starts_with(QUEUE_PREFIX) && fits(receipt_to) && fits(token);
        is_valid.then_some(Self { receipt_to, token })
    }
}

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Receipt {
    pub queue: String,
    #[serde(default)]
    pub received: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dead_lettered: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub out_of_order: Vec<String>,
}

impl Receipt {
    /// The error never quotes the body.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        if body.len() > MAX_RECEIPT_BYTES {
            return Err(format!("it has {} bytes; the limit is {MAX_RECEIPT_BYTES}", body.len()));
        }
        let receipt: Self = serde_json::from_slice(body).map_err(|error| {
            format!(
                "it is not of the form {{\"queue\": \"…\", \"received\": [\"…\"]}}, at line {} column {}",
                error.line(),
                error.column()
            )
        })?;
        if receipt.answers().next().is_none() {
            return Err("it has no token under \"received\"".to_owned());
        }
        Ok(receipt)
    }

    pub fn add(&mut self, answer: Answer, token: String) {
        match answer {
            Answer::Received => self.received.push(token),
            Answer::DeadLettered => self.dead_lettered.push(token),
            Answer::OutOfOrder => self.out_of_order.push(token),
        }
    }

    /// A message that was turned away and then stored is in two lists, so the better answers come last.
    pub fn answers(&self) -> impl Iterator<Item = (Answer, &str)> {
        let lists = [
            (Answer::OutOfOrder, &self.out_of_order),
            (Answer::DeadLettered, &self.dead_lettered),
            (Answer::Received, &self.received),
        ];
        lists.into_iter().flat_map(|(answer, tokens)| tokens.iter().map(move |it| (answer, &**it)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_back_and_names_the_same_message_as_its_row() {
        for has_priority in [false, true] {
            let token = Token { row: RowRef { id: -7, inserted_at: 8 }, read_at: 9, has_priority };
            assert_eq!(token.to_string().parse(), Ok(token));
            let name = MessageName::of_message(&token.to_string(), "a b").unwrap();
            assert_eq!(name, MessageName::of_row(token.row, "a b"));
            assert_eq!(name.message_id(), "a b");
        }
        for text in ["", "1", "1.2", "1.2.3.4", "1.2.pp", "a.b.c", "1.2.99999999999999999999"] {
            assert_eq!(text.parse::<Token>(), Err(()), "{text}");
        }
    }

    #[test]
    fn a_receipt_is_refused_without_quoting_it() {
        for body in [r#"{"queue": "q", "received": "secret"}"#, r#"{"queue": "secret"}"#, "secret"]
        {
            assert!(!Receipt::parse(body.as_bytes()).unwrap_err().contains("secret"));
        }
        let with_more = Receipt::parse(br#"{"queue": "q", "received": ["t"], "host": 1}"#).unwrap();
        assert!(with_more.answers().eq([(Answer::Received, "t")]));
    }
}
