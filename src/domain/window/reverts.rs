//! Notices *reverts*: rows that are ready again right after they were written as delivered.
//!
//! Once, that may be a replay, so the row is sent. If it goes on, the write has no effect, something
//! undoes it, or reads come from a stale replica, and the row would be sent in a tight loop.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::domain::row::{Listed, RowRef};
use crate::domain::trouble::Unwritable;

/// After the first revert, the second, and so on.
const RESTS: [u64; 5] = [0, 5, 60, 600, 3600];
/// Delivered rows to remember until a list reaches them. Forgetting one costs a repeat if it reverts.
const MAX_BEYOND_THE_LIST: usize = 50_000;
const CAUSE: &str = "they read as undelivered again after each write; a job may reset them, or reads may come from a stale replica";

#[derive(Default)]
pub struct Reverts {
    /// Written as delivered before the current list began, and no list has reached them since.
    delivered: FxHashSet<RowRef>,
    seen: FxHashMap<RowRef, Revert>,
}

#[derive(Default)]
struct Revert {
    times: usize,
    rests_until: Option<Instant>,
}

impl Reverts {
    pub fn watch(&mut self, row: RowRef) {
        self.delivered.insert(row);
    }

    /// Takes the rows that must rest out of a list. They have arrived, so none can be passed.
    pub fn filter(
        &mut self,
        list: &mut Vec<Listed>,
        is_full: bool,
        is_in_hand: impl Fn(i64) -> bool,
        now: Instant,
    ) {
        for listed in list.iter().filter(|listed| self.delivered.contains(&listed.row)) {
            let revert = self.seen.entry(listed.row).or_default();
            revert.rests_until =
                Some(now + Duration::from_secs(RESTS[revert.times.min(RESTS.len() - 1)]));
            revert.times += 1;
        }
        // A full list says nothing of the rows beyond it, such as urgent ones.
        match list.last().filter(|_| is_full && self.delivered.len() <= MAX_BEYOND_THE_LIST) {
            Some(last) => self.delivered.retain(|row| row.id > last.row.id),
            None => self.delivered.clear(),
        }
        if self.seen.is_empty() {
            return;
        }
        self.seen.retain(|row, revert| {
            revert.rests_until.take_if(|until| now >= *until);
            is_in_hand(row.id) || list.binary_search_by_key(row, |listed| listed.row).is_ok()
        });
        list.retain(|listed| {
            self.seen.get(&listed.row).is_none_or(|revert| revert.rests_until.is_none())
        });
    }

    pub fn knows(&self, row: &RowRef) -> bool {
        self.seen.contains_key(row) || self.delivered.contains(row)
    }

    pub fn are_seen(&self) -> bool {
        !self.seen.is_empty()
    }

    /// More often than a replay explains.
    pub fn keeps_coming_back(&self, row: &RowRef) -> bool {
        self.seen.get(row).is_some_and(|revert| revert.times > 1)
    }

    pub fn are_resting(&self) -> bool {
        self.seen.values().any(|revert| revert.rests_until.is_some())
    }

    pub fn report(&self) -> Option<Unwritable> {
        let ids: Vec<i64> =
            self.seen.keys().filter(|row| self.keeps_coming_back(row)).map(|row| row.id).collect();
        Unwritable::of(ids.into_iter(), CAUSE)
    }
}
