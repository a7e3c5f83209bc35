//! Counts undelivered rows by state, from their public columns, so it is right with no relay running.

use std::time::Duration;

use super::layout::Layout;
use super::states::{is_due, states};
use crate::domain::backlog::{Backlog, Due};
use crate::domain::filter::State;
use crate::domain::row::Micros;
use crate::store::Result;
use crate::store::session::{Query, one};
use crate::store::sql::{Form, Sql, indicator};
use crate::store::states::RowSet;

/// Of the rows in one state that have failed, or of those that have not.
pub struct Count {
    state: State,
    has_failed: bool,
    rows: i64,
    due: u64,
    has_blockers: bool,
    /// The longest that one of them has waited, and that one has been due.
    waited: Option<Micros>,
    due_for: Option<Micros>,
}

handle! {
    /// Counts what is waiting.
    BacklogCounter, Side
}

impl BacklogCounter {
    pub async fn count(&self) -> Result<Backlog> {
        // Finding held rows takes a second pass, which is spared while nothing holds any back.
        // A parked key is a cheap hint that something does; the count itself has the last word.
        let finds_held = one(self.query(has_parked_keys(&self.table)).await?)?;
        let mut counts = self.query(statement(&self.table, finds_held)).await?;
        if !finds_held && counts.iter().any(|count| count.has_blockers) {
            counts = self.query(statement(&self.table, true)).await?;
        }
        if counts.is_empty() {
            self.row_security(&self.table).await?;
        }
        let mut all = Backlog::default();
        let seconds = |it: Option<i64>| it.unwrap_or(0) as f64 / 1e6;
        for Count { state, has_failed, rows, due, waited, due_for, .. } in counts {
            match state {
                State::Dead => all.dead += rows,
                State::Scheduled => all.scheduled += rows,
                State::Held => all.held += rows,
                State::Returned => all.returned += rows,
                _ => all.unsent += rows,
            }
            if has_failed && state != State::Dead {
                all.resend += rows;
            }
            if !matches!(state, State::Dead | State::Scheduled) {
                all.oldest_pending_seconds = all.oldest_pending_seconds.max(seconds(waited));
            }
            if matches!(state, State::Unsent | State::Returned) {
                let oldest = Duration::from_micros(due_for.unwrap_or(0).max(0) as u64);
                let due = Due { rows: due as usize, oldest };
                all.due.add(due);
                if !has_failed {
                    all.due_first_tries.add(due);
                }
            }
        }
        Ok(all)
    }
}

fn has_parked_keys(t: &Layout) -> Sql {
    let is_keyed = |end: &'static str| {
        outbox_sql!(
            t,
            "(SELECT parked_key FROM {table} {by_parked} WHERE parked_key IS NOT NULL ORDER BY parked_key {end} LIMIT 1) <> {no_key}",
            end
        )
    };
    Form("SELECT ?").of(Sql::join(["ASC", "DESC"].map(is_keyed), " OR "))
}

pub fn statement(t: &Layout, finds_held: bool) -> Query<Count> {
    let states = states(t, finds_held);
    let is_due = is_due(t);
    let retry = t.micros.of("next_attempt_at");
    let since = outbox_sql!(t, "NULLIF({greatest}({stamp}, {schedule}), 0)", greatest = t.greatest);
    let due_since =
        sql!("CASE WHEN next_attempt_at IS NULL THEN {since} ELSE {retry} END", since, retry);
    let columns = columns!(Count {
        state = states.name,
        has_failed = indicator(&states.has_failed),
        rows = "COUNT(*)",
        due = Form("SUM(?)").of(indicator(&is_due)),
        has_blockers = Form("MAX(?)").of(indicator(&states.is_blocker)),
        waited = outbox_sql!(t, "{now_micros} - MIN({since})", since),
        due_for = outbox_sql!(t, "{now_micros} - MIN(CASE WHEN {is_due} THEN {due_since} END)", is_due, due_since),
    });
    states.select(columns, RowSet::Live, "1 = 1 GROUP BY 1, 2")
}
