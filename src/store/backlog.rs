//! Counts undelivered rows by state, from their public columns, so it is right with no relay running.

use super::sql::{Index, Sql, indicator};
use super::states::States;
use super::{Result, Store};
use crate::domain::backlog::Backlog;

impl Store {
    pub async fn backlog(&mut self) -> Result<Backlog> {
        let mut backlog = Backlog::default();
        // Finding held rows takes a second pass, which is spared while nothing holds any back.
        // A parked key is a cheap hint that something does; the count itself has the last word.
        let finds_held = self.query(has_parked_keys).await?.iter().any(|row| row.flag(0));
        let mut rows = self.query(|sql| statement(sql, finds_held)).await?;
        if !finds_held && rows.iter().any(|row| row.flag(5)) {
            rows = self.query(|sql| statement(sql, true)).await?;
        }
        if rows.is_empty() {
            self.check_visible().await?;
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
            if state == "unsent" || state == "returned" {
                backlog.due += row.int(6);
                let waited = row.optional_int(7).map_or(0, |since| row.int(4) - since);
                backlog.oldest_due_seconds = backlog.oldest_due_seconds.max(waited as f64 / 1e6);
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

fn has_parked_keys(sql: &Sql) -> String {
    let is_keyed = |end: &str| {
        format!(
            "(SELECT parked_key FROM {} {} WHERE parked_key IS NOT NULL ORDER BY parked_key {end} LIMIT 1) <> {}",
            sql.table,
            sql.using(Index::Parked),
            sql.key_hash("''")
        )
    };
    format!("SELECT {}", indicator(&format!("{} OR {}", is_keyed("ASC"), is_keyed("DESC"))))
}

fn statement(sql: &Sql, finds_held: bool) -> String {
    let states = States { sql, finds_held };
    let since = format!(
        "NULLIF({}({}, {}), 0)",
        sql.greatest(),
        sql.micros("inserted_at"),
        sql.micros("deliver_at")
    );
    let due_since = format!(
        "CASE WHEN next_attempt_at IS NULL THEN {since} ELSE {} END",
        sql.micros("next_attempt_at")
    );
    let columns = format!(
        "{}, COUNT(*), SUM({}), MIN({since}), {}, MAX({}), SUM({}), MIN(CASE WHEN {} THEN {due_since} END)",
        states.name(),
        indicator(&states.has_failed()),
        sql.now_micros(),
        indicator(&states.is_blocker()),
        indicator(&states.is_due()),
        states.is_due(),
    );
    states.select_live(&columns, "1 = 1 GROUP BY 1")
}
