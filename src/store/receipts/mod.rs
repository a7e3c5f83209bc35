//! The tables that say what may have to be sent again: `<table>_receipts`, `_replays` and `_resends`.
//!
//! An entry of `_receipts` has its row's `id`, and its `inserted_at` as `row_stamp`. Times are in microseconds.
//!
//! | Column | Meaning |
//! |---|---|
//! | `scan_order` | While awaited: evidence from before this time does not count. Once lost: its `chain_position`. |
//! | `chain_id`, `message_id` | Only for a keyed row |
//! | `open_chain_id` | `chain_id` while the entry is open, so that a lookup never steps over closed entries |
//! | `confirmed_at`, `sent_at` | When the confirm of its first copy was recorded, and that of its latest |
//! | `deletes_row` | The row would have been deleted at its confirm, and is to be once nothing is owed for it |

mod answers;
mod chains;
mod finished;
mod ledger;
mod repairs;
mod replays;
mod reports;

use itertools::Itertools;

pub use chains::ChainLookup;
pub use finished::FinishedEntries;
pub use ledger::Ledger;
pub use replays::{ReplayPlan, ReplaySummary, Replays};
pub use reports::{EntrySummary, Receipts};

use super::Result;
use super::lease::storable;
use super::outbox::OutboxTable;
use super::session::{Query, one};
use super::sql::{Form, NO_ID, Part, Sql, Table, unindexed};
use crate::domain::receipts::EntryState;
use crate::domain::row::{Micros, RowRef};

#[derive(Clone)]
pub(super) struct ReceiptTables {
    entries: Table,
    replays: Table,
    resends: Table,
    /// Hints for the two indexes of the entries.
    by_state: Sql,
    by_chain: Sql,
}

impl ReceiptTables {
    pub fn of(outbox: &Table) -> Self {
        Self {
            entries: outbox.sibling("receipts"),
            replays: outbox.sibling("replays"),
            resends: outbox.sibling("resends"),
            by_state: outbox.by_index("owed"),
            by_chain: outbox.by_index("chains"),
        }
    }

    /// What follows `FROM`, for the entries in some of the open states.
    fn open_entries(&self, states: &[EntryState]) -> Sql {
        sql!(
            "{entries} {by_state} WHERE closed_at IS NULL AND state IN ({states})",
            entries = self.entries,
            by_state = self.by_state,
            states = Sql::join(states.iter().copied().map(word), ", ")
        )
    }

    fn open_entries_of(&self, queue: &str, states: &[EntryState]) -> Sql {
        sql!(
            "{open} AND {is_of_queue}",
            open = self.open_entries(states),
            is_of_queue = self.is_of(queue)
        )
    }

    fn is_of(&self, queue: &str) -> Sql {
        Form("queue = ?").of(self.entries.text(queue))
    }

    /// For a statement on the outbox.
    pub fn is_owed_by(&self, queue: &str, states: &[EntryState]) -> Sql {
        // No queue has such a name, and PostgreSQL would refuse the text.
        if queue.contains('\0') {
            return Sql::of("1 = 0");
        }
        Form("id IN (SELECT id FROM ?)").of(self.open_entries_of(queue, states))
    }

    /// Two statements that count those of these rows which lack a receipt, and which a replay has yet to send.
    pub fn count_owed_in(&self, rows: &Sql) -> [Sql; 2] {
        [self.open_entries(&EntryState::OPEN), Sql::of(&self.resends)].map(|owed| {
            sql!("SELECT COUNT(*) FROM {rows} WHERE id IN (SELECT id FROM {owed})", rows, owed)
        })
    }

    /// Follows the first table of MySQL's `LOCK TABLES`.
    pub fn read_locks(&self) -> Sql {
        sql!(", {entries} READ, {resends} READ", entries = self.entries, resends = self.resends)
    }

    /// What follows `FROM`, for all entries with the ids of these rows.
    fn entries_with_ids(&self, rows: impl IntoIterator<Item = RowRef>) -> Sql {
        let t = &self.entries;
        let ids = t.ids(rows.into_iter().map(|row| row.id).sorted_unstable().dedup());
        sql!("{t} {by_id} WHERE {ids}", t, by_id = t.by_id, ids)
    }

    /// Matches the entries of exactly these rows, by the primary key.
    fn is_of_rows(&self, rows: impl IntoIterator<Item = RowRef>) -> Sql {
        let t = &self.entries;
        // `stamp_in` takes each id once. After a `TRUNCATE`, two rows can have had the same.
        let mut layers = vec![Vec::<RowRef>::new()];
        for row in rows.into_iter().sorted_unstable().dedup() {
            match layers.iter_mut().find(|layer| layer.last().is_none_or(|it| it.id != row.id)) {
                Some(layer) => layer.push(row),
                None => layers.push(vec![row]),
            }
        }
        if layers[0].is_empty() {
            layers[0].push(RowRef { id: NO_ID, inserted_at: 0 });
        }
        let stamps = layers.iter().map(|rows| (t.stamp_in)(rows, &Sql::of("row_stamp")));
        sql!(
            "{ids} AND ({stamps})",
            ids = t.ids(layers[0].iter().map(|row| row.id)),
            stamps = Sql::join(stamps, " OR ")
        )
    }

    /// Updates one queue's entries of these rows, if they meet a further condition.
    fn update(
        &self,
        queue: &str,
        rows: impl IntoIterator<Item = RowRef>,
        assignments: impl Part,
        condition: impl Part,
    ) -> Sql {
        sql!(
            "UPDATE {t} {by_id} SET {assignments} WHERE {rows} AND {others}",
            t = self.entries,
            by_id = self.entries.by_id,
            assignments,
            rows = self.is_of_rows(rows),
            others = unindexed(sql!(
                "{is_of_queue} AND {condition}",
                is_of_queue = self.is_of(queue),
                condition
            ))
        )
    }

    /// The assignments for a state other than `Awaited`.
    fn enter(&self, state: EntryState) -> Sql {
        let rest = match state.is_open() {
            true => {
                Sql::of("scan_order = chain_position, open_chain_id = chain_id, closed_at = NULL")
            }
            false => Form("open_chain_id = NULL, closed_at = ?").of(&self.entries.now_micros),
        };
        sql!("state = {state}, {rest}", state = word(state), rest)
    }

    fn cause(&self, cause: Option<&str>) -> Sql {
        cause.map_or(Sql::of("NULL"), |cause| self.entries.text(storable(cause)))
    }
}

fn word(state: EntryState) -> Sql {
    Form("'?'").of(<&str>::from(state))
}

/// The row that an entry or a resend stands for.
fn row_of_entry() -> Query<RowRef> {
    columns!(RowRef { id, inserted_at = "row_stamp" })
}

impl OutboxTable {
    fn receipt_tables(&self) -> ReceiptTables {
        ReceiptTables::of(&self.table)
    }

    /// Whether the outbox has ever had receivers, or a replay in the background.
    pub(super) async fn receipts_are_in_use(&self) -> Result<bool> {
        let question = "SELECT COUNT(*) FROM {lease} WHERE owed_changed_at IS NOT NULL";
        one(self.query(self.table.fill(question)).await?)
    }

    /// On the database's clock.
    async fn now(&self) -> Result<Micros> {
        self.session.ago(std::time::Duration::ZERO).await
    }

    /// The rows that have these ids, each with whether it is delivered.
    async fn rows_with_ids(&self, ids: impl Iterator<Item = i64>) -> Result<Vec<(RowRef, bool)>> {
        let t = &self.table;
        let ids = t.ids(ids.sorted_unstable().dedup());
        let columns = t.identity().and(columns! { is_pending: bool = t.is_pending });
        let rows = columns.from(outbox_sql!(t, "{table} r {by_id} WHERE {ids}", ids));
        self.query(rows.map(|(row, it)| (row, !it.is_pending))).await
    }
}
