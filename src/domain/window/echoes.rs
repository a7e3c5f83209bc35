//! Notices rows that are ready again right after they were written as delivered.
//!
//! Once, that may be a replay, so the row is sent. If it goes on, the write has no effect, something
//! undoes it, or reads come from a stale replica, and the row would be sent in a tight loop.

use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::domain::progress::Unwritable;
use crate::domain::row::{Listed, RowRef};

/// After the first echo, the second, and so on.
const RESTS: [u64; 5] = [0, 5, 60, 600, 3600];
const CAUSE: &str = "they read as undelivered again after each write; a job may reset them, or reads may come from a stale replica";

#[derive(Default)]
pub struct Echoes {
    /// Written as delivered before the current list began.
    delivered: FxHashSet<RowRef>,
    heard: FxHashMap<RowRef, Echo>,
}

#[derive(Default)]
struct Echo {
    times: usize,
    rests_until: Option<Instant>,
}

impl Echoes {
    pub fn listen_for(&mut self, row: RowRef) {
        self.delivered.insert(row);
    }

    /// Takes the rows that must rest out of a list. They have arrived, so none can be passed.
    pub fn sift(&mut self, list: &mut Vec<Listed>, is_in_hand: impl Fn(i64) -> bool, now: Instant) {
        for listed in list.iter().filter(|listed| self.delivered.contains(&listed.row)) {
            let echo = self.heard.entry(listed.row).or_default();
            echo.rests_until =
                Some(now + Duration::from_secs(RESTS[echo.times.min(RESTS.len() - 1)]));
            echo.times += 1;
        }
        self.delivered.clear();
        if self.heard.is_empty() {
            return;
        }
        self.heard.retain(|row, echo| {
            echo.rests_until.take_if(|until| now >= *until);
            is_in_hand(row.id) || list.binary_search_by_key(row, |listed| listed.row).is_ok()
        });
        list.retain(|listed| {
            self.heard.get(&listed.row).is_none_or(|echo| echo.rests_until.is_none())
        });
    }

    pub fn are_heard(&self) -> bool {
        !self.heard.is_empty()
    }

    /// More often than a replay explains.
    pub fn keeps_coming_back(&self, row: &RowRef) -> bool {
        self.heard.get(row).is_some_and(|echo| echo.times > 1)
    }

    pub fn are_resting(&self) -> bool {
        self.heard.values().any(|echo| echo.rests_until.is_some())
    }

    pub fn report(&self) -> Option<Unwritable> {
        let ids: Vec<i64> =
            self.heard.keys().filter(|row| self.keeps_coming_back(row)).map(|row| row.id).collect();
        Unwritable::of(ids.into_iter(), CAUSE)
    }
}
