//! Decides which lost entries are sent again, how fast, and how often.

use std::collections::HashSet;
use std::time::Duration;

use super::chain::{ChainId, Link};
use super::throttle::Throttle;
use crate::domain::row::{Micros, RowRef};

/// A consumer that never sends receipts gets this many copies of each message.
const MAX_REPAIRS: u32 = 8;
/// The wait before a repair doubles up to this many timeouts.
const MAX_TIMEOUTS: u32 = 8;
/// Messages a second, for a second repair and each later one. The first goes at full speed. If it is lost too,
/// that speed may be what made the queue overflow.
const RATES: [u32; 4] = [2000, 500, 125, 50];

#[derive(Clone, Copy, Debug)]
pub struct RepairPolicy {
    pub timeout: Duration,
    pub max_repairs: u32,
}

#[derive(Clone, Debug)]
pub struct LostEntry {
    pub row: RowRef,
    pub chain: Option<ChainId>,
    pub position: i64,
    /// When its latest copy was confirmed.
    pub sent_at: Micros,
    pub repairs: u32,
    pub predecessor: Option<Predecessor>,
}

/// The nearest open entry before another in its chain.
#[derive(Clone, Debug)]
pub struct Predecessor {
    pub link: Link,
    pub is_awaited: bool,
    pub sent_at: Micros,
}

impl RepairPolicy {
    /// `max_attempts` is the setting of that name, where 0 is no limit.
    pub fn new(timeout: Duration, max_attempts: u32) -> Self {
        let max_repairs =
            if max_attempts == 0 { MAX_REPAIRS } else { max_attempts.min(MAX_REPAIRS) };
        Self { timeout, max_repairs }
    }

    /// How long after so many repairs no evidence counts against an entry. Evidence takes one more timeout to count.
    pub fn backoff(&self, repairs: u32) -> Duration {
        self.timeout * (2u32.saturating_pow(repairs).min(MAX_TIMEOUTS) - 1)
    }
}

/// For an entry that has had so many repairs.
pub fn throttle_after(repairs: u32) -> Throttle {
    let step = repairs.checked_sub(1).map(|step| (step as usize).min(RATES.len() - 1));
    Throttle::new(step.map(|step| RATES[step]))
}

/// Those of these entries, which are by position, that may be sent now and in this order.
///
/// An inbox turns a message away until it has the predecessor. So an entry goes only right behind that one, or if that
/// has been sent again since its own last try. Otherwise it waits, at no cost in repairs, and its chain joins `blocked`.
/// The later entries of those chains wait too, so they need come with no predecessor.
pub fn sendable(mut entries: Vec<LostEntry>, blocked: &mut HashSet<ChainId>) -> Vec<LostEntry> {
    let mut chosen = HashSet::new();
    entries.retain(|entry| {
        if entry.chain.is_some_and(|chain| blocked.contains(&chain)) {
            return false;
        }
        let may_go = entry.predecessor.as_ref().is_none_or(|earlier| {
            chosen.contains(&earlier.link.row)
                || (earlier.is_awaited && earlier.sent_at > entry.sent_at)
        });
        blocked.extend(entry.chain.filter(|_| !may_go));
        may_go && chosen.insert(entry.row)
    });
    entries
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_to_eight_timeouts_and_the_repairs_end() {
        let policy = RepairPolicy::new(Duration::from_secs(1), 0);
        let waits = [0, 1, 2, 3, 4, u32::MAX].map(|repairs| policy.backoff(repairs).as_secs() + 1);
        assert_eq!(waits, [1, 2, 4, 8, 8, 8]);
        assert_eq!(
            [0, 3, 50].map(|it| RepairPolicy::new(policy.timeout, it).max_repairs),
            [8, 3, 8]
        );
    }
}
