//! The inbox table's shape: its schema steps, and a message as the values of its row.

use std::borrow::Cow;

use crate::config::Dialect;
use crate::domain::received::{Body, Received};
use crate::domain::row::Micros;
use crate::store::StoreError;
use crate::store::schema::{Marker, Shape, Step};
use crate::store::sql::{Form, Sql, Table};
use crate::store::states::{States, TableView};

/// Starts the `last_error` of a row that keeps the place of a dead-lettered message.
pub const PLACEHOLDER_PREFIX: &str = "dead-lettered: ";
pub const IS_PLACEHOLDER: &str =
    "(exchange IS NULL AND COALESCE(last_error, '') LIKE 'dead-lettered: %')";

pub static INBOX: Shape = Shape {
    noun: "inbox table",
    remedy: "run `outbox-relay migrate`",
    steps: &[
        Step {
            version: 1,
            name: "table",
            marker: Marker::Column("spelling"),
            side_tables: &[],
            routines: &[],
            script: script!("inbox", "0001_table"),
        },
        // Lets workers say why a row fails, give up on it, and take held rows out of their way.
        Step {
            version: 2,
            name: "worker states",
            marker: Marker::Column("parked"),
            side_tables: &[],
            routines: &[],
            script: script!("inbox", "0002_worker_states"),
        },
        // Lets the inbox notice that the database has lost commits.
        Step {
            version: 3,
            name: "tally",
            marker: Marker::None,
            side_tables: &["tally"],
            routines: &[],
            script: script!("inbox", "0003_tally"),
        },
        // What operators did, and why messages were dead-lettered.
        Step {
            version: 4,
            name: "audit",
            marker: Marker::None,
            side_tables: &["relay_log", "causes"],
            routines: &[],
            script: script!("inbox", "0004_audit"),
        },
        // A row's deadline, and the routines that workers call.
        Step {
            version: 5,
            name: "routines",
            marker: Marker::Column("expires_at"),
            side_tables: &[],
            routines: &["take", "finish", "fail"],
            script: script!("inbox", "0005_routines"),
        },
    ],
    check: |schema| {
        if schema.columns.contains_key("spelling") {
            return Ok(());
        }
        let cause = format!("table {} is not an inbox", schema.table.name);
        Err(StoreError::setup(cause, "give the inbox another table"))
    },
    base: None,
    extra_indexes: None,
};

pub const COLUMNS: &str = "queue, exchange, routing_key, message_id, ordering_key, content, headers, properties, content_bytes, spelling";
pub const TEXT_COLUMNS: usize = 7;

/// All of `COLUMNS` but the queue. On PostgreSQL no text holds a NUL.
pub struct Values<'a> {
    pub texts: [Option<Cow<'a, str>>; TEXT_COLUMNS],
    pub bytes: Option<&'a [u8]>,
    /// Negative for an id clash, whose slot it is.
    pub spelling: i64,
    /// It goes into a statement only if some row has one.
    pub expires_at: Option<Micros>,
}

impl Values<'_> {
    pub fn message_id(&self) -> Option<&str> {
        self.texts[2].as_deref()
    }

    pub fn ordering_key(&self) -> Option<&str> {
        self.texts[3].as_deref()
    }

    /// The exchange and the routing key.
    pub fn destination(&self) -> [&str; 2] {
        [0, 1].map(|column| self.texts[column].as_deref().unwrap_or_default())
    }

    pub fn content(&self) -> &str {
        self.texts[4].as_deref().unwrap_or_default()
    }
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
    Values { texts, bytes, spelling: spelling as i64, expires_at: message.expires_at }
}

/// Of one queue's rows, or of the whole table.
pub fn view(t: &Table, queue: Option<&str>) -> TableView {
    let scope = queue.map_or(Sql::of("1 = 1"), |queue| t.equals("queue", queue));
    let has_failed = sql!(
        "(attempts > 0 OR (next_attempt_at IS NOT NULL AND {retry} > {now}))",
        retry = t.micros.of("next_attempt_at"),
        now = t.now_micros
    );
    let all = (sql!("{t} r {by_id}", t, by_id = t.by_id), scope.clone());
    let live = (
        sql!("{t} r {index}", t, index = t.by_index("waiting")),
        sql!("processed_at IS NULL AND {scope}", scope),
    );
    let states = |finds_held| States {
        table: t.clone(),
        finds_held,
        name: sql!(
            "CASE WHEN processed_at IS NOT NULL THEN CASE WHEN skipped_at IS NULL THEN 'processed' ELSE 'skipped' END \
             WHEN dead_at IS NOT NULL THEN 'dead' {held} WHEN {has_failed} THEN 'retrying' ELSE 'ready' END",
            has_failed,
            held = if finds_held { "WHEN first_id < id THEN 'held'" } else { "" },
        ),
        has_failed: has_failed.clone(),
        is_blocker: sql!(
            "octet_length(ordering_key) > 0 AND (dead_at IS NOT NULL OR {has_failed})",
            has_failed
        ),
        // A key belongs to its queue.
        key: t.join_key.of("concat(length(queue), ' ', queue, ordering_key)"),
        sources: [all.clone(), all.clone(), live.clone()],
    };
    TableView {
        states: [false, true].map(states),
        scope,
        stamp: t.micros.of("inserted_at"),
        queue: "queue",
        routing_key: "routing_key",
        deliver_at: Sql::of("0"),
        done_at: t.micros.of("processed_at"),
        dead_at: t.micros.of("dead_at"),
        given_up_at: t.micros.of("skipped_at"),
        by_message: "once",
        by_key: "by_key",
    }
}

/// For retention: when a row was inserted, and from when its age counts once it is finished.
pub fn lifetime(table: &Table) -> [Sql; 2] {
    let processed = Form("CASE WHEN processed_at IS NOT NULL THEN ? END");
    [table.micros.of("inserted_at"), processed.of(table.micros.of("processed_at"))]
}
