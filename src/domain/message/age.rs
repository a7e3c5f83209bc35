//! When a row was inserted, where its `inserted_at` does not tell.
//!
//! Some rows get their stamp at the relay's first read, at their table's adoption, or as they are taken from a
//! source. An outage puts each of those off, so a route's deadline that counted from the stamp would be late too.

use std::ops::RangeInclusive;

use crate::domain::failure::{Failure, FailureKind};
use crate::domain::row::Micros;

const MINUTE: Micros = 60_000_000;
/// How far an application's clock may be ahead of its database's.
const MAX_CLOCK_LEAD: Micros = MINUTE;
/// A time that lags its stamp by no more than this is in no zone further west, since zones are at least 15 minutes apart.
const MAX_PROMPT_LAG: Micros = 10 * MINUTE;
/// Between the easternmost zone and the westernmost.
const MAX_ZONE_GAP: Micros = 26 * 60 * MINUTE;
/// A `create_time` may keep only whole seconds.
pub const PRECISION: Micros = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Age {
    /// Its stamp is the time of its insert.
    #[default]
    AsStamped,
    /// Its stamp is late, and its `create_time` can be believed.
    CreatedAt(Micros),
    /// Its stamp is late, and nothing else tells.
    StampedLate,
    /// Its stamp and its `create_time` are both those of its takeover from a source.
    TakenOver,
}

impl Age {
    /// The times at which the row may have been inserted.
    pub fn insert_times(self, stamp: Micros) -> RangeInclusive<Micros> {
        match self {
            Self::AsStamped => stamp..=stamp,
            Self::CreatedAt(at) => at.min(stamp)..=(at + PRECISION).min(stamp),
            Self::StampedLate | Self::TakenOver => 0..=stamp,
        }
    }

    /// Why a row is not sent that may be past its route's deadline.
    pub fn doubt(self) -> Failure {
        let reason = match self {
            Self::TakenOver => {
                "its source gave it no expires_at; map that to the row's own time plus the span"
            }
            _ => {
                "its inserted_at is not from its insert, and its create_time is missing or may be in another zone; \
                 have the application write expires_at"
            }
        };
        FailureKind::UnknownAge
            .because(format!("it may be past its route's expires_after, since {reason}"))
    }
}

/// A row's `create_time`, beside the time by which the row is known to have existed.
#[derive(Clone, Copy)]
pub struct Creation {
    pub id: i64,
    /// 0 or `None` if it has no time of day.
    pub created_at: Option<Micros>,
    /// It names an instant, and not only what some clock showed.
    pub has_zone: bool,
    /// Its stamp, or the present if it has none.
    pub seen_at: Micros,
}

/// What a table's rows have shown of the clock by which its application writes `create_time`.
#[derive(Default)]
pub struct CreationClock {
    /// The table's highest id when a row was last found that was seen before it says it was made. Once such
    /// a row has waited for as long as its clock is ahead, it looks new, so a backlog may not show it again.
    ahead_up_to: Option<i64>,
    /// One of the last rows looked at was seen soon after it says it was made.
    agrees: bool,
}

impl Creation {
    fn lead(&self) -> Option<Micros> {
        Some(self.created_at.filter(|at| *at > 0)?.saturating_sub(self.seen_at))
    }
}

impl CreationClock {
    /// `rows` has the table's newest.
    pub fn compare_with(&mut self, rows: &[Creation]) {
        let any_lead_in = |range: RangeInclusive<Micros>| {
            rows.iter().filter_map(Creation::lead).any(|lead| range.contains(&lead))
        };
        // A time further in the future is that one row's fault, and says nothing of a zone.
        if any_lead_in(MAX_CLOCK_LEAD + 1..=MAX_ZONE_GAP) {
            self.ahead_up_to = rows.iter().map(|row| row.id).max();
        }
        self.agrees = any_lead_in(-MAX_PROMPT_LAG..=MAX_CLOCK_LEAD);
    }

    /// Of a row whose stamp is late.
    pub fn age_of(&self, row: &Creation) -> Age {
        let may_be_ahead = self.ahead_up_to.is_some_and(|highest| row.id <= highest);
        let is_clock_right = !may_be_ahead && (self.agrees || row.has_zone);
        let is_possible = row.lead().is_some_and(|lead| lead <= MAX_CLOCK_LEAD);
        let created_at = row.created_at.filter(|_| is_clock_right && is_possible);
        created_at.map_or(Age::StampedLate, Age::CreatedAt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Micros = 100_000 * MINUTE;

    fn made(minutes_ago: i64, has_zone: bool) -> Creation {
        Creation { id: 1, created_at: Some(NOW - minutes_ago * MINUTE), has_zone, seen_at: NOW }
    }

    #[test]
    fn a_create_time_counts_only_if_the_table_bears_out_its_clock() {
        let an_hour_old = Age::CreatedAt(NOW - 60 * MINUTE);
        for (has_zone, others, expected) in [
            (true, vec![], an_hour_old),
            (false, vec![], Age::StampedLate),
            (false, vec![15], Age::StampedLate),
            (false, vec![5], an_hour_old),
            (false, vec![-1], an_hour_old),
            (false, vec![0, -120], Age::StampedLate),
            (true, vec![-2], Age::StampedLate),
            (false, vec![0, -10_000], an_hour_old),
        ] {
            let row = made(60, has_zone);
            let rows = others.iter().map(|it| made(*it, has_zone)).chain([row]);
            let mut clock = CreationClock::default();
            clock.compare_with(&Vec::from_iter(rows));
            assert_eq!(clock.age_of(&row), expected, "{has_zone} {others:?}");
        }
    }

    #[test]
    fn a_clock_that_was_ahead_is_doubted_for_the_rows_that_existed_then_and_no_later_ones() {
        let new = |id| Creation { id, ..made(0, false) };
        let mut clock = CreationClock::default();
        clock.compare_with(&[made(-120, false), new(500)]);
        clock.compare_with(&[new(500), new(501)]);
        assert_eq!(clock.age_of(&new(500)), Age::StampedLate);
        assert_eq!(clock.age_of(&new(501)), Age::CreatedAt(NOW));
    }

    #[test]
    fn a_create_time_that_is_missing_or_in_the_future_tells_nothing() {
        for created_at in [None, Some(0), Some(NOW + 2 * MINUTE), Some(Micros::MAX)] {
            let row = Creation { created_at, ..made(0, true) };
            assert_eq!(CreationClock::default().age_of(&row), Age::StampedLate);
        }
    }
}
