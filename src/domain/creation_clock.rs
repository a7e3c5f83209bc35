//! Decides how far to believe a row's `create_time`, by what the rows around it show of the application's clock.
//!
//! An application east of the zone that the relay assumes makes old rows look new, and they would be sent late.
//! One to the west makes new rows look old, and they would be discarded.

use std::ops::RangeInclusive;

use itertools::Itertools;

use super::message::age::{Age, PRECISION};
use super::row::Micros;

const MINUTE: Micros = 60_000_000;
/// How far an application's clock may be ahead of its database's.
const MAX_CLOCK_LEAD: Micros = MINUTE;
/// Times that differ by no more than this are in one zone, since zones are at least 15 minutes apart.
const SAME_ZONE: Micros = 10 * MINUTE;
/// Between the easternmost zone and the westernmost.
const MAX_ZONE_GAP: Micros = 26 * 60 * MINUTE;

/// A row's `create_time`, beside the time by which the row is known to have existed.
#[derive(Clone, Copy)]
pub struct Creation {
    pub id: i64,
    pub created_at: Micros,
    /// It names an instant, and not only what some clock showed.
    pub has_zone: bool,
    /// Its stamp, or the present if it has none.
    pub seen_at: Micros,
    /// If its two times are close, that counts as showing the application's zone.
    pub may_vouch: bool,
}

impl Creation {
    fn has_lead_in(&self, range: RangeInclusive<Micros>) -> bool {
        range.contains(&self.created_at.saturating_sub(self.seen_at))
    }
}

#[derive(Default)]
pub struct CreationClock {
    /// The table's highest id when the clock was last found to be ahead. A row that has waited for as long as
    /// its clock is ahead looks new, so the rest of a backlog may not show that again.
    ahead_up_to: Option<i64>,
}

impl CreationClock {
    /// `rows` is sorted by id, and has the table's newest. It gives an age for each, as if its stamp were late.
    pub fn ages(&mut self, rows: &[Creation]) -> Vec<Age> {
        let highest_id = rows.last().map(|row| row.id);
        if shows_clock_ahead(rows) {
            self.ahead_up_to = highest_id;
        } else if highest_id < self.ahead_up_to {
            // The table was emptied, and may reissue its ids.
            self.ahead_up_to = None;
        }
        let agrees = |row: &Creation| row.may_vouch && row.has_lead_in(-SAME_ZONE..=MAX_CLOCK_LEAD);
        let any_agrees = rows.iter().any(agrees);
        let mut last_agreeing = Micros::MIN;
        let age = |row: &Creation| {
            // Ids rise with inserts, so a time that goes back by a zone's width is from another clock.
            let may_be_behind =
                !row.has_zone && row.created_at < last_agreeing.saturating_sub(SAME_ZONE);
            if agrees(row) {
                last_agreeing = last_agreeing.max(row.created_at);
            }
            let may_be_ahead =
                Some(row.id) <= self.ahead_up_to || !row.has_lead_in(Micros::MIN..=MAX_CLOCK_LEAD);
            let is_believed = (row.has_zone || any_agrees) && !may_be_behind && !may_be_ahead;
            age_of(row, is_believed)
        };
        rows.iter().map(age).collect()
    }
}

/// Some row existed before it says it was made. One that lies beyond any zone, or whose successor's time is
/// earlier, says nothing of the clock: it is wrong by itself.
fn shows_clock_ahead(rows: &[Creation]) -> bool {
    let is_ahead = |row: &Creation| row.has_lead_in(MAX_CLOCK_LEAD + 1..=MAX_ZONE_GAP);
    let runs_on =
        |row: &Creation, next: &Creation| next.created_at >= row.created_at - MAX_CLOCK_LEAD;
    rows.last().is_some_and(is_ahead)
        || rows.iter().tuple_windows().any(|(row, next)| is_ahead(row) && runs_on(row, next))
}

fn age_of(row: &Creation, is_believed: bool) -> Age {
    let at = row.created_at;
    match is_believed {
        // The stamp is then the more exact of the two.
        true if row.has_lead_in(-PRECISION..=MAX_CLOCK_LEAD) => Age::AsStamped,
        true => Age::Between(at, at + PRECISION),
        false if row.has_lead_in(Micros::MIN..=MAX_ZONE_GAP) => {
            Age::Between(at - MAX_ZONE_GAP, at + MAX_ZONE_GAP)
        }
        false => Age::StampedLate,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Micros = 100_000 * MINUTE;

    /// Rows that are seen now, and say that they were made so many minutes from now.
    fn made(minutes: &[i64], has_zone: bool) -> Vec<Creation> {
        let row = |(id, minutes): (i64, &i64)| Creation {
            id,
            created_at: NOW + minutes * MINUTE,
            has_zone,
            seen_at: NOW,
            may_vouch: true,
        };
        (1..).zip(minutes).map(row).collect()
    }

    fn is_believed(age: Age) -> bool {
        let times = age.insert_times(NOW);
        times.end() - times.start() <= PRECISION
    }

    #[test]
    fn a_create_time_counts_only_if_the_table_bears_out_its_clock() {
        for (has_zone, minutes, believed) in [
            (true, vec![-60], vec![true]),
            (false, vec![-60, -15], vec![false, false]),
            (false, vec![-60, -5], vec![true, true]),
            (false, vec![-60, 1], vec![true, true]),
            // East, west beside another writer, and single rows that are wrong.
            (false, vec![-60, 0, 120], vec![false, false, false]),
            (true, vec![-60, 2, 3, 0], vec![false, false, false, false]),
            (false, vec![0, -300], vec![true, false]),
            (true, vec![0, -300], vec![true, true]),
            (false, vec![2, 0], vec![false, true]),
            (false, vec![0, 10_000], vec![true, false]),
        ] {
            let ages = CreationClock::default().ages(&made(&minutes, has_zone));
            assert_eq!(ages.into_iter().map(is_believed).collect_vec(), believed, "{minutes:?}");
        }
    }

    #[test]
    fn a_time_that_is_not_believed_is_still_right_to_within_the_widest_gap_between_zones() {
        let ages = CreationClock::default().ages(&made(&[-60, 10_000], false));
        let at = NOW - 60 * MINUTE;
        assert_eq!(ages, [Age::Between(at - MAX_ZONE_GAP, at + MAX_ZONE_GAP), Age::StampedLate]);
    }

    #[test]
    fn a_clock_that_was_ahead_is_doubted_for_the_rows_that_existed_then_and_no_others() {
        let mut clock = CreationClock::default();
        let mut believed = |minutes: &[i64]| {
            clock.ages(&made(minutes, false)).into_iter().map(is_believed).collect_vec()
        };
        assert_eq!(believed(&[0, 120]), [false, false]);
        assert_eq!(believed(&[0, 0, 0]), [false, false, true]);
        assert_eq!(believed(&[0]), [true]);
    }
}
