//! A row's state, from its public columns, so that it is right with no relay running.

use super::sql::{Index, Sql, mark};
use crate::config::Dialect;

pub struct States<'a> {
    pub sql: &'a Sql,
    /// Telling held rows takes a second pass, which gives each row `first_id`: its key's first blocker.
    pub finds_held: bool,
}

impl States<'_> {
    pub fn name(&self) -> String {
        let held = if self.finds_held { "WHEN first_id < id THEN 'held'" } else { "" };
        format!(
            "CASE WHEN NOT {} THEN 'delivered' WHEN discarded_at IS NOT NULL THEN 'discarded' WHEN dead_at IS NOT NULL THEN 'dead' \
             WHEN {} THEN 'scheduled' {held} WHEN ack <> {} THEN 'returned' ELSE 'unsent' END",
            self.sql.hidden_from_planner(&self.sql.pending()),
            self.is_scheduled(),
            self.sql.flag(false),
        )
    }

    fn is_scheduled(&self) -> String {
        format!(
            "(deliver_at IS NOT NULL AND {} > {})",
            self.sql.micros("deliver_at"),
            self.sql.now_micros()
        )
    }

    pub fn has_failed(&self) -> String {
        format!("(return_message = {} OR last_error IS NOT NULL)", self.sql.flag(false))
    }

    fn is_postponed(&self) -> String {
        let (at, now) = (self.sql.micros("next_attempt_at"), self.sql.now_micros());
        format!("(next_attempt_at IS NOT NULL AND {at} > {now})")
    }

    /// Of an unsent or returned row: it waits neither for a time nor for a troubled destination.
    pub fn is_due(&self) -> String {
        let has_failed = self.sql.hidden_from_planner(&self.has_failed());
        format!("(wake_at >= 0 OR NOT {has_failed}) AND NOT {}", self.is_postponed())
    }

    /// Of a live row: it holds back the later rows of its key.
    pub fn is_blocker(&self) -> String {
        format!(
            "octet_length(ordering_key) > 0 AND (dead_at IS NOT NULL OR {} OR {} OR {})",
            self.has_failed(),
            self.is_scheduled(),
            self.is_postponed(),
        )
    }

    /// Reads no delivered row. `rest` is a condition, and any clauses after it.
    pub fn select_undelivered(&self, columns: &str, rest: &str) -> String {
        let sql = self.sql;
        let undelivered =
            sql.pick(sql.pending(), self.in_mysql_ranges("wake_at <= -1"), sql.pending());
        self.select(columns, Index::Due, &format!("{undelivered} AND {rest}"))
    }

    /// The same for the rows that are not discarded either, since those pile up until a purge.
    pub fn select_live(&self, columns: &str, rest: &str) -> String {
        let (source, is_live) = self.live_rows();
        self.select_from(columns, &source, &format!("{is_live} AND {rest}"))
    }

    pub fn select(&self, columns: &str, index: Index, rest: &str) -> String {
        self.select_from(columns, &format!("{} r {}", self.sql.table, self.sql.using(index)), rest)
    }

    fn select_from(&self, columns: &str, source: &str, rest: &str) -> String {
        let (sql, exact) = (self.sql, self.sql.exact("ordering_key"));
        // MySQL cannot index a subquery's column as wide as a key, and would compare every pair.
        // A long key goes by its hash, which at 64 digits equals no short key.
        let narrow = format!(
            "LEFT(IF(octet_length(ordering_key) < 64, {exact}, CAST(SHA2(ordering_key, 256) AS BINARY)), 64)"
        );
        let (key, (live_rows, is_live)) = (sql.pick(&exact, &narrow, &exact), self.live_rows());
        let join = match self.finds_held {
            true => format!(
                "LEFT JOIN (SELECT {key} AS blocked_key, MIN(id + 0) AS first_id FROM {live_rows} \
                 WHERE {is_live} AND {} GROUP BY 1) blockers ON blocked_key = {key}",
                self.is_blocker(),
            ),
            false => String::new(),
        };
        let no_nested_loops = sql.pick("SET LOCAL enable_nestloop = off; ", "", "");
        format!("{no_nested_loops}SELECT {columns} FROM {source} {join} WHERE {rest}")
    }

    /// A source and its condition, which go round the mark of discarded rows in the index.
    fn live_rows(&self) -> (String, String) {
        let (sql, table, due) = (self.sql, &self.sql.table, self.sql.using(Index::Due));
        let (below, above) = (mark::DISCARDED - 1, mark::DISCARDED + 1);
        if sql.dialect == Dialect::Mysql {
            let ranges = self
                .in_mysql_ranges(&format!("wake_at <= {below} OR wake_at BETWEEN {above} AND -1"));
            return (format!("{table} r {due}"), format!("{ranges} AND discarded_at IS NULL"));
        }
        let columns = "id, exchange, queue, routing_key, ack, return_message, ordering_key, deliver_at, \
            inserted_at, next_attempt_at, last_error, dead_at, discarded_at, wake_at";
        let [below, above] = [format!("<= {below}"), format!(">= {above}")].map(|range| {
            format!(
                "SELECT {columns} FROM {table} {due} WHERE {} AND wake_at {range}",
                sql.pending()
            )
        });
        (format!("({below} UNION ALL {above}) r"), "discarded_at IS NULL".to_owned())
    }

    /// MySQL's index starts with wake_at, and this spelling gives it ranges that skip delivered rows.
    fn in_mysql_ranges(&self, marks: &str) -> String {
        let (in_index, pending) = (self.sql.pending_in_index(), self.sql.pending());
        format!("({marks} OR wake_at >= 1 OR (wake_at = 0 AND {in_index})) AND {pending}")
    }
}
