//! The statements that put messages into the inbox table. Run them only in the table's turn.

use itertools::Itertools;
use uuid::Uuid;

use super::expiry;
use super::layout::{COLUMNS, IS_PLACEHOLDER, PLACEHOLDER_PREFIX, TEXT_COLUMNS, Values};
use crate::config::Dialect;
use crate::store::sql::postgres::{FAIL_IF_IDS_FALL, text_column};
use crate::store::sql::{Form, Sql, Table};

const CLASH: &str = "id clash: an earlier message has this message_id, with another body, exchange or routing key; \
    retry the row if it is a message of its own, and have the sender give each message its own id";

/// Fails unless the table keeps every row, each with a higher id than any before. A trigger can
/// swallow a row without an error, and the message would be acked all the same.
pub fn statement(table: &Table, queue: &str, rows: &[Values<'_>]) -> Sql {
    let queue = table.own_text(queue);
    if table.dialect != Dialect::Postgres {
        return changing(table, rows.len(), by_rows(table, queue, rows));
    }
    sql!(
        "WITH stored AS ({insert} RETURNING id) SELECT COALESCE(({ids_fall}), ({lacks_rows}))",
        insert = by_columns(table, queue, rows),
        ids_fall = FAIL_IF_IDS_FALL
            .of(Form("(SELECT MIN(id) FROM stored) <= (SELECT MAX(id) FROM ?)").of(table)),
        lacks_rows = fail_below(table, rows.len(), "(SELECT COUNT(*) FROM stored)"),
    )
}

/// Fails unless the statement changes that many rows.
fn changing(table: &Table, rows: usize, statement: Sql) -> Sql {
    let (form, changed) = match table.dialect {
        Dialect::Postgres => ("WITH stored AS (? RETURNING id) ", "(SELECT COUNT(*) FROM stored)"),
        Dialect::Mysql => ("?; SET @kept = ROW_COUNT(); ", "@kept"),
        Dialect::Sqlite => ("?; ", "changes()"),
    };
    Sql::join([Form(form).of(statement), fail_below(table, rows, changed)], "")
}

fn fail_below(table: &Table, rows: usize, changed: &'static str) -> Sql {
    table.reject_if.of(sql!("{changed} < {rows}", changed, rows))
}

/// A constant for each column parses far faster than one for each value.
fn by_columns(table: &Table, queue: Sql, rows: &[Values<'_>]) -> Sql {
    let texts = (0..TEXT_COLUMNS).map(|column| {
        text_column(&rows.iter().map(|row| row.texts[column].as_deref()).collect_vec())
    });
    let has_bytes = rows.iter().any(|row| row.bytes.is_some());
    let list = sql!(
        "(SELECT {queue}), {texts}, unnest(ARRAY[{bytes}]::bytea[]), unnest('{{{spellings}}}'::int[])",
        queue,
        texts = Sql::join(texts, ", "),
        bytes = Sql::join(rows.iter().filter(|_| has_bytes).map(|row| bytes(table, row)), ","),
        spellings = Sql::join(rows.iter().map(|row| row.spelling), ","),
    );
    if !has_deadlines(rows) {
        return sql!("INSERT INTO {table} ({COLUMNS}) SELECT {list}", table, COLUMNS, list);
    }
    let query = expiry::with_columns(table, list, rows.iter().map(|row| row.expires_at));
    sql!(
        "INSERT INTO {table} ({COLUMNS}{more}) {query}",
        table,
        COLUMNS,
        more = expiry::COLUMNS,
        query
    )
}

fn by_rows(table: &Table, queue: Sql, rows: &[Values<'_>]) -> Sql {
    let has_deadlines = has_deadlines(rows);
    let tuple = |row: &Values| {
        let values = Sql::join(literals(table, row), ",");
        let more =
            if has_deadlines { expiry::values(table, row.expires_at) } else { Sql::default() };
        sql!("({queue},{values}{more})", queue, values, more)
    };
    let tuples = Sql::join(rows.iter().map(tuple), ",");
    let more = if has_deadlines { expiry::COLUMNS } else { "" };
    sql!("INSERT INTO {table} ({COLUMNS}{more}) VALUES {tuples}", table, COLUMNS, more, tuples)
}

fn has_deadlines(rows: &[Values<'_>]) -> bool {
    rows.iter().any(|row| row.expires_at.is_some())
}

/// For all of `COLUMNS` but the queue.
fn literals(table: &Table, row: &Values<'_>) -> impl Iterator<Item = Sql> {
    let texts = row.texts.iter().map(|text| text_or_null(table, text.as_deref()));
    texts.chain([bytes(table, row), Sql::of(row.spelling)])
}

fn text_or_null(table: &Table, text: Option<&str>) -> Sql {
    text.map_or_else(|| Sql::of("NULL"), |it| table.own_text(it))
}

fn bytes(table: &Table, row: &Values<'_>) -> Sql {
    row.bytes.map_or_else(|| Sql::of("NULL"), |bytes| table.blob(bytes))
}

/// The condition for the row in this message's slot.
fn is_in_slot(table: &Table, queue: &str, row: &Values<'_>) -> Sql {
    sql!(
        "message_id = {id} AND queue = {queue} AND spelling = {spelling}",
        id = text_or_null(table, row.message_id()),
        queue = table.text(queue),
        spelling = row.spelling
    )
}

/// Follows the insert of an id clash.
pub fn mark_dead(table: &Table, queue: &str, row: &Values<'_>) -> Sql {
    let update = sql!(
        "UPDATE {table} {index} SET dead_at = {now}, last_error = '{CLASH}' WHERE {is_in_slot}",
        table,
        index = table.by_index("once"),
        now = table.now,
        CLASH,
        is_in_slot = is_in_slot(table, queue, row)
    );
    changing(table, 1, update)
}

/// A dead row with no message, which holds back the later rows of its key. Workers that do not know
/// `dead_at` wait for `next_attempt_at`.
pub fn placeholder(
    table: &Table,
    queue: &str,
    row: &Values<'_>,
    cause: &str,
    fingerprint: Uuid,
) -> Sql {
    let last_error = format!(
        "{PLACEHOLDER_PREFIX}{cause}; mend that and run `dlq redrive`, or skip this row to go on without the message; \
         its fingerprint is {}",
        fingerprint.simple()
    );
    let insert = sql!(
        "INSERT INTO {table} (queue, message_id, ordering_key, spelling, expires_at, dead_at, next_attempt_at, last_error) \
         VALUES ({queue}, {id}, {key}, {spelling}, {deadline}, {now}, '2038-01-01 00:00:00', {last_error})",
        deadline = table.time(row.expires_at),
        table,
        queue = table.text(queue),
        id = text_or_null(table, row.message_id()),
        key = text_or_null(table, row.ordering_key()),
        spelling = row.spelling,
        now = table.now,
        last_error = table.text(last_error),
    );
    changing(table, 1, insert)
}

/// Puts a message into the row that has kept its place: the one with this id, or else the one in its slot.
pub fn fill_placeholder(table: &Table, queue: &str, row: &Values<'_>, id: Option<i64>) -> Sql {
    let values = COLUMNS.split(", ").skip(1).zip(literals(table, row));
    let assignments = sql!(
        "{values}, processed_at = NULL, skipped_at = NULL, dead_at = NULL, next_attempt_at = NULL, last_error = NULL, parked = 0",
        values = Sql::join(
            values.map(|(column, value)| sql!("{column} = {value}", column, value)),
            ", "
        )
    );
    let (index, is_meant) = match id {
        Some(id) => (Sql::of(""), sql!("id = {id}", id)),
        None => (table.by_index("once"), is_in_slot(table, queue, row)),
    };
    let update = sql!(
        "UPDATE {table} {index} SET {assignments} WHERE {is_meant} AND {IS_PLACEHOLDER}",
        table,
        index,
        assignments,
        is_meant,
        IS_PLACEHOLDER
    );
    changing(table, 1, update)
}
