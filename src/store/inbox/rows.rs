//! Counts and changes the rows that are in an inbox.

use super::layout::{INBOX, IS_PLACEHOLDER, view};
use crate::domain::backlog::InboxBacklog;
use crate::domain::filter::State;
use crate::domain::row::Micros;
use crate::store::operator::edit::update_patiently;
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Priority};
use crate::store::sql::{Form, Sql, indicator, unindexed};
use crate::store::states::{Match, RowSet};
use crate::store::{Amendment, Result};

const IDS_PER_WRITE: usize = 500;

/// Of one queue, or of the whole table.
pub struct InboxRows {
    session: CheckedSession,
    queue: Option<String>,
}

impl InboxRows {
    pub fn new(database: &Database, queue: Option<&str>) -> Self {
        Self {
            session: CheckedSession::new(database, Priority::Side, &INBOX),
            queue: queue.map(Into::into),
        }
    }

    /// Reads no processed row.
    pub async fn count(&self) -> Result<InboxBacklog> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let statement = |finds_held| {
            let states = view.states(finds_held);
            let count = columns! {
                state: State = states.name,
                size: i64 = "COUNT(*)",
                has_blockers: bool = Form("MAX(?)").of(indicator(&states.is_blocker)),
                has_parked_rows: bool = "MAX(parked)",
                waited: Micros = sql!("{now} - MIN({stamp})", now = t.now_micros, stamp = view.stamp),
            };
            states.select(count, RowSet::Live, "1 = 1 GROUP BY 1")
        };
        // Finding held rows takes a second pass, which is spared while nothing holds any back.
        let mut counts = self.session.query(statement(false)).await?;
        if counts.iter().any(|count| count.has_blockers) {
            counts = self.session.query(statement(true)).await?;
        }
        let mut all = InboxBacklog::default();
        for count in counts {
            let waited = count.waited.max(0) as f64 / 1e6;
            match count.state {
                State::Dead => all.dead = count.size,
                State::Held => all.held = count.size,
                State::Retrying => all.retrying = count.size,
                _ => (all.ready, all.oldest_ready_seconds) = (count.size, waited),
            }
            all.oldest_unprocessed_seconds = all.oldest_unprocessed_seconds.max(waited);
            all.has_parked_rows |= count.has_parked_rows;
        }
        Ok(all)
    }

    /// Retries or skips a batch of rows, sorted by id, and gives how many it changed.
    pub async fn amend(&self, rows: &[Match], amendment: &Amendment) -> Result<u64> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let (assignments, condition) = match amendment {
            Amendment::Replay { .. } => (
                "processed_at = NULL, attempts = 0, next_attempt_at = NULL, last_error = NULL, dead_at = NULL, skipped_at = NULL, parked = 0",
                // A placeholder has no message to work on. Only a redrive revives it.
                Form("NOT ?").of(IS_PLACEHOLDER),
            ),
            Amendment::Discard => {
                ("processed_at = ?, skipped_at = ?", Sql::of("processed_at IS NULL"))
            }
        };
        let update = sql!(
            "UPDATE {t} {by_id} SET {assignments} WHERE {ids} AND {is_as_found} AND {condition}",
            t,
            by_id = t.by_id,
            assignments = Form(assignments).of(t.now),
            ids = t.ids(rows.iter().map(|it| it.row.id)),
            is_as_found = view.states(false).is_as_found(rows),
            condition = unindexed(condition),
        );
        update_patiently(&self.session, update).await
    }

    /// Unparks each key's first row, where whoever finished the one before it has not.
    pub async fn wake(&self) -> Result<()> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let first = columns! { first_id: i64 = "MIN(id + 0)" };
        let rest = "ordering_key IS NOT NULL GROUP BY queue, ordering_key HAVING MIN(id + 0) = MIN(CASE WHEN parked > 0 THEN id END) ORDER BY 1";
        let stranded =
            self.session.query(view.states(false).select(first, RowSet::Live, rest)).await?;
        for rows in stranded.chunks(IDS_PER_WRITE) {
            let ids = t.ids(rows.iter().map(|it| it.first_id));
            let update =
                sql!("UPDATE {t} {by_id} SET parked = 0 WHERE {ids}", t, by_id = t.by_id, ids);
            update_patiently(&self.session, update).await?;
        }
        Ok(())
    }
}
