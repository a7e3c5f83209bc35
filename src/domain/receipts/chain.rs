//! Gives each keyed message its predecessor at each receiving queue.
//!
//! The predecessor is the last open entry of the chain. The table says which that was when the row was read, but
//! earlier rows of the key may have been confirmed since. `Chains` remembers those until every read shows them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::wire::MessageName;
use crate::domain::row::{Key, RowRef};

/// Stands for one key at one queue. Entries store it, so the formula must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ChainId(pub i64);

impl ChainId {
    pub fn of(queue: &str, key: &[u8]) -> Self {
        let of_queue = Uuid::new_v5(&Uuid::nil(), queue.as_bytes());
        let (high, low) = Uuid::new_v5(&of_queue, key).as_u64_pair();
        Self((high ^ low).cast_signed())
    }
}

/// An entry, as a later message of its chain refers to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub row: RowRef,
    /// It rises along the chain, in the order of the first confirms. Ids need not.
    pub position: i64,
    pub message_id: Arc<str>,
}

impl Link {
    pub fn name(&self) -> MessageName {
        MessageName::of_row(self.row, &self.message_id)
    }
}

/// What the table said of a keyed row and one of its receivers.
#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    /// The row has no entry, and will follow the chain's last open one.
    Last { after: Option<Link> },
    /// It has an entry from before a crash or a replay, and keeps that position. A closed one follows nothing.
    Kept { after: Option<Link> },
}

/// A queue that will owe a receipt for a row.
#[derive(Clone, Debug)]
pub struct Receiver {
    pub queue: Arc<str>,
    /// Only for a keyed row.
    pub chain: Option<(ChainId, Place)>,
}

/// The receipts that a row asks for.
#[derive(Clone, Debug)]
pub struct Expected {
    pub message_id: Arc<str>,
    pub receivers: Vec<Receiver>,
}

/// For a confirmed row. If it has an entry already, that one stays.
#[derive(Clone, Debug)]
pub struct NewEntry {
    pub queue: Arc<str>,
    pub chain: Option<ChainId>,
    pub link: Link,
}

#[derive(Default)]
pub struct Chains {
    /// The last confirmed row of each chain, with its key.
    recent: FxHashMap<ChainId, (Link, Key)>,
    /// In the order of the confirms.
    unwritten: Vec<NewEntry>,
}

impl Chains {
    pub fn predecessor<'a>(&'a self, receiver: &'a Receiver) -> Option<&'a Link> {
        match receiver.chain.as_ref()? {
            (_, Place::Kept { after }) => after.as_ref(),
            (chain, Place::Last { after }) => {
                let recent = self.recent.get(chain).map(|(link, _)| link);
                after.iter().chain(recent).max_by_key(|link| link.position)
            }
        }
    }

    /// Rows of one key must be confirmed in the order of their publishing.
    pub fn confirmed(&mut self, row: RowRef, key: Option<&Key>, expected: &Expected) {
        for receiver in &expected.receivers {
            let least = self.predecessor(receiver).map(|it| it.position.saturating_add(1));
            let position = least.map_or(row.id, |least| least.max(row.id));
            let link = Link { row, position, message_id: expected.message_id.clone() };
            if let (Some((chain, Place::Last { .. })), Some(key)) = (&receiver.chain, key) {
                self.recent.insert(*chain, (link.clone(), key.clone()));
            }
            let chain = receiver.chain.as_ref().map(|(chain, _)| *chain);
            self.unwritten.push(NewEntry { queue: receiver.queue.clone(), chain, link });
        }
    }

    /// These must be committed, in this order, before any of their rows is marked delivered.
    pub fn take_entries(&mut self) -> Vec<NewEntry> {
        std::mem::take(&mut self.unwritten)
    }

    /// Call before a list. `is_needed` says whether the row is still unwritten, or its key has rows that were read earlier.
    pub fn forget(&mut self, is_needed: impl Fn(RowRef, &Key) -> bool) {
        self.recent.retain(|_, (link, key)| is_needed(link.row, key));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_chain_is_fixed() {
        assert_eq!(ChainId::of("billing", b"order-42"), ChainId(-8_938_620_956_589_401_583));
        assert_ne!(ChainId::of("a", b"bc"), ChainId::of("ab", b"c"));
    }
}
