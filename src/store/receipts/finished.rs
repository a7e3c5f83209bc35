//! Deletes entries once their rows are gone, and the rows that were kept only for their receipts.
//!
//! Rows leave by retention, a purge, a dropped partition or the application's own hand. One walk over the
//! entries covers all of those.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::{row_of_entry, word};
use crate::domain::isolator::{Attempt, Symptom};
use crate::domain::receipts::EntryState;
use crate::domain::row::RowRef;
use crate::domain::walk::Slice;
use crate::store::batch::BatchStatement;
use crate::store::retention::Deletion;
use crate::store::sql::Form;
use crate::store::states::is_expired;
use crate::store::{ErrorKind, Result, StoreError};

pub struct Cleared {
    /// The rows whose entries were deleted.
    pub rows: usize,
    /// The entries among those that were still open.
    pub abandoned: usize,
    /// By queue: the entries whose repairs have ended, and whose rows have expired since.
    pub expired: HashMap<String, Vec<RowRef>>,
    /// The slice's last id, unless it reached the end.
    pub next: Option<i64>,
    /// Names a row that could not be deleted.
    pub refusal: Option<StoreError>,
}

handle! {
    /// Clears away what is no longer owed.
    FinishedEntries, Side
}

impl FinishedEntries {
    pub async fn clear(&self, slice: Slice<i64>, may_delete_rows: bool) -> Result<Cleared> {
        let tables = self.receipt_tables();
        let t = &tables.entries;
        let rest = sql!(
            "{t} {by_id} WHERE id > {after} ORDER BY id LIMIT {limit}",
            t,
            by_id = t.by_id,
            after = slice.after.unwrap_or(i64::MIN),
            limit = slice.rows
        );
        let unrepaired =
            Form("CASE WHEN state = ? THEN queue END").of(word(EntryState::Unrepaired));
        let columns = columns! {
            is_closed: bool = "closed_at IS NOT NULL",
            deletes_row: bool,
            unrepaired_queue: Option<String> = unrepaired,
        };
        let entries = self.query(row_of_entry().and(columns).from(rest)).await?;
        let next = entries.get(slice.rows - 1).map(|(row, _)| row.id);
        let rows = BTreeSet::from_iter(entries.iter().map(|(row, _)| *row));
        let unrepaired =
            entries.iter().filter_map(|(row, it)| Some((it.unrepaired_queue.clone()?, *row)));
        let expired = self.expired_among(unrepaired.collect()).await?;
        let mut cleared = Cleared { rows: 0, abandoned: 0, expired, next, refusal: None };
        if rows.is_empty() {
            return Ok(cleared);
        }
        let mut present = self.rows_with_ids(rows.iter().map(|row| row.id)).await?;
        if present.is_empty() {
            self.row_security(&self.table).await?;
        }
        let kept =
            entries.iter().filter(|(_, it)| may_delete_rows && it.is_closed && it.deletes_row);
        let kept = HashSet::<RowRef>::from_iter(kept.map(|(row, _)| *row));
        let done = present.iter().filter(|(row, is_delivered)| *is_delivered && kept.contains(row));
        let done = done.map(|(row, _)| row.id).sorted_unstable().collect_vec();
        if !done.is_empty() {
            cleared.refusal = self.delete_unless_owed(done).await?;
            present = self.rows_with_ids(rows.iter().map(|row| row.id)).await?;
        }
        let present = HashSet::<RowRef>::from_iter(present.into_iter().map(|(row, _)| row));
        let gone = rows.into_iter().filter(|row| !present.contains(row)).collect_vec();
        cleared.rows = gone.len();
        if entries.iter().any(|(row, it)| !it.is_closed && !present.contains(row)) {
            // A receipt may have closed the entry and deleted its row since the first read.
            let rows = tables.is_of_rows(gone.iter().copied());
            let open = sql!(
                "SELECT id FROM {t} {by_id} WHERE {rows} AND closed_at IS NULL",
                t,
                by_id = t.by_id,
                rows
            );
            cleared.abandoned = self.query::<()>(open).await?.len();
        }
        if !gone.is_empty() {
            let delete = sql!(
                "{delete} WHERE {rows}",
                delete = t.delete_by_id.of(t),
                rows = tables.is_of_rows(gone)
            );
            self.query::<()>(delete).await?;
        }
        Ok(cleared)
    }

    async fn expired_among(
        &self,
        entries: Vec<(String, RowRef)>,
    ) -> Result<HashMap<String, Vec<RowRef>>> {
        if entries.is_empty() {
            return Ok(HashMap::new());
        }
        let t = &self.table;
        let ids = t.ids(entries.iter().map(|(_, row)| row.id).dedup());
        let rest = outbox_sql!(
            t,
            "{table} r {by_id} WHERE {ids} AND {expired}",
            ids,
            expired = is_expired(t)
        );
        let expired = HashSet::<RowRef>::from_iter(self.query(t.identity().from(rest)).await?);
        Ok(entries.into_iter().filter(|(_, row)| expired.contains(row)).into_group_map())
    }

    /// The rows have been seen delivered, so all their entries are there by now.
    async fn delete_unless_owed(&self, mut ids: Vec<i64>) -> Result<Option<StoreError>> {
        let owed = self.owed_ids(&ids).await?;
        ids.retain(|id| !owed.contains(id));
        let is_deletable = Form("NOT ?").of(&self.table.is_pending);
        let deletion = Deletion { session: &self.session, is_deletable };
        let (_, suspects) = deletion.isolate(Attempt::new(ids), usize::MAX).await?;
        // Someone is at work on a locked row, and the next round gets it.
        let refused = suspects.into_iter().find(|it| it.reason.symptom != Symptom::Locked);
        Ok(refused.map(|it| {
            let error = StoreError::new(ErrorKind::Rejected, &*it.reason.cause);
            error.about(format!("row {} cannot be deleted", it.rows[0]))
        }))
    }
}
