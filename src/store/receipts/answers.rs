//! Writes what receipts say. `domain/receipts/answers.rs` decides.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;

use super::{Ledger, row_of_entry, word};
use crate::domain::receipts::EntryState;
use crate::domain::receipts::answers::{Effects, StoredEntry, effects_of};
use crate::domain::receipts::chain::{ChainId, Link, NewEntry};
use crate::domain::receipts::wire::{Answer, Token};
use crate::domain::row::RowRef;
use crate::store::Result;
use crate::store::sql::Sql;

impl Ledger {
    /// Takes some answers of one queue. `is_receiver` says whether a route names that queue.
    pub async fn record_answers(
        &self,
        queue: &str,
        is_receiver: bool,
        answers: &[(Answer, Token)],
    ) -> Result<Effects> {
        let _turn = self.turn.lock().await;
        // Most receipts that overtake the write of their confirm then find an entry.
        self.flush_in_turn().await?;
        let stored = self.stored_entries(queue, answers).await?;
        let rows = answers.iter().map(|(_, token)| token.row);
        let without_entry =
            rows.filter(|row| is_receiver && !stored.contains_key(row)).collect_vec();
        let mut unrecorded = HashSet::new();
        if !without_entry.is_empty() {
            let found = self.outbox.rows_with_ids(without_entry.iter().map(|row| row.id)).await?;
            // A row that is delivered and has no entry has asked this queue for nothing.
            unrecorded.extend(
                found.into_iter().filter(|(_, is_delivered)| !is_delivered).map(|(row, _)| row),
            );
        }
        let effects = effects_of(answers, &stored, &unrecorded);
        let statements = self.statements(queue, &effects).await?;
        if !statements.is_empty() {
            let transaction = self.tables.entries.transaction.of(Sql::join(statements, "; "));
            self.outbox.query::<()>(transaction).await?;
        }
        Ok(effects)
    }

    /// The queue's name comes from outside and could be any text, so it stays out of the statement.
    async fn stored_entries(
        &self,
        queue: &str,
        answers: &[(Answer, Token)],
    ) -> Result<HashMap<RowRef, StoredEntry>> {
        let columns = columns! { queue: String, state: EntryState, chain_id: Option<i64>, chain_position: i64, sent_at: i64 };
        let rows = self.tables.entries_with_ids(answers.iter().map(|(_, token)| token.row));
        let found = self.outbox.query(row_of_entry().and(columns).from(rows)).await?;
        let of_queue = found.into_iter().filter(|(_, it)| it.queue == queue);
        Ok(of_queue
            .map(|(row, it)| {
                let chain = it.chain_id.map(ChainId);
                (
                    row,
                    StoredEntry {
                        state: it.state,
                        chain,
                        position: it.chain_position,
                        sent_at: it.sent_at,
                    },
                )
            })
            .collect())
    }

    async fn statements(&self, queue: &str, effects: &Effects) -> Result<Vec<Sql>> {
        let tables = &self.tables;
        let mut statements = Vec::new();
        let by_state = |states: &std::collections::BTreeMap<RowRef, EntryState>| {
            states.iter().map(|(row, state)| (*state, *row)).into_group_map()
        };
        for (state, rows) in by_state(&effects.changed) {
            // An earlier leader may have written a receipt since the entries were read.
            let is_unreceived = sql!("state <> {received}", received = word(EntryState::Received));
            statements.push(tables.update(queue, rows, tables.enter(state), is_unreceived));
        }
        for (state, rows) in by_state(&effects.early) {
            let queue = Arc::<str>::from(queue);
            let entry = |row: RowRef| NewEntry {
                queue: queue.clone(),
                chain: None,
                link: Link { row, position: row.id, message_id: Arc::default() },
            };
            let entries = rows.into_iter().map(entry).collect_vec();
            statements.push(self.insert(&entries, state, self.outbox.now().await?));
        }
        // The update reads the whole chain, and a key that is blocked reports a gap with every message.
        let mut gaps = self.outbox.predecessors(effects.gaps.clone().into_iter()).await?;
        gaps.retain(|_, predecessor| predecessor.is_awaited);
        // An entry that has had a repair keeps its backoff, or a busy key would use up its repairs at once.
        statements.extend(gaps.keys().map(|(chain, position)| {
            sql!(
                "UPDATE {t} {by_chain} SET {lost} WHERE open_chain_id = {chain} AND chain_position < {position} \
                 AND state = {awaited} AND repairs = 0",
                t = tables.entries,
                by_chain = tables.by_chain,
                lost = tables.enter(EntryState::Lost),
                chain = chain.0,
                position,
                awaited = word(EntryState::Awaited)
            )
        }));
        Ok(statements)
    }
}
