//! The rows of a source that cannot be taken, and the ordering keys that wait behind them.
//!
//! The relay writes nothing of its own to a source, so this is kept in the leader's memory. Of each
//! ordering key only the first pending row is ever set aside, and its later rows are left out of every
//! list. A retry can therefore take any rows that are set aside, in any order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::{OrderingKeys, SourceKey, SourceRow};
use crate::domain::isolator::{Isolator, Order, Suspects, Symptom};
use crate::domain::retry::RetryPolicy;

const BACKOFF: RetryPolicy =
    RetryPolicy { initial: Duration::from_secs(1), max: Duration::MAX, max_attempts: 0 };
/// If so many rows are rejected and none is taken, the fault is likely the mapping's.
const MANY_REJECTIONS: usize = 100;

pub struct SetAside {
    pub isolator: Isolator<SourceRow>,
    /// The setting `hold_key`. Without it, a row whose values are rejected holds nothing back.
    rejected_rows_hold: bool,
    /// The ordering key that each row holds. It may still name rows that are no longer set aside.
    holds: BTreeMap<SourceKey, Vec<u8>>,
    /// For each ordering key, its row that was set aside in the current round.
    blockers_of_round: HashMap<Vec<u8>, SourceRow>,
    /// The rows that were first set aside after the last row was taken.
    since_last_take: BTreeSet<SourceKey>,
}

impl SetAside {
    pub fn new(rejected_rows_hold: bool) -> Self {
        Self {
            isolator: Isolator::new(Order::AsGiven),
            rejected_rows_hold,
            holds: BTreeMap::new(),
            blockers_of_round: HashMap::new(),
            since_last_take: BTreeSet::new(),
        }
    }

    pub fn rows(&self) -> Vec<SourceKey> {
        self.isolator.rows_set_aside().keys().cloned().collect()
    }

    pub fn held_keys(&self) -> impl Iterator<Item = Vec<u8>> {
        self.isolator.rows_set_aside().keys().filter_map(|row| self.holds.get(row).cloned())
    }

    /// Sets suspects aside, and takes the later rows of their ordering keys out of the round. `keys`
    /// must cover the suspects and the rest of the round.
    pub fn add(&mut self, mut suspects: Suspects<SourceRow>, keys: &OrderingKeys, now: Instant) {
        let key_of = |row: &SourceRow| keys.get(&row.key).filter(|key| !key.is_empty());
        let holds_key = suspects.reason.symptom != Symptom::Rejected || self.rejected_rows_hold;
        let mut followers = BTreeSet::new();
        for row in &suspects.rows {
            self.holds.remove(&row.key);
            let Some(key) = key_of(row).filter(|_| holds_key) else { continue };
            // A locked row is found before the earlier rows of its batch are tried, and one of those may fail too.
            match self.blockers_of_round.get(key) {
                Some(blocker) if blocker.place < row.place => {
                    followers.insert(row.key.clone());
                }
                _ => {
                    let replaced = self.blockers_of_round.insert(key.clone(), row.clone());
                    followers.extend(replaced.map(|later| later.key));
                    self.holds.insert(row.key.clone(), key.clone());
                }
            }
        }
        suspects.rows.retain(|row| !followers.contains(&row.key));
        self.isolator.forget(&followers);
        if !self.blockers_of_round.is_empty() {
            self.isolator.drop_queued(|row| {
                let blocker = key_of(row).and_then(|key| self.blockers_of_round.get(key));
                blocker.is_some_and(|blocker| blocker.place < row.place)
            });
        }
        let is_new = |key: &SourceKey| !self.isolator.rows_set_aside().contains_key(key);
        self.since_last_take.extend(suspects.rows.iter().map(|row| row.key.clone()).filter(is_new));
        self.isolator.set_aside(suspects, BACKOFF, now);
    }

    pub fn note_take(&mut self) {
        self.since_last_take.clear();
    }

    pub fn end_round(&mut self) {
        self.blockers_of_round.clear();
        let set_aside = self.isolator.rows_set_aside();
        self.holds.retain(|row, _| set_aside.contains_key(row));
        self.since_last_take.retain(|row| set_aside.contains_key(row));
    }

    /// Ends a round whose rows have not all been tried, `in_hand` among them. An earlier row of a key
    /// that the round has blocked may be one of those, so the next list must give that key again.
    pub fn abandon_round(&mut self, in_hand: Vec<SourceRow>) {
        let has_untried_rows = !in_hand.is_empty() || self.isolator.queued().next().is_some();
        let blockers = self.blockers_of_round.values().filter(|_| has_untried_rows);
        let forgotten = blockers.chain(&in_hand).map(|row| row.key.clone()).collect();
        self.isolator.forget(&forgotten);
        self.isolator.drop_queued(|_| true);
        self.end_round();
    }

    /// Whether it looks as if no row can be taken, so that a list without other rows proves nothing.
    pub fn suggests_a_broken_mapping(&self) -> bool {
        let set_aside = self.isolator.rows_set_aside();
        let count = |symptom| {
            let reasons = self.since_last_take.iter().filter_map(|row| set_aside.get(row));
            reasons.filter(|reason| reason.symptom == symptom).count()
        };
        count(Symptom::Unexplained) > 0 || count(Symptom::Rejected) >= MANY_REJECTIONS
    }
}
