//! The leader's handle on the entries, and how confirms become entries.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use itertools::Itertools;

use super::{ReceiptTables, word};
use crate::config::{Dialect, OnConfirm};
use crate::domain::receipts::EntryState;
use crate::domain::receipts::chain::NewEntry;
use crate::domain::row::Micros;
use crate::domain::window::Batch;
use crate::store::outbox::OutboxTable;
use crate::store::session::Priority;
use crate::store::sql::Sql;
use crate::store::sql::postgres::{number_column, text_column};
use crate::store::{Database, Result};
use crate::sync::locked;

const ENTRIES_PER_INSERT: usize = 1000;

/// All of a leader's writes to the entries take turns. Confirms, receipts and repairs meet in the same
/// entries in different orders, and would deadlock.
pub struct Ledger {
    pub(super) outbox: OutboxTable,
    pub(super) tables: ReceiptTables,
    pub(super) turn: tokio::sync::Mutex<()>,
    pub(super) deletes_rows: bool,
    is_in_use: AtomicBool,
    /// In the order of their confirms. Each stays until it is committed.
    unwritten: Mutex<Vec<NewEntry>>,
}

impl Ledger {
    pub fn new(database: &Database, on_confirm: OnConfirm) -> Self {
        let outbox = OutboxTable::new(database, Priority::Delivery);
        Self {
            tables: outbox.receipt_tables(),
            outbox,
            turn: Default::default(),
            deletes_rows: on_confirm == OnConfirm::Delete,
            is_in_use: false.into(),
            unwritten: Default::default(),
        }
    }

    /// The outbox has, or has had, receivers or a replay in the background.
    pub fn note_use(&self) {
        self.is_in_use.store(true, Relaxed);
    }

    /// Goes before each write of results.
    pub async fn prepare(&self, batch: &mut Batch) -> Result<()> {
        self.flush().await?;
        if !self.deletes_rows || !self.is_in_use.load(Relaxed) {
            return Ok(());
        }
        // A replayed row may be owed from an earlier time, whatever its route says now.
        let mut others = Vec::from_iter(batch.attempt.rows.iter().map(|(row, _)| row.id));
        others.retain(|id| !batch.awaited.contains(id));
        others.sort_unstable();
        if !others.is_empty() {
            batch.awaited.extend(self.outbox.owed_ids(&others).await?);
        }
        Ok(())
    }

    pub fn add(&self, entries: Vec<NewEntry>) {
        locked(&self.unwritten).extend(entries);
    }

    /// Commits the entries that have been added. They do not share the transaction of their rows, in which a
    /// locked row could keep its entry out while later ones of its chain got in.
    async fn flush(&self) -> Result<()> {
        if locked(&self.unwritten).is_empty() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        self.flush_in_turn().await
    }

    pub(super) async fn flush_in_turn(&self) -> Result<()> {
        let entries = locked(&self.unwritten).clone();
        if entries.is_empty() {
            return Ok(());
        }
        let now = self.outbox.now().await?;
        for entries in entries.chunks(ENTRIES_PER_INSERT) {
            self.outbox.query::<()>(self.insert(entries, EntryState::Awaited, now)).await?;
            locked(&self.unwritten).drain(..entries.len());
        }
        Ok(())
    }

    /// An entry that exists stays as it is, with its position and any receipt.
    pub(super) fn insert(&self, entries: &[NewEntry], state: EntryState, now: Micros) -> Sql {
        let t = &self.tables.entries;
        let shared = sql!(
            "{state}, {now}, {now}, {now}, {closed_at}, {deletes_row}",
            state = word(state),
            now,
            closed_at = if state.is_open() { Sql::of("NULL") } else { Sql::of(now) },
            deletes_row = i64::from(self.deletes_rows)
        );
        let rows = match t.dialect {
            Dialect::Postgres => as_columns(entries, &shared),
            Dialect::Mysql | Dialect::Sqlite => self.as_values(entries, &shared),
        };
        sql!(
            "INSERT INTO {t} (id, row_stamp, chain_position, chain_id, open_chain_id, queue, message_id, \
             state, scan_order, confirmed_at, sent_at, closed_at, deletes_row) {rows} {unless_present}",
            t,
            rows,
            unless_present = t.unless_present
        )
    }

    fn as_values(&self, entries: &[NewEntry], shared: &Sql) -> Sql {
        let t = &self.tables.entries;
        let row = |entry: &NewEntry| {
            sql!(
                "({id}, {stamp}, {position}, {chain}, {chain}, {queue}, {message_id}, {shared})",
                id = entry.link.row.id,
                stamp = entry.link.row.inserted_at,
                position = entry.link.position,
                chain = entry.chain.map_or(Sql::of("NULL"), |it| Sql::of(it.0)),
                queue = t.text(&*entry.queue),
                message_id = message_id(entry).map_or(Sql::of("NULL"), |id| t.text(id)),
                shared
            )
        };
        sql!("VALUES {rows}", rows = Sql::join(entries.iter().map(row), ", "))
    }
}

/// Only a successor needs it.
fn message_id(entry: &NewEntry) -> Option<&str> {
    entry.chain.map(|_| &*entry.link.message_id)
}

/// PostgreSQL parses a few arrays far faster than as many rows of values.
fn as_columns(entries: &[NewEntry], shared: &Sql) -> Sql {
    let numbers = |number: fn(&NewEntry) -> Option<i64>| number_column(entries.iter().map(number));
    sql!(
        "SELECT {ids}, {stamps}, {positions}, {chains}, {chains}, {queues}, {message_ids}, {shared}",
        ids = numbers(|it| Some(it.link.row.id)),
        stamps = numbers(|it| Some(it.link.row.inserted_at)),
        positions = numbers(|it| Some(it.link.position)),
        chains = numbers(|it| Some(it.chain?.0)),
        queues = text_column(&entries.iter().map(|it| Some(&*it.queue)).collect_vec()),
        message_ids = text_column(&entries.iter().map(message_id).collect_vec()),
        shared
    )
}
