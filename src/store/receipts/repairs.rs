//! Finds one queue's lost entries, and writes what became of their repairs.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Ledger, row_of_entry, word};
use crate::domain::receipts::EntryState::{self, Awaited, Lost, Unrepaired};
use crate::domain::receipts::chain::ChainId;
use crate::domain::receipts::repair::{LostEntry, RepairPolicy};
use crate::domain::row::{Micros, RowRef};
use crate::domain::walk::Slice;
use crate::store::Result;
use crate::store::session::one;
use crate::store::sql::{Form, Sql};

/// How a queue's entries stand, from two steps in an index.
pub struct Outlook {
    pub now: Micros,
    /// Evidence from after this time would show an entry lost. `None` if none is awaited.
    pub first_awaited: Option<Micros>,
    pub has_lost: bool,
}

impl Ledger {
    pub async fn outlook(&self, queue: &str) -> Result<Outlook> {
        let first = |state| {
            Form("(SELECT scan_order FROM ? ORDER BY scan_order LIMIT 1)")
                .of(self.tables.open_entries_of(queue, &[state]))
        };
        let columns = columns!(Outlook {
            now = self.tables.entries.now_micros,
            first_awaited = first(Awaited),
            has_lost = Form("? IS NOT NULL").of(first(Lost)),
        });
        one(self.outbox.query(columns.within(|columns| Form("SELECT ?").of(columns))).await?)
    }

    /// Marks up to `limit` entries that the evidence shows lost. Gives how many need a repair, and how many have had their last.
    pub async fn mark_lost(
        &self,
        queue: &str,
        lost_before: Micros,
        policy: RepairPolicy,
        limit: usize,
    ) -> Result<[usize; 2]> {
        let tables = &self.tables;
        let rest = sql!(
            "{awaited} AND scan_order < {lost_before} ORDER BY scan_order LIMIT {limit}",
            awaited = tables.open_entries_of(queue, &[Awaited]),
            lost_before,
            limit
        );
        let found =
            self.outbox.query(row_of_entry().and(columns! { repairs: u32 }).from(rest)).await?;
        let (lost, ended): (Vec<_>, Vec<_>) =
            found.iter().partition(|(_, it)| it.repairs < policy.max_repairs);
        let cause = format!("no receipt came after {} repair(s)", policy.max_repairs);
        let changes = [(&lost, tables.enter(Lost)), (&ended, self.unrepaired(&cause))];
        let update = |(entries, assignments): &(&Vec<&(RowRef, _)>, Sql)| {
            tables.update(queue, entries.iter().map(|(row, _)| *row), assignments, is_in(Awaited))
        };
        self.write(changes.iter().filter(|(entries, _)| !entries.is_empty()).map(update)).await?;
        Ok([lost.len(), ended.len()])
    }

    /// By position. Each has its predecessor, unless its chain is known to be blocked.
    pub async fn lost_entries(
        &self,
        queue: &str,
        slice: Slice<i64>,
        blocked: &HashSet<ChainId>,
    ) -> Result<Vec<LostEntry>> {
        let columns = columns! { chain_position: i64, open_chain_id: Option<i64>, sent_at: i64, repairs: u32 };
        let rest = sql!(
            "{lost} AND scan_order > {after} ORDER BY scan_order LIMIT {limit}",
            lost = self.tables.open_entries_of(queue, &[Lost]),
            after = slice.after.unwrap_or(i64::MIN),
            limit = slice.rows
        );
        let query = row_of_entry().and(columns).from(rest).map(|(row, it)| LostEntry {
            row,
            chain: it.open_chain_id.map(ChainId),
            position: it.chain_position,
            sent_at: it.sent_at,
            repairs: it.repairs,
            predecessor: None,
        });
        let mut entries = self.outbox.query(query).await?;
        let place = |entry: &LostEntry| {
            Some((entry.chain.filter(|it| !blocked.contains(it))?, entry.position))
        };
        let earlier = self.outbox.predecessors(entries.iter().filter_map(place)).await?;
        for entry in &mut entries {
            entry.predecessor = place(entry).and_then(|place| earlier.get(&place).cloned());
        }
        Ok(entries)
    }

    /// The broker has confirmed a repair of each of these entries.
    pub async fn note_repairs(
        &self,
        queue: &str,
        entries: &[&LostEntry],
        policy: RepairPolicy,
    ) -> Result<()> {
        let by_repairs =
            entries.iter().map(|it| (it.repairs.saturating_add(1), it.row)).into_group_map();
        // One time for all, since an entry that was sent later than its successor lets that one go.
        let now = self.outbox.now().await?;
        let updates = by_repairs.into_iter().flat_map(|(repairs, rows)| {
            let awaited = sql!(
                "state = {state}, sent_at = {now}, scan_order = {now} + {backoff}, last_error = NULL",
                state = word(Awaited),
                now,
                backoff = policy.backoff(repairs).as_micros()
            );
            // The receipt may have come first, and the repair counts all the same.
            let count = Form("repairs = ?").of(u64::from(repairs));
            [
                self.tables.update(queue, rows.clone(), count, "1 = 1"),
                self.tables.update(queue, rows, awaited, is_in(Lost)),
            ]
        });
        self.write(updates).await
    }

    /// No repair of these rows can ever go, each for its cause.
    pub async fn end_repairs(&self, queue: &str, rows: &[(RowRef, &str)]) -> Result<()> {
        let update = |(row, cause): &(RowRef, &str)| {
            self.tables.update(queue, [*row], self.unrepaired(cause), is_in(Lost))
        };
        self.write(rows.iter().map(update)).await
    }

    /// These rows have expired, or been deleted or discarded, so nothing more is owed for them.
    pub async fn abandon(&self, queue: &str, rows: Vec<RowRef>, cause: Option<&str>) -> Result<()> {
        let given_up = sql!(
            "{state}, last_error = {cause}",
            state = self.tables.enter(EntryState::GivenUp),
            cause = self.tables.cause(cause)
        );
        let is_missing =
            sql!("state IN ({lost}, {ended})", lost = word(Lost), ended = word(Unrepaired));
        let update =
            (!rows.is_empty()).then(|| self.tables.update(queue, rows, given_up, is_missing));
        self.write(update.into_iter()).await
    }

    fn unrepaired(&self, cause: &str) -> Sql {
        let state = self.tables.enter(Unrepaired);
        sql!("{state}, last_error = {cause}", state, cause = self.tables.cause(Some(cause)))
    }

    async fn write(&self, updates: impl Iterator<Item = Sql>) -> Result<()> {
        let updates = Sql::join(updates, "; ");
        if updates.as_str().is_empty() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        self.outbox.query::<()>(self.tables.entries.transaction.of(updates)).await.map(drop)
    }
}

fn is_in(state: EntryState) -> Sql {
    Form("state = ?").of(word(state))
}
