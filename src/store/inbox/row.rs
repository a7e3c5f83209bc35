//! A message as the values of its row.

use std::borrow::Cow;

use crate::config::Dialect;
use crate::domain::received::{Body, Received};

pub const COLUMNS: &str = "queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling";
pub const TEXT_COLUMNS: usize = 7;

/// All of `COLUMNS` but the queue. On PostgreSQL no text holds a NUL.
pub struct Values<'a> {
    pub texts: [Option<Cow<'a, str>>; TEXT_COLUMNS],
    pub bytes: Option<&'a [u8]>,
    pub spelling: usize,
}

pub fn values<'a>(dialect: Dialect, queue: &str, message: &'a Received<'_>) -> Values<'a> {
    let is_unstorable = |name: &str| dialect == Dialect::Postgres && name.contains('\0');
    let name = |name: &'a str| match is_unstorable(name) {
        true => Cow::Owned(serde_json::Value::from(name).to_string()),
        false => Cow::Borrowed(name),
    };
    let (text, bytes) = match message.body {
        Body::Text(text) => (Some(text), None),
        Body::Bytes(bytes) => (None, Some(bytes)),
    };
    // Tells apart ids that the unique index would take for equal: PostgreSQL's, when one is quoted
    // for its NUL, and MySQL's, when they differ in trailing spaces.
    let id = message.message_id.unwrap_or_default();
    let spaces = |name: &str| name.len() - name.trim_end_matches(' ').len();
    let spelling = match dialect {
        Dialect::Mysql => spaces(queue) * 256 + spaces(id),
        Dialect::Postgres | Dialect::Sqlite => is_unstorable(id).into(),
    };
    let texts = [
        Some(name(message.exchange)),
        Some(name(message.routing_key)),
        message.message_id.map(name),
        message.ordering_key.map(name),
        text.map(Cow::from),
        message.headers.as_deref().map(Cow::from),
        message.properties.as_deref().map(Cow::from),
    ];
    Values { texts, bytes, spelling }
}
