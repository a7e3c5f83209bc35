//! The statements that put messages into the inbox table. Run them only in the table's turn.

use itertools::Itertools;

use super::layout::{COLUMNS, IS_PLACEHOLDER, PLACEHOLDER_PREFIX, TEXT_COLUMNS, Values};
use crate::config::Dialect;
use crate::store::sql::postgres::{FAIL_IF_IDS_FALL, text_column};
use crate::store::sql::{Form, Sql, Table};

const CLASH: &str = "id clash: an earlier message has this message_id, with another body, exchange or routing key; \
    retry the row if it is a message of its own, and have the sender give each message its own id";

/// Fails unless the table keeps every row, each with a higher id than any before. A trigger can
/// swallow a row without an error, and the message would be acked all the same.
pub fn statement(table: &Table, queue: &str, rows: &[Values<'_>]) -> Sql {
    let queue = table.text(queue);
    let lacks_rows =
        |kept: Sql| table.reject_if.of(sql!("{kept} < {rows}", kept, rows = rows.len()));
    match table.dialect {
        Dialect::Postgres => sql!(
            "WITH stored AS ({insert} RETURNING id) SELECT COALESCE(({ids_fall}), ({lacks_rows}))",
            insert = by_columns(table, queue, rows),
            ids_fall = FAIL_IF_IDS_FALL
                .of(Form("(SELECT MIN(id) FROM stored) <= (SELECT MAX(id) FROM ?)").of(table)),
            lacks_rows = lacks_rows(Sql::of("(SELECT COUNT(*) FROM stored)")),
        ),
        Dialect::Mysql => sql!(
            "{insert}; SET @kept = ROW_COUNT(); {lacks_rows}",
            insert = by_rows(table, queue, rows),
            lacks_rows = lacks_rows(Sql::of("@kept"))
        ),
        Dialect::Sqlite => {
            Sql::join([by_rows(table, queue, rows), lacks_rows(Sql::of("changes()"))], "; ")
        }
    }
}

/// A constant for each column parses far faster than one for each value.
fn by_columns(table: &Table, queue: Sql, rows: &[Values<'_>]) -> Sql {
    let texts = (0..TEXT_COLUMNS).map(|column| {
        text_column(&rows.iter().map(|row| row.texts[column].as_deref()).collect_vec())
    });
    let has_bytes = rows.iter().any(|row| row.bytes.is_some());
    sql!(
        "INSERT INTO {table} ({COLUMNS}) SELECT (SELECT {queue}), {texts}, unnest(ARRAY[{bytes}]::bytea[]), unnest('{{{spellings}}}'::int[])",
        table,
        COLUMNS,
        queue,
        texts = Sql::join(texts, ", "),
        bytes = Sql::join(rows.iter().filter(|_| has_bytes).map(|row| bytes(table, row)), ","),
        spellings = Sql::join(rows.iter().map(|row| row.spelling), ","),
    )
}

fn by_rows(table: &Table, queue: Sql, rows: &[Values<'_>]) -> Sql {
    let tuple = |row: &Values| {
        sql!("({queue},{values})", queue, values = Sql::join(literals(table, row), ","))
    };
    let tuples = Sql::join(rows.iter().map(tuple), ",");
    sql!("INSERT INTO {table} ({COLUMNS}) VALUES {tuples}", table, COLUMNS, tuples)
}

/// For all of `COLUMNS` but the queue.
fn literals(table: &Table, row: &Values<'_>) -> impl Iterator<Item = Sql> {
    let texts = row.texts.iter().map(|text| text_or_null(table, text.as_deref()));
    texts.chain([bytes(table, row), Sql::of(row.spelling)])
}

fn text_or_null(table: &Table, text: Option<&str>) -> Sql {
    text.map_or_else(|| Sql::of("NULL"), |it| table.text(it))
}

fn bytes(table: &Table, row: &Values<'_>) -> Sql {
    row.bytes.map_or_else(|| Sql::of("NULL"), |bytes| table.blob(bytes))
}

fn update(table: &Table, queue: &str, row: &Values<'_>, assignments: Sql) -> Sql {
    sql!(
        "UPDATE {table} {index} SET {assignments} WHERE message_id = {id} AND queue = {queue} AND spelling = {spelling}",
        table,
        index = table.by_index("once"),
        assignments,
        id = text_or_null(table, row.message_id()),
        queue = table.text(queue),
        spelling = row.spelling
    )
}

/// Follows the insert of an id clash.
pub fn mark_dead(table: &Table, queue: &str, row: &Values<'_>) -> Sql {
    update(
        table,
        queue,
        row,
        sql!("dead_at = {now}, last_error = '{CLASH}'", now = table.now, CLASH),
    )
}

/// A dead row with no message, which holds back the later rows of its key. Workers that do not know
/// `dead_at` wait for `next_attempt_at`.
pub fn placeholder(table: &Table, queue: &str, row: &Values<'_>, cause: &str) -> Sql {
    let last_error = format!(
        "{PLACEHOLDER_PREFIX}{cause}; mend that and run `dlq redrive`, or skip this row to go on without the message"
    );
    sql!(
        "INSERT INTO {table} (queue, message_id, ordering_key, spelling, dead_at, next_attempt_at, last_error) \
         VALUES ({queue}, {id}, {key}, {spelling}, {now}, '2038-01-01 00:00:00', {last_error})",
        table,
        queue = table.text(queue),
        id = text_or_null(table, row.message_id()),
        key = text_or_null(table, row.ordering_key()),
        spelling = row.spelling,
        now = table.now,
        last_error = table.text(last_error),
    )
}

/// Puts a redriven message into the row that has kept its place.
pub fn fill_placeholder(table: &Table, queue: &str, row: &Values<'_>) -> Sql {
    let values = COLUMNS.split(", ").skip(1).zip(literals(table, row));
    let assignments = sql!(
        "{values}, processed_at = NULL, skipped_at = NULL, dead_at = NULL, next_attempt_at = NULL, last_error = NULL, parked = 0",
        values = Sql::join(
            values.map(|(column, value)| sql!("{column} = {value}", column, value)),
            ", "
        )
    );
    sql!(
        "{update} AND {IS_PLACEHOLDER}",
        update = update(table, queue, row, assignments),
        IS_PLACEHOLDER
    )
}
