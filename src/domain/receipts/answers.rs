//! Works out what a batch of receipts changes.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::EntryState;
use super::chain::ChainId;
use super::report::ReceiptOutcome;
use super::wire::{Answer, Token};
use crate::domain::row::{Micros, RowRef};

/// An entry of the answering queue, as it is stored.
#[derive(Clone, Copy, Debug)]
pub struct StoredEntry {
    pub state: EntryState,
    pub chain: Option<ChainId>,
    pub position: i64,
    pub sent_at: Micros,
}

/// Of one queue's answers.
#[derive(Debug, Default)]
pub struct Effects {
    /// The new state of each entry that changes.
    pub changed: BTreeMap<RowRef, EntryState>,
    /// Entries to add, already closed, for rows whose confirm is not recorded yet.
    pub early: BTreeMap<RowRef, EntryState>,
    /// The receiver lacks a message before this position, so the chain's earlier entries need no further evidence.
    pub gaps: BTreeMap<ChainId, i64>,
    /// The tokens that are news, which show how far the receiver has come.
    pub fresh: Vec<Token>,
    pub outcomes: Vec<ReceiptOutcome>,
}

/// `unrecorded` has the rows that exist and ask this queue for a receipt, but have no entry.
pub fn effects_of(
    answers: &[(Answer, Token)],
    stored: &HashMap<RowRef, StoredEntry>,
    unrecorded: &HashSet<RowRef>,
) -> Effects {
    let mut effects = Effects::default();
    for &(answer, token) in answers {
        let row = token.row;
        let entry = stored.get(&row);
        if entry.is_none() && !unrecorded.contains(&row) {
            effects.outcomes.push(ReceiptOutcome::Unknown);
            continue;
        }
        let states = if entry.is_some() { &mut effects.changed } else { &mut effects.early };
        let before = states.get(&row).copied().or(entry.map(|it| it.state));
        let Some(after) = answer.applied_to(before.unwrap_or(EntryState::Awaited)) else {
            effects.outcomes.push(ReceiptOutcome::Repeated);
            continue;
        };
        // An open entry needs its position, which only the confirm gives. Other evidence will find it lost.
        if entry.is_some() || !after.is_open() {
            states.insert(row, after);
        }
        // A token comes from outside. One with a time after its entry's would pass for evidence against every message.
        effects
            .fresh
            .extend(entry.map(|it| Token { read_at: token.read_at.min(it.sent_at), ..token }));
        effects.outcomes.push(match answer {
            Answer::Received => ReceiptOutcome::Received,
            Answer::DeadLettered => ReceiptOutcome::DeadLettered,
            Answer::OutOfOrder => ReceiptOutcome::OutOfOrder,
        });
    }
    let turned_away = effects.changed.iter().filter(|(_, state)| **state == EntryState::Lost);
    for entry in turned_away.filter_map(|(row, _)| stored.get(row)) {
        if let Some(chain) = entry.chain {
            let before = effects.gaps.entry(chain).or_insert(entry.position);
            *before = entry.position.min(*before);
        }
    }
    effects
}
