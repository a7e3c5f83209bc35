//! What operators, the metrics and retention ask about receipts. None of it needs a running relay.

use std::collections::HashSet;

use super::{row_of_entry, word};
use crate::domain::receipts::EntryState;
use crate::domain::receipts::report::ReceiptBacklog;
use crate::domain::row::{Micros, RowRef};
use crate::store::Result;
use crate::store::outbox::OutboxTable;
use crate::store::session::one;
use crate::store::sql::{Form, Sql, unindexed};

pub struct EntrySummary {
    pub queue: String,
    pub state: EntryState,
    pub closed_at: Option<Micros>,
    pub repairs: u32,
    pub last_error: Option<String>,
}

handle! {
    /// Reads entries, and gives up on them.
    Receipts, Side
}

impl Receipts {
    /// Until they are, nothing else here may be called, since the user needs no grant on their tables.
    pub async fn are_in_use(&self) -> Result<bool> {
        self.receipts_are_in_use().await
    }

    /// Fails unless this user may do what a leader does.
    pub async fn check_access(&self) -> Result<()> {
        let tables = self.receipt_tables();
        let nothing = "DELETE FROM {table} WHERE 1 = 0; UPDATE {table} SET id = id WHERE 1 = 0; \
            INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0";
        let all = [tables.entries, tables.replays, tables.resends].map(|it| it.fill(nothing));
        self.query::<()>(Sql::join(all, "; ")).await.map(drop).map_err(|error| match error.kind {
            crate::store::ErrorKind::Setup => error.with_remedy(
                "grant SELECT, INSERT, UPDATE and DELETE on <table>_receipts, _replays and _resends, \
                 or run `outbox-relay migrate` if one is gone",
            ),
            _ => error,
        })
    }

    pub async fn count(&self) -> Result<ReceiptBacklog> {
        let tables = self.receipt_tables();
        let open = tables.open_entries(&EntryState::OPEN);
        let columns = columns! {
            state: EntryState,
            queue: String,
            entries: u64 = "COUNT(*)",
            waited: Micros = Form("? - MIN(confirmed_at)").of(&self.table.now_micros),
        };
        let mut backlog = ReceiptBacklog::default();
        for group in self.query(columns.from(Form("? GROUP BY state, queue").of(&open))).await? {
            let receiver = backlog.of_queue(&group.queue);
            receiver.awaiting += group.entries;
            receiver.oldest_awaited_seconds =
                receiver.oldest_awaited_seconds.max(group.waited as f64 / 1e6);
            match group.state {
                EntryState::Lost => receiver.lost = group.entries,
                EntryState::Unrepaired => receiver.unrepaired = group.entries,
                _ => {}
            }
        }
        backlog.awaiting_receipt = match &backlog.receivers[..] {
            [] => 0,
            [only] => only.awaiting,
            _ => one(self.query(Form("SELECT COUNT(DISTINCT id) FROM ?").of(open)).await?)?,
        };
        let to_replay = Form("SELECT COUNT(*) FROM ?").of(tables.resends);
        Ok(ReceiptBacklog { to_replay: one(self.query(to_replay).await?)?, ..backlog })
    }

    /// The entries of these rows, and of any that had their ids before.
    pub async fn of_rows(&self, rows: &[RowRef]) -> Result<Vec<(RowRef, EntrySummary)>> {
        let columns = columns!(EntrySummary { queue, state, closed_at, repairs, last_error });
        let entries = self.receipt_tables().entries_with_ids(rows.iter().copied());
        self.query(row_of_entry().and(columns).from(entries)).await
    }

    /// One row whose repairs have ended, with the cause.
    pub async fn first_unrepaired(&self, queue: &str) -> Result<Option<(i64, String)>> {
        let entries = self.receipt_tables().open_entries_of(queue, &[EntryState::Unrepaired]);
        let columns = columns! { id: i64, last_error: String }.map(|it| (it.id, it.last_error));
        Ok(self.query(columns.from(Form("? ORDER BY scan_order LIMIT 1").of(entries))).await?.pop())
    }

    /// Those of these sorted ids whose rows lack a receipt, or are still to be replayed.
    pub async fn owed_among(&self, ids: &[i64]) -> Result<HashSet<i64>> {
        self.owed_ids(ids).await
    }

    /// Closes the open entries of these rows, for one queue or for all. Gives the number of rows that had any.
    pub async fn give_up(&self, rows: &[RowRef], queue: Option<&str>) -> Result<u64> {
        let tables = self.receipt_tables();
        let t = &tables.entries;
        let is_open = Form("state IN (?)").of(Sql::join(EntryState::OPEN.map(word), ", "));
        let conditions = queue.map(|queue| tables.is_of(queue)).into_iter().chain([is_open]);
        let statements = sql!(
            "SELECT COUNT(DISTINCT id) FROM {t} {by_id} WHERE {rows} AND {others}; \
             UPDATE {t} {by_id} SET {given_up} WHERE {rows} AND {others}",
            t,
            by_id = t.by_id,
            rows = tables.is_of_rows(rows.iter().copied()),
            others = unindexed(Sql::join(conditions, " AND ")),
            given_up = tables.enter(EntryState::GivenUp)
        );
        one(self.query(t.transaction.of(statements)).await?)
    }
}

impl OutboxTable {
    pub(super) async fn owed_ids(&self, ids: &[i64]) -> Result<HashSet<i64>> {
        let tables = self.receipt_tables();
        let statements = sql!(
            "SELECT id FROM {entries} {by_id} WHERE {ids} AND {is_open}; SELECT id FROM {resends} WHERE {ids}",
            entries = tables.entries,
            by_id = tables.entries.by_id,
            ids = tables.entries.ids(ids.iter().copied()),
            is_open = unindexed("closed_at IS NULL"),
            resends = tables.resends
        );
        Ok(self.query::<i64>(statements).await?.into_iter().collect())
    }
}
