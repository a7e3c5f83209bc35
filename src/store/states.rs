//! A row's state, from its public columns, so that it is right with no relay running.

use super::sql::{Index, Sql};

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

    /// Of a live row: it holds back the later rows of its key.
    pub fn is_blocker(&self) -> String {
        format!(
            "octet_length(ordering_key) > 0 AND (dead_at IS NOT NULL OR {} OR {})",
            self.has_failed(),
            self.is_scheduled()
        )
    }

    /// Reads no delivered row. `rest` is a condition, and any clauses after it.
    pub fn select_undelivered(&self, columns: &str, rest: &str) -> String {
        self.select(columns, Index::Due, &format!("{} AND {rest}", self.undelivered()))
    }

    pub fn select(&self, columns: &str, index: Index, rest: &str) -> String {
        let (sql, table, exact) = (self.sql, &self.sql.table, self.sql.exact("ordering_key"));
        // MySQL cannot index a subquery's column as wide as a key, and would compare every pair.
        // A long key goes by its hash, which at 64 digits equals no short key.
        let narrow = format!(
            "LEFT(IF(octet_length(ordering_key) < 64, {exact}, CAST(SHA2(ordering_key, 256) AS BINARY)), 64)"
        );
        let key = sql.pick(&exact, &narrow, &exact);
        let join = match self.finds_held {
            true => format!(
                "LEFT JOIN (SELECT {key} AS blocked_key, MIN(id + 0) AS first_id FROM {table} {} \
                 WHERE {} AND discarded_at IS NULL AND {} GROUP BY 1) blockers ON blocked_key = {key}",
                sql.using(Index::Due),
                self.undelivered(),
                self.is_blocker(),
            ),
            false => String::new(),
        };
        let no_nested_loops = sql.pick("SET LOCAL enable_nestloop = off; ", "", "");
        format!(
            "{no_nested_loops}SELECT {columns} FROM {table} r {} {join} WHERE {rest}",
            sql.using(index)
        )
    }

    fn undelivered(&self) -> String {
        let (sql, pending) = (self.sql, self.sql.pending());
        // MySQL's index starts with wake_at, and this spelling gives it ranges that skip delivered rows.
        let in_ranges = format!(
            "(wake_at <= -1 OR wake_at >= 1 OR (wake_at = 0 AND {})) AND {pending}",
            sql.pending_in_index()
        );
        sql.pick(pending.clone(), in_ranges, pending)
    }
}
