//! A guess at where in a partitioned outbox the ready rows are.
//!
//! No statement of the relay's needs the time that a table is partitioned by, so each would visit
//! every partition. A hint names the hours of that time in which rows have lately been seen, which lets
//! the database skip the other partitions. A row can have any time, and a trigger can change it, so
//! nothing rests on a hint being right:
//!
//! - A list within a hint is *partial*. It gives only rows without a key, since an earlier row of a key
//!   may lie outside, and it never lets a drain end.
//! - A statement on known rows first checks that they are all within the hint, or else runs without it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::walk::Pace;

/// The year 9000 or so.
const MAX_HOUR: Hour = 62_000_000;
const MAX_RANGES: usize = 32;
/// An hour in which no row has been seen for this long is dropped, unless it is one of the latest.
const HOUR_LIFETIME: Duration = Duration::from_secs(30);
const LATEST_HOURS_KEPT: usize = 2;
/// A complete list finds the rows outside the hint.
const COMPLETE_LISTS: Pace = Pace::one_in(20).at_least(Duration::from_millis(200));

/// A row's partition time, in hours since 1970. It is 0 for NULL, and in a table without partitions.
pub type Hour = i64;

/// Ranges of hours, in order. With none, it narrows nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PartitionHint(Arc<[Range<Hour>]>);

impl PartitionHint {
    /// Each hour comes with the next, so that the first row of a new hour is not outside. If there
    /// are too many ranges, the nearest are joined.
    pub fn covering(hours: impl IntoIterator<Item = Hour>) -> Self {
        let hours = hours.into_iter().sorted_unstable().dedup().collect_vec();
        // No range of times matches a NULL.
        if hours.iter().any(|hour| !(1..MAX_HOUR).contains(hour)) {
            return Self::default();
        }
        let ranges = hours.iter().map(|hour| *hour..hour + 2);
        let gaps = ranges.clone().tuple_windows().map(|(earlier, later)| later.start - earlier.end);
        let widest_bridged = gaps.sorted().rev().nth(MAX_RANGES - 1).unwrap_or(0).max(0);
        let joined = ranges.coalesce(|earlier, later| {
            if later.start - earlier.end <= widest_bridged {
                Ok(earlier.start..later.end)
            } else {
                Err((earlier, later))
            }
        });
        Self(joined.collect())
    }

    pub fn ranges(&self) -> &[Range<Hour>] {
        &self.0
    }

    pub fn narrows(&self) -> bool {
        !self.0.is_empty()
    }
}

/// Keeps the hint up to date, and says when a list must do without it.
#[derive(Default)]
pub struct HintKeeper {
    last_seen: BTreeMap<Hour, Instant>,
    hint: PartitionHint,
    /// `None` if the next list must be complete.
    complete_list_due_at: Option<Instant>,
}

impl HintKeeper {
    pub fn hint(&self) -> &PartitionHint {
        &self.hint
    }

    pub fn hint_for_list(&self, now: Instant) -> PartitionHint {
        match self.complete_list_due_at {
            Some(due_at) if now < due_at => self.hint.clone(),
            _ => PartitionHint::default(),
        }
    }

    pub fn require_complete_list(&mut self) {
        self.complete_list_due_at = None;
    }

    pub fn complete_list_ended(&mut self, took: Duration, now: Instant) {
        self.complete_list_due_at = Some(now + COMPLETE_LISTS.rest_after(took));
    }

    /// Ready rows have been seen in these hours.
    pub fn learn(&mut self, hours: impl IntoIterator<Item = Hour>, now: Instant) {
        let known = self.last_seen.len();
        self.last_seen.extend(hours.into_iter().map(|hour| (hour, now)));
        let with_new = self.last_seen.len();
        let latest = self.last_seen.range(1..MAX_HOUR).rev().take(LATEST_HOURS_KEPT);
        let latest = latest.map(|(hour, _)| *hour).collect_vec();
        self.last_seen
            .retain(|hour, seen_at| now - *seen_at < HOUR_LIFETIME || latest.contains(hour));
        if with_new != known || self.last_seen.len() != known {
            self.hint = PartitionHint::covering(self.last_seen.keys().copied());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hint_covers_its_hours_in_a_bounded_number_of_ranges() {
        assert_eq!(PartitionHint::covering([9, 5, 4]).ranges(), [4..7, 9..11]);
        assert!(!PartitionHint::covering([9, 0]).narrows());
        let hours = Vec::from_iter((1..500).map(|n| n * n));
        let hint = PartitionHint::covering(hours.clone());
        assert!(hint.ranges().len() <= MAX_RANGES);
        assert!(hours.iter().all(|hour| hint.ranges().iter().any(|range| range.contains(hour))));
    }

    #[test]
    fn hours_without_rows_are_dropped_but_for_the_latest() {
        let start = Instant::now();
        let mut keeper = HintKeeper::default();
        keeper.learn([0, 10, 20, 30, MAX_HOUR], start);
        keeper.learn([], start + HOUR_LIFETIME);
        assert_eq!(keeper.hint().ranges(), [20..22, 30..32]);
    }
}
