//! Receipts carry the promise of delivery past the broker, to the consumers of chosen queues.
//!
//! When the broker confirms a row whose route has *receivers*, the relay adds one *entry* for each receiving queue.
//! The entry is *open* until that queue's consumer sends a receipt. If there is evidence that the message has left
//! the queue without one, the entry is *lost*, and a *repair* sends the row again to that queue alone.
//!
//! Invariants:
//! - A row's entries are committed before the row is marked delivered, and in the order of the confirms.
//! - A keyed message names the last open entry before it in its *chain*, which is its key at one queue. An inbox
//!   stores it only after that one. So whatever an inbox has stored, it has stored every earlier open entry too.
//! - A message that an inbox turns away gets no receipt, so its entry stays open.

pub mod answers;
pub mod chain;
pub mod evidence;
pub mod gate;
pub mod repair;
pub mod report;
pub mod throttle;
pub mod wire;

use serde::Serialize;

/// The words are stored, so none may change.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EntryState {
    /// The broker has confirmed the latest copy.
    Awaited,
    /// It is due for a repair.
    Lost,
    /// Its repairs have ended. It holds back the repairs of its chain until a receipt comes, or an operator gives up.
    Unrepaired,
    Received,
    /// The receiver has it, in its dead-letter queue.
    DeadLettered,
    GivenUp,
}

impl EntryState {
    pub const OPEN: [Self; 3] = [Self::Awaited, Self::Lost, Self::Unrepaired];

    pub fn is_open(self) -> bool {
        Self::OPEN.contains(&self)
    }
}
