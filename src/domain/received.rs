//! A consumed message, in the shape of an inbox row.

use uuid::Uuid;

use super::row::Micros;

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// UTF-8 without NUL, which every database can keep as text.
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Body<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }

    pub fn of(bytes: &'a [u8]) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains('\0') => Self::Text(text),
            _ => Self::Bytes(bytes),
        }
    }
}

impl Default for Body<'_> {
    fn default() -> Self {
        Self::Text("")
    }
}

#[derive(Clone, Debug, Default)]
pub struct Received<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub message_id: Option<&'a str>,
    pub ordering_key: Option<&'a str>,
    pub body: Body<'a>,
    /// JSON objects, or `None` if empty.
    pub headers: Option<String>,
    pub properties: Option<String>,
    pub expires_at: Option<Micros>,
    /// It has come back from the dead-letter queue.
    pub is_redriven: bool,
}

impl Received<'_> {
    /// Equal for messages that `is_same_as`. Stored rows rest on it, so the formula must never change.
    pub fn fingerprint(&self) -> Uuid {
        let parts = [self.exchange.as_bytes(), self.routing_key.as_bytes(), self.body.bytes()];
        parts.into_iter().fold(Uuid::nil(), |digest, part| Uuid::new_v5(&digest, part))
    }

    /// Headers and properties do not count, since the broker and tracing change them between copies.
    pub fn is_same_as(&self, other: &Received) -> bool {
        self.exchange == other.exchange
            && self.routing_key == other.routing_key
            && self.body.bytes() == other.body.bytes()
    }
}
