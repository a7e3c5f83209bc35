//! The hot read: list the ready rows in one snapshot, then fetch them in pages.

use std::time::Duration;

use super::connection::Row;
use super::sql::{Index, Sql, indicator};
use super::{Result, Store};
use crate::config::Dialect;
use crate::domain::message::{DISCONNECTED_PREFIX, REFUSED_PREFIX, Suspicion};
use crate::domain::row::{Columns, Listed, RowRef};

/// In place of an id, for a keyed row whose key has nothing parked.
const NONE_PARKED: i64 = i64::MAX;

pub struct Fetched {
    pub row: RowRef,
    pub columns: Columns,
}

impl Store {
    /// The lowest ready rows, up to the first that is younger than `min_age`.
    pub async fn list(&mut self, limit: usize, min_age: Duration) -> Result<Vec<Listed>> {
        let mut rows = self.query(|sql| list_statement(sql, limit)).await?;
        // An ORM may write NULL over the default, and without the instant a row has no identity.
        let is_unstamped = |row: &Row| row.int(1) == 0;
        let unstamped: Vec<i64> =
            rows.iter().filter(|row| is_unstamped(row)).map(|row| row.int(0)).collect();
        if !unstamped.is_empty() {
            let stamp = |sql: &Sql| {
                format!(
                    "inserted_at = CASE WHEN {} = 0 THEN {} ELSE inserted_at END",
                    sql.micros("inserted_at"),
                    sql.now()
                )
            };
            self.update_unlocked(unstamped, stamp).await?;
            rows = self.query(|sql| list_statement(sql, limit)).await?;
        }
        rows.sort_by_cached_key(|row| row.int(0));
        let mut listed = Vec::with_capacity(rows.len());
        let mut has_skipped_a_key = false;
        for row in &rows {
            let (inserted_at, first_parked) = (row.int(1), row.optional_int(2));
            // A stamp in the future was not made by this clock, and must not hold up the rest.
            if u128::try_from(row.int(3) - inserted_at).is_ok_and(|age| age < min_age.as_micros()) {
                break;
            }
            if is_unstamped(row) || (has_skipped_a_key && first_parked.is_some()) {
                has_skipped_a_key |= first_parked.is_some();
            } else {
                listed.push(Listed {
                    row: RowRef { id: row.int(0), inserted_at },
                    first_parked: first_parked.filter(|id| *id != NONE_PARKED),
                });
            }
        }
        Ok(listed)
    }

    /// Those of these rows that are still undelivered, by id. A row larger than `inline_bytes`
    /// comes with its sizes only.
    pub async fn fetch(&mut self, ids: Vec<i64>, inline_bytes: u64) -> Result<Vec<Fetched>> {
        let rows = self.query(|sql| fetch_statement(sql, ids, inline_bytes)).await?;
        let mut fetched = rows.into_iter().map(|row| decode(&row)).collect::<Result<Vec<_>>>()?;
        fetched.sort_by_key(|fetched| fetched.row.id);
        Ok(fetched)
    }

    /// Whether any row is ready, or parked on a timer that has run out.
    pub async fn has_due_rows(&mut self, min_age: Duration) -> Result<bool> {
        Ok(!self.list(1, min_age).await?.is_empty() || !self.due_timers(1).await?.is_empty())
    }
}

fn list_statement(sql: &Sql, limit: usize) -> String {
    let columns = format!(
        "r.id, {}, CASE WHEN octet_length(r.ordering_key) > 0 THEN COALESCE(({}), {NONE_PARKED}) END, {}",
        sql.micros("r.inserted_at"),
        sql.parked_of_key("p.id", "r.ordering_key", 1),
        sql.now_micros(),
    );
    let (table, due, pending) = (&sql.table, sql.using(Index::Due), sql.pending());
    if sql.dialect != Dialect::Mysql {
        // As a range, the order can come from no other index.
        return format!(
            "SELECT {columns} FROM {table} r {due} WHERE {pending} AND wake_at BETWEEN 0 AND 0 ORDER BY wake_at, r.id LIMIT {limit}"
        );
    }
    // MySQL has no partial index, and its index is in id order only within one pair of flags.
    let unsent = ["ack = 0", "ack IS NULL"].into_iter().flat_map(|ack| {
        ["= 1", "= 0", "IS NULL"].map(|flag| format!("{ack} AND return_message {flag}"))
    });
    let in_index_order = unsent
        .chain(["ack = 1 AND return_message = 0".to_owned()])
        .map(|flags| (flags, "wake_at, ack, return_message, id"));
    let odd_values =
        (format!("{pending} AND (ack NOT IN (0, 1) OR return_message NOT IN (0, 1))"), "id");
    let branches = in_index_order.chain([odd_values]).map(|(flags, order)| format!("(SELECT id FROM {table} {due} WHERE wake_at = 0 AND {flags} ORDER BY {order} LIMIT {limit})"));
    format!(
        "SELECT {columns} FROM ({} ORDER BY id LIMIT {limit}) ready STRAIGHT_JOIN {table} r ON r.id = ready.id",
        itertools::join(branches, " UNION ALL ")
    )
}

fn fetch_statement(sql: &Sql, ids: Vec<i64>, inline_bytes: u64) -> String {
    // An adopted table may keep these as JSON.
    let [content, headers, properties] = ["content", "headers", "properties"]
        .map(|column| format!("{column}{}", sql.pick("::text", "", "")));
    let body_size = format!("COALESCE(octet_length(content_bytes), octet_length({content}), 0)");
    let attributes_size =
        format!("COALESCE(octet_length({headers}), 0) + COALESCE(octet_length({properties}), 0)");
    let fits = format!("{body_size} <= {inline_bytes} - ({attributes_size})");
    let columns = [
        "id".to_owned(),
        sql.micros("inserted_at"),
        "exchange, routing_key, queue, message_id, ordering_key".to_owned(),
        format!("CASE WHEN content_bytes IS NOT NULL AND {fits} THEN content_bytes END"),
        format!("CASE WHEN content_bytes IS NULL AND {fits} THEN {content} END"),
        format!("CASE WHEN headers IS NOT NULL AND {fits} THEN {headers} END"),
        format!("CASE WHEN properties IS NOT NULL AND {fits} THEN {properties} END"),
        body_size,
        attributes_size,
        sql.checked_micros("deliver_at"),
        sql.micros("next_attempt_at"),
        "attempts".to_owned(),
        format!(
            "CASE WHEN last_error LIKE '{REFUSED_PREFIX}%' THEN 0 WHEN last_error LIKE '{DISCONNECTED_PREFIX}%' THEN 1 END"
        ),
        indicator("dead_at IS NOT NULL"),
        indicator("discarded_at IS NOT NULL"),
        sql.now_micros(),
    ];
    format!(
        "{}SELECT {} FROM {} {} WHERE {} AND {}",
        sql.pick("SET LOCAL bytea_output = hex; ", "", ""),
        columns.join(", "),
        sql.table,
        sql.using(Index::Primary),
        sql.id_in(ids),
        sql.hidden_from_planner(&sql.pending()),
    )
}

fn decode(row: &Row) -> Result<Fetched> {
    let bytes = |column| row.raw(column).to_vec();
    let columns = Columns {
        exchange: bytes(2),
        routing_key: bytes(3),
        queue: bytes(4),
        message_id: bytes(5),
        ordering_key: bytes(6),
        body: if row.raw(7).is_empty() { bytes(8) } else { row.blob(7)? },
        headers: bytes(9),
        properties: bytes(10),
        body_size: row.int(11).unsigned_abs(),
        attributes_size: row.int(12).unsigned_abs(),
        deliver_at: row.optional_int(13),
        next_attempt_at: row.int(14),
        attempts: row.int(15).try_into().unwrap_or(0),
        refused_before: row
            .optional_int(16)
            .map(|kind| if kind == 0 { Suspicion::Channel } else { Suspicion::Connection }),
        dead: row.flag(17),
        discarded: row.flag(18),
        read_at: row.int(19),
    };
    Ok(Fetched { row: RowRef { id: row.int(0), inserted_at: row.int(1) }, columns })
}
