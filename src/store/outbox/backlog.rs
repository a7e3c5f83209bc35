//! Counts undelivered rows by state, from their public columns, so it is right with no relay running.

use std::time::Duration;

use super::layout::Layout;
use super::states::{is_due, states};
use crate::config::Dialect;
use crate::domain::backlog::{Backlog, Due};
use crate::domain::filter::State;
use crate::domain::row::Micros;
use crate::store::Result;
use crate::store::session::{Query, one};
use crate::store::sql::{Form, Sql, indicator};
use crate::store::states::RowSet;

/// A row as the application inserts it, by the columns of MySQL's index.
const IS_NEW: &str = "wake_at = 0 AND ack = 0 AND return_message = 1";
const MANY_ROWS: i64 = 5000;

/// Of the rows in one state that have failed, or of those that have not.
pub struct Count {
    state: State,
    has_failed: bool,
    rows: i64,
    due: u64,
    /// Some of them may hold others back, or be in another state than they are counted in.
    needs_closer_look: bool,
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
        let mut counts = match self.count_by_range(finds_held).await? {
            Some(counts) => counts,
            None => self.query(statement(&self.table, finds_held)).await?,
        };
        if !finds_held && counts.iter().any(|count| count.needs_closer_look) {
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

    /// On MySQL, a backlog of new rows is counted in a third of the time along the primary key. `None` if
    /// the backlog is small, is spread among many delivered rows, or has rows that need a closer look.
    async fn count_by_range(&self, finds_held: bool) -> Result<Option<Vec<Count>>> {
        let t = &self.table;
        if t.dialect != Dialect::Mysql || finds_held {
            return Ok(None);
        }
        // As signed numbers, ids that the relay cannot address come out negative.
        let extent = columns! {
            rows: i64 = "COUNT(*)",
            first: i64 = "COALESCE(CAST(MIN(id) AS SIGNED), 0)",
            last: i64 = "COALESCE(CAST(MAX(id) AS SIGNED), 0)",
        };
        let new_rows = outbox_sql!(t, "{table} {by_due} WHERE {IS_NEW}", IS_NEW);
        let extent = one(self.query(extent.from(new_rows)).await?)?;
        let is_dense = (0..3 * extent.rows).contains(&extent.last.saturating_sub(extent.first));
        if extent.rows < MANY_ROWS || !is_dense {
            return Ok(None);
        }
        let mut counts = self.query(statement_by_range(t, extent.first, extent.last)).await?;
        counts.retain(|count| count.rows > 0);
        Ok(counts.iter().all(|count| !count.needs_closer_look).then_some(counts))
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

/// Takes the new rows between these ids for unsent and due, in one snapshot with the count of all others.
/// They need a closer look if any has a time or an error.
pub fn statement_by_range(t: &Layout, first: i64, last: i64) -> Query<Count> {
    let in_range = sql!("{IS_NEW} AND id BETWEEN {first} AND {last}", IS_NEW, first, last);
    let age = outbox_sql!(
        t,
        "{now_micros} - NULLIF({oldest}, 0)",
        oldest = t.micros.of("MIN(inserted_at)")
    );
    let of_range = outbox_sql!(
        t,
        "SELECT 'unsent', 0, COUNT(*), COUNT(*), \
         COUNT(COALESCE(deliver_at, next_attempt_at, dead_at, discarded_at)) + COUNT(last_error) > 0 \
         OR MIN(inserted_at) < '1970-01-01 00:00:01', {age}, {age} FROM {table} {by_id} WHERE {in_range}",
        age,
        in_range
    );
    let others = count_of(t, false, sql!("NOT COALESCE({in_range}, false)", in_range));
    others.within(|others| sql!("({others}) UNION ALL ({of_range})", others, of_range))
}

pub fn statement(t: &Layout, finds_held: bool) -> Query<Count> {
    count_of(t, finds_held, Sql::of("1 = 1"))
}

fn count_of(t: &Layout, finds_held: bool, condition: Sql) -> Query<Count> {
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
        needs_closer_look = Form("MAX(?)").of(indicator(&states.is_blocker)),
        waited = outbox_sql!(t, "{now_micros} - MIN({since})", since),
        due_for = outbox_sql!(t, "{now_micros} - MIN(CASE WHEN {is_due} THEN {due_since} END)", is_due, due_since),
    });
    states.select(columns, RowSet::Live, Form("? GROUP BY 1, 2").of(condition))
}
