//! Counts and changes the rows that are in an inbox.

use super::expiry;
use super::layout::{INBOX, IS_PLACEHOLDER, view};
use crate::domain::backlog::InboxBacklog;
use crate::domain::filter::State;
use crate::domain::row::Micros;
use crate::store::operator::amend::{AmendingUpdate, update_patiently};
use crate::store::schema::CheckedSession;
use crate::store::session::{Database, Priority, one};
use crate::store::sql::{Form, Sql, indicator, unindexed};
use crate::store::states::{Match, RowSet, is_expired};
use crate::store::{Amended, Amendment, LockWaits, Result, locks};

const IDS_PER_WRITE: usize = 500;
/// No index has the time of processing, so signs of a worker are looked for among so many rows.
const ROWS_BEFORE_FIRST_DUE: usize = 10_000;
const NEWEST_ROWS: usize = 1000;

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
        let retry_at = t.micros.of("next_attempt_at");
        let first_due = |value: Sql| {
            sql!(
                "MIN(CASE WHEN next_attempt_at IS NULL OR {retry_at} <= {now} THEN {value} END)",
                retry_at,
                now = t.now_micros,
                value
            )
        };
        let due_since = sql!(
            "{greatest}({stamp}, {retry_at})",
            greatest = t.greatest,
            stamp = view.stamp,
            retry_at
        );
        let statement = |finds_held| {
            let states = view.states(finds_held);
            let count = columns! {
                state: State = states.name,
                size: i64 = "COUNT(*)",
                has_blockers: bool = Form("MAX(?)").of(indicator(&states.is_blocker)),
                has_parked_rows: bool = "MAX(parked)",
                has_expired_rows: bool = Form("MAX(?)").of(indicator(is_expired(t))),
                waited: Micros = sql!("{now} - MIN({stamp})", now = t.now_micros, stamp = view.stamp),
                due_for: Option<Micros> = sql!("{now} - {since}", now = t.now_micros, since = first_due(due_since.clone())),
                first_due: Option<i64> = first_due(Sql::of("id")),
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
            if matches!(count.state, State::Ready | State::Retrying) {
                let due_for = count.due_for.unwrap_or(0) as f64 / 1e6;
                all.oldest_due_seconds = all.oldest_due_seconds.max(due_for);
                all.first_due = all.first_due.into_iter().chain(count.first_due).min();
            }
            all.oldest_unprocessed_seconds = all.oldest_unprocessed_seconds.max(waited);
            all.has_parked_rows |= count.has_parked_rows;
            all.has_expired_rows |= count.has_expired_rows;
        }
        Ok(all)
    }

    /// The time since a row was last processed or skipped. Workers take the lowest ids first, so it
    /// looks just before the first row that is due, and among the newest.
    pub async fn micros_since_processing(&self, first_due: i64) -> Result<Option<Micros>> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let statements = [(first_due, ROWS_BEFORE_FIRST_DUE), (i64::MAX, NEWEST_ROWS)].map(|(before, rows)| {
            sql!(
                "SELECT {now} - MAX({done_at}) FROM (SELECT queue, processed_at FROM {t} {by_id} \
                 WHERE id < {before} ORDER BY id DESC LIMIT {rows}) recent WHERE processed_at IS NOT NULL AND {scope}",
                now = t.now_micros,
                done_at = view.done_at,
                t,
                by_id = t.by_id,
                before,
                rows,
                scope = view.scope
            )
        });
        let times = self.session.query::<Option<Micros>>(Sql::join(statements, "; ")).await?;
        Ok(times.into_iter().flatten().min())
    }

    /// Retries or skips a batch of rows.
    pub async fn amend(
        &self,
        rows: &[Match],
        amendment: &Amendment,
        lock_waits: &LockWaits,
    ) -> Result<Amended> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let (assignments, may_change) = match amendment {
            Amendment::Replay { .. } => (
                "processed_at = NULL, attempts = 0, next_attempt_at = NULL, last_error = NULL, dead_at = NULL, skipped_at = NULL, parked = 0",
                // A placeholder has no message to work on. Only a redrive revives it.
                Form("NOT ?").of(IS_PLACEHOLDER),
            ),
            Amendment::Discard => {
                ("processed_at = ?, skipped_at = ?", Sql::of("processed_at IS NULL"))
            }
        };
        let condition = |rows: &[Match]| {
            sql!(
                "{ids} AND {is_as_found} AND {may_change}",
                ids = t.ids(rows.iter().map(|it| it.row.id)),
                is_as_found = view.states(false).is_as_found(rows),
                may_change = unindexed(&may_change),
            )
        };
        let update = AmendingUpdate {
            session: &self.session,
            amendment,
            assignments: &|_| Form(assignments).of(t.now),
            condition: &condition,
            lock_waits,
        };
        let mut amended = update.apply(rows).await?;
        if matches!(amendment, Amendment::Replay { .. }) && amended.changed < rows.len() as u64 {
            let count = sql!(
                "SELECT COUNT(*) FROM {t} {by_id} WHERE {ids} AND {IS_PLACEHOLDER}",
                t,
                by_id = t.by_id,
                ids = t.ids(rows.iter().map(|it| it.row.id)),
                IS_PLACEHOLDER
            );
            amended.placeholders = one(self.session.query(count).await?)?;
        }
        Ok(amended)
    }

    /// Skips the rows whose deadline has passed, also those that no worker would reach. It leaves any that a worker has.
    pub async fn expire(&self) -> Result<()> {
        let t = &self.session.unchecked.table;
        let view = view(t, self.queue.as_deref());
        let is_expired = is_expired(t);
        let mut after = i64::MIN;
        loop {
            let rest = sql!(
                "id > {after} AND {is_expired} ORDER BY id LIMIT {IDS_PER_WRITE}",
                after,
                is_expired,
                IDS_PER_WRITE
            );
            let query =
                view.states(false).select(columns! { id: i64 }.map(|it| it.id), RowSet::Live, rest);
            let mut ids = self.session.query(query).await?;
            let Some(last) = ids.last() else { return Ok(()) };
            after = *last;
            let locked = locks::among_ids(&self.session, ids.clone()).await?;
            ids.retain(|id| !locked.contains(id));
            let update = sql!(
                "UPDATE {t} {by_id} SET {skip} WHERE {ids} AND {is_live} AND {is_expired}",
                t,
                by_id = t.by_id,
                skip = expiry::skip(t),
                ids = t.ids(ids),
                is_live = unindexed("processed_at IS NULL"),
                is_expired
            );
            update_patiently(&self.session, update, &LockWaits::default()).await?;
        }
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
            update_patiently(&self.session, update, &LockWaits::default()).await?;
        }
        Ok(())
    }
}
