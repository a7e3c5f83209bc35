//! Writes results back to their rows.

use std::collections::HashMap;
use std::time::Duration;

use super::sql::{Sql, mark, ticket_mark};
use super::{Result, Store, Term};
use crate::domain::change::{Change, Fate, Until};
use crate::domain::retry::jittered;
use crate::domain::row::RowRef;

impl Store {
    /// Writes all of the changes or none.
    pub async fn settle(&mut self, changes: &[(RowRef, Change)], term: &Term) -> Result<()> {
        let mut groups: HashMap<&Change, Vec<RowRef>> = HashMap::new();
        for (row, change) in changes {
            groups.entry(change).or_default().push(*row);
        }
        self.query(|sql| {
            let statement = |(change, mut rows): (&Change, Vec<RowRef>)| {
                rows.sort_unstable();
                let mut condition = sql.is_one_of(&rows);
                // A confirm stays true whoever leads. Any other verdict may be out of date.
                if *change != Change::Delivered {
                    condition = format!(
                        "{condition} AND {} AND {}",
                        sql.hidden_from_planner(&sql.pending()),
                        term.is_current(sql)
                    );
                }
                // If the answer to a commit is lost, its repeat must not count the attempt again.
                if matches!(change, Change::Failed { .. }) {
                    condition += " AND wake_at + 0 = 0";
                }
                sql.update(&assignments(sql, change), &condition)
            };
            sql.transaction(&groups.into_iter().map(statement).collect::<Vec<_>>())
        })
        .await
        .map(drop)
    }
}

fn assignments(sql: &Sql, change: &Change) -> String {
    let (yes, no, now) = (sql.flag(true), sql.flag(false), sql.now());
    let parked = |wake_at: &dyn std::fmt::Display| {
        format!("wake_at = {wake_at}, parked_key = {}", sql.own_parked_key())
    };
    let dead = || format!("dead_at = {now}, next_attempt_at = NULL, {}", parked(&mark::DEAD));
    let retry = |delay: Duration| {
        let time = sql.after(jittered(delay, fastrand::f64()));
        format!("next_attempt_at = {time}, {}", parked(&sql.micros(&time)))
    };
    let state = match change {
        Change::Delivered => format!(
            "ack = {yes}, return_message = {yes}, wake_at = 0, parked_key = NULL, next_attempt_at = NULL, last_error = NULL, dead_at = NULL"
        ),
        // Assigning the column to itself keeps MySQL from moving it.
        Change::SetAside => {
            return format!("{}, update_time = update_time", parked(&sql.own_mark()));
        }
        Change::Held => return format!("{}, update_time = update_time", parked(&mark::HELD)),
        Change::Waiting { until: Until::Woken(ticket), .. } => parked(&ticket_mark(*ticket)),
        Change::Waiting { until: Until::Elapsed(delay), .. } => retry(*delay),
        Change::Invalid { .. } => dead(),
        Change::Failed { returned, fate, .. } => {
            let flags = if *returned {
                format!("ack = {yes}, return_message = {no}, ")
            } else {
                String::new()
            };
            let fate = match fate {
                Fate::Retry(delay) => retry(*delay),
                Fate::Dead(_) => dead(),
                Fate::Discarded => format!(
                    "discarded_at = {now}, next_attempt_at = NULL, wake_at = {}, parked_key = {}",
                    mark::DISCARDED,
                    sql.key_hash("''")
                ),
            };
            format!(
                "{flags}attempts = CASE WHEN attempts = {} THEN attempts ELSE COALESCE(attempts, 0) + 1 END, {fate}",
                i32::MAX
            )
        }
    };
    let cause = change
        .cause()
        .map(|cause| format!(", last_error = {}", sql.text_literal(cause.as_bytes())))
        .unwrap_or_default();
    format!("{state}{cause}, update_time = {}", sql.update_time())
}
