//! Counts undelivered rows by state, from their public columns, so it is right with no relay running.

use super::sql::{Index, Sql, indicator};
use super::{Result, Store};
use crate::domain::backlog::Backlog;

impl Store {
    pub async fn backlog(&mut self) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        // Finding held rows takes a second pass, which is spared while nothing holds any back.
        let mut rows = self.query(|sql| statement(sql, false)).await?;
        if rows.iter().any(|row| row.flag(5)) {
            rows = self.query(|sql| statement(sql, true)).await?;
        }
        for row in rows {
            let (state, rows) = (row.text(0), row.int(1));
            match state.as_str() {
                "dead" => backlog.dead = rows,
                "scheduled" => backlog.scheduled = rows,
                "held" => backlog.held = rows,
                "returned" => backlog.returned = rows,
                _ => backlog.unsent = rows,
            }
            if state != "dead" {
                backlog.resend += row.int(2);
            }
            if let Some(since) =
                row.optional_int(3).filter(|_| state != "dead" && state != "scheduled")
            {
                backlog.oldest_pending_seconds =
                    backlog.oldest_pending_seconds.max((row.int(4) - since) as f64 / 1e6);
            }
        }
        Ok(backlog)
    }
}

fn statement(sql: &Sql, finds_held: bool) -> String {
    let (table, due, no, now) =
        (&sql.table, sql.using(Index::Due), sql.flag(false), sql.now_micros());
    // MySQL's index starts with wake_at, and this spelling gives it ranges that skip delivered rows.
    let in_index = sql.pick(
        String::new(),
        format!(
            "(wake_at <= -1 OR wake_at >= 1 OR (wake_at = 0 AND {})) AND ",
            sql.pending_in_index()
        ),
        String::new(),
    );
    let live = format!("{in_index}{}", sql.live());
    let is_scheduled = format!("(deliver_at IS NOT NULL AND {} > {now})", sql.micros("deliver_at"));
    let has_failed = format!("(return_message = {no} OR last_error IS NOT NULL)");
    let key = sql.exact("ordering_key");
    let is_blocker = format!(
        "octet_length(ordering_key) > 0 AND (dead_at IS NOT NULL OR {has_failed} OR {is_scheduled})"
    );
    let blockers = format!(
        "SELECT {key} AS blocked_key, MIN(id + 0) AS first_id FROM {table} {due} WHERE {live} AND {is_blocker} GROUP BY 1"
    );
    let (join, held) = if finds_held {
        (
            format!("LEFT JOIN ({blockers}) blockers ON blocked_key = {key}"),
            "WHEN first_id < id THEN 'held'",
        )
    } else {
        Default::default()
    };
    let since = format!(
        "NULLIF({}({}, {}), 0)",
        sql.greatest(),
        sql.micros("inserted_at"),
        sql.micros("deliver_at")
    );
    format!(
        "{}SELECT CASE WHEN dead_at IS NOT NULL THEN 'dead' WHEN {is_scheduled} THEN 'scheduled' {held} \
         WHEN ack <> {no} THEN 'returned' ELSE 'unsent' END, COUNT(*), SUM({}), MIN({since}), {now}, MAX({}) \
         FROM {table} {due} {join} WHERE {live} GROUP BY 1",
        sql.pick("SET LOCAL enable_nestloop = off; ", "", ""),
        indicator(&has_failed),
        indicator(&is_blocker),
    )
}
