//! SQLite. It needs the fewest special words, so the other dialects start from these.

use super::syntax::{Catalogue, SAME};
use super::{Form, NewIndex, Sql, Syntax, Table};
use crate::config::Dialect;
use crate::domain::message::timing::END_OF_TIME;
use crate::domain::row::RowRef;

/// A time for SQLite's modifier 'auto', which reads text, Julian days and Unix seconds. Numbers
/// beyond its last second, up to the year 2286, are Unix milliseconds, as Prisma and JDBC write them.
macro_rules! time {
    () => {
        "iif(? + 0 BETWEEN 253402300800 AND 9999999999999, ? / 1000.0, ?)"
    };
}

/// NULL if it is no time.
macro_rules! micros {
    () => {
        concat!("CAST(round(unixepoch(", time!(), ", 'auto', 'subsec') * 1000) AS integer) * 1000")
    };
}

pub const SYNTAX: Syntax = Syntax {
    dialect: Dialect::Sqlite,
    quote: '"',
    text_from_hex: Form("CAST(X'?' AS text)"),
    blob_from_hex: Form("X'?'"),
    yes: "1",
    no: "0",
    greatest: "max",
    divided_by: "/",
    utc_suffix: "",
    now: "strftime('%Y-%m-%d %H:%M:%fZ', 'now')",
    after: |delay| {
        Sql(format!("strftime('%Y-%m-%d %H:%M:%fZ', 'now', '+{:.3} seconds')", delay.as_secs_f64()))
    },
    micros: Form(concat!("max(COALESCE(", micros!(), ", 0), 0)")),
    checked_micros: Form(concat!(
        "CASE WHEN COALESCE(?, '') = '' THEN 0 ELSE max(",
        micros!(),
        ", 0) END"
    )),
    time_from_micros: Form("strftime('%Y-%m-%d %H:%M:%fZ', (?) / 1e6, 'unixepoch')"),
    end_of_time: END_OF_TIME,
    a_moment_before: Form(concat!(
        "strftime('%Y-%m-%d %H:%M:%fZ', ",
        time!(),
        ", 'auto', '-0.001 seconds')"
    )),
    update_times: ["CURRENT_TIMESTAMP"; 2],
    zoneless_in_utc: SAME,
    exact: Form("CAST(? AS blob)"),
    as_text: SAME,
    in_utf8: SAME,
    utf8_bytes: Form("CAST(? AS blob)"),
    stored_bytes: SAME,
    spelled_out: SAME,
    hash: Form("hex(?)"),
    join_key: Form("CAST(? AS blob)"),
    position: "instr",
    char_length: "length",
    by_id: "NOT INDEXED",
    index_hint: Form("INDEXED BY \"?\""),
    once: SAME,
    no_nested_loops: "",
    id_in: |ids| sql!("id IN ({ids})", ids = Sql::join(ids, ",")),
    stamp_in: |rows, stamp| sql!("concat(id, '@', {stamp}) IN ({all})", stamp, all = pairs(rows)),
    numbers: |numbers| {
        Form("(SELECT value AS number FROM json_each('[?]'))").of(Sql::join(numbers, ","))
    },
    unless_present: "ON CONFLICT DO NOTHING",
    prelude: Form(""),
    transaction: Form("BEGIN IMMEDIATE; ?; COMMIT"),
    locking: SAME,
    abort_if: Form("SELECT json_extract('[]', 'outbox_relay_aborts') WHERE ?"),
    reject_if: Form("SELECT json_extract('[]', 'outbox_relay_rejects') WHERE ?"),
    strictly: SAME,
    counting: Form("?; SELECT changes()"),
    giving_id: Form("? RETURNING id"),
    delete_by_id: Form("DELETE FROM ? NOT INDEXED"),
    durably: "",
    for_update: "",
    skipping_locks: "",
    alter,
    alter_new: alter,
    alter_lease: alter,
    catalogue: Catalogue {
        columns: "SELECT name, type AS kind FROM pragma_table_info('{name}')",
        indexes: "SELECT name, 1 AS is_valid FROM pragma_index_list('{name}')",
        counters: "SELECT name FROM pragma_table_info('{name}') WHERE pk = 1 AND lower(type) = 'integer' \
                   UNION ALL SELECT 'rowid' FROM pragma_table_list('{name}') WHERE type = 'table' AND NOT wr",
        routines: "",
        self_updating: "",
        time_zone: "",
        migration_lock: "",
        rebuilt_copy: "",
        index_heads: "SELECT l.name AS name, i.name AS head, \
            (SELECT group_concat(COALESCE(name, '?')) FROM pragma_index_info(l.name) WHERE seqno > 0) AS tail, l.\"unique\" AS is_unique, \
            (SELECT substr(sql, instr(upper(sql), 'WHERE')) FROM sqlite_schema WHERE name = l.name AND l.partial) AS only_where \
            FROM pragma_index_list('{name}') l, pragma_index_info(l.name) i WHERE seqno = 0 \
            UNION ALL SELECT '', name, (SELECT group_concat(name) FROM pragma_table_info('{name}') WHERE pk > 1), 1, NULL \
            FROM pragma_table_info('{name}') WHERE pk = 1 \
            UNION ALL SELECT '', 'rowid', NULL, 1, NULL FROM pragma_table_list('{name}') WHERE type = 'table' AND NOT wr",
        partitioning: "",
        partitions: "",
        leaves: "",
        storage: "",
        widths: "",
        row_security: "",
        may_lock: "",
        connection_limit: "",
        statement_limit: "",
        durability_risks: "",
        oldest_transaction: "",
    },
};

fn pairs(rows: &[RowRef]) -> Sql {
    let pair = |row: &RowRef| sql!("'{id}@{stamp}'", id = row.id, stamp = row.inserted_at);
    Sql::join(rows.iter().map(pair), ",")
}

fn alter(table: &Table, columns: &[&'static str], indexes: &[NewIndex]) -> Vec<Sql> {
    // SQLite adds no column with a computed default; the relay stamps such rows itself.
    let columns = columns.iter().filter_map(|column| column.split(" DEFAULT (").next());
    (columns.map(|column| sql!("ALTER TABLE {table} ADD COLUMN {column};", table, column)))
        .chain(indexes.iter().map(|index| Form("CREATE INDEX ?;").of(&index.definition)))
        .collect()
}
