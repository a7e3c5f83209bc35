//! The statement that stores a batch, skips known ids, and counts the new rows.

use std::borrow::Cow;

use itertools::Itertools;

use crate::config::Dialect;
use crate::domain::received::{Body, Received};
use crate::store::sql::Sql;

const COLUMNS: &str = "queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling";
const TEXT_COLUMNS: usize = 7;

struct Values<'a> {
    texts: [Option<Cow<'a, str>>; TEXT_COLUMNS],
    bytes: Option<&'a [u8]>,
    spelling: usize,
}

pub fn statement(sql: &Sql, queue: &str, messages: &[Received<'_>]) -> String {
    let rows = messages.iter().map(|message| values(sql.dialect, queue, message)).collect_vec();
    let (table, queue) = (&sql.table, sql.text_literal(queue));
    let bytes =
        |row: &Values| row.bytes.map_or(Cow::from("NULL"), |bytes| sql.blob_literal(bytes).into());
    // Only our own index may excuse a row. A clash with any other is an error.
    let skip_known = "ON CONFLICT (message_id, queue, spelling) DO NOTHING";
    if sql.dialect == Dialect::Postgres {
        // An array for each column parses far faster than a constant for each value.
        let texts = (0..TEXT_COLUMNS).map(|column| {
            format!(
                "{}::text[]",
                sql.text_literal(array(rows.iter().map(|row| row.texts[column].as_deref())))
            )
        });
        let has_bytes = rows.iter().any(|row| row.bytes.is_some());
        return format!(
            "WITH stored AS (INSERT INTO {table} ({COLUMNS}) SELECT {queue}, * FROM unnest({}, ARRAY[{}]::bytea[], '{{{}}}'::int[]) \
             {skip_known} RETURNING 1) SELECT COUNT(*) FROM stored",
            texts.format(", "),
            rows.iter().filter(|_| has_bytes).map(bytes).format(","),
            rows.iter().map(|row| row.spelling).format(","),
        );
    }
    let tuples = rows.iter().format_with(",", |row, write| {
        let texts = row.texts.iter().map(|text| {
            text.as_deref().map_or(Cow::from("NULL"), |text| sql.text_literal(text).into())
        });
        write(&format_args!("({queue},{},{},{})", texts.format(","), bytes(row), row.spelling))
    });
    if sql.dialect == Dialect::Sqlite {
        return format!(
            "INSERT INTO {table} ({COLUMNS}) VALUES {tuples} {skip_known}; SELECT changes()"
        );
    }
    // MySQL cannot name the index, so any other clash is made to fail by assigning NULL.
    format!(
        "SELECT COALESCE(MAX(id), 0) INTO @last_id FROM {table}; INSERT INTO {table} ({COLUMNS}) VALUES {tuples} ON DUPLICATE KEY UPDATE \
         queue = IF((message_id, queue, spelling) = (VALUES(message_id), VALUES(queue), VALUES(spelling)), queue, NULL); \
         SELECT COUNT(*) FROM {table} WHERE id > @last_id"
    )
}

fn values<'a>(dialect: Dialect, queue: &str, message: &'a Received<'_>) -> Values<'a> {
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

/// PostgreSQL's text form of an array.
fn array<'a>(items: impl Iterator<Item = Option<&'a str>>) -> String {
    let items = items.format_with(",", |item, write| match item {
        Some(text) => {
            write(&format_args!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
        }
        None => write(&"NULL"),
    });
    format!("{{{items}}}")
}
