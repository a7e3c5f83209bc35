//! Paces every background scan: the sweep and its spot checks, looks for urgent rows, purges,
//! searches and backlog counts. The lists of sources need no cursor, and use only a [`Pace`].
//!
//! A scan goes through its rows in *slices*, one statement each, and a cursor says where the next begins.
//! A slice that times out is tried again smaller, so no table is too large to get through. After each
//! slice the scan rests in proportion to the time that the slice took, so its share of the database's
//! time is the same for any table and any server. A scan that one statement does has a single slice.

use std::time::{Duration, Instant};

use super::batch_size::BatchSize;

/// How much of the time a scan may work.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    rest_per_work: u32,
    min_rest: Duration,
    max_rest: Duration,
}

impl Pace {
    pub const FLAT_OUT: Self = Self::one_in(1);

    /// It works one part of the time in this many.
    pub const fn one_in(parts: u32) -> Self {
        Self { rest_per_work: parts - 1, min_rest: Duration::ZERO, max_rest: Duration::MAX }
    }

    pub const fn at_least(self, min_rest: Duration) -> Self {
        Self { min_rest, ..self }
    }

    pub const fn at_most(self, max_rest: Duration) -> Self {
        Self { max_rest, ..self }
    }

    pub fn rest_after(self, work: Duration) -> Duration {
        (work * self.rest_per_work).min(self.max_rest).max(self.min_rest)
    }
}

/// What one statement is to cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slice<Cursor> {
    /// `None` at the start of a round.
    pub after: Option<Cursor>,
    pub rows: usize,
}

pub struct Walk<Cursor = ()> {
    pub pace: Pace,
    /// The least rest at the end of a round, and after an error.
    interval: Duration,
    cursor: Option<Cursor>,
    size: BatchSize,
    due_at: Instant,
}

impl<Cursor: Clone> Walk<Cursor> {
    /// The first slice is due at once. `timeout` is the deadline of one statement.
    pub fn new(pace: Pace, max_rows: usize, timeout: Duration, now: Instant) -> Self {
        let size = BatchSize::new(max_rows, max_rows, timeout);
        Self { pace, interval: Duration::ZERO, cursor: None, size, due_at: now }
    }

    /// For a scan that goes round again and again.
    pub fn every(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    pub fn due_at(&self) -> Instant {
        self.due_at
    }

    pub fn slice(&self) -> Slice<Cursor> {
        Slice { after: self.cursor.clone(), rows: self.size.get() }
    }

    /// The slice is done, and the next begins after `cursor`. `None` ends the round.
    pub fn advance(&mut self, cursor: Option<Cursor>, took: Duration, now: Instant) {
        self.size.succeeded(self.size.get(), took);
        let least_rest = if cursor.is_none() { self.interval } else { Duration::ZERO };
        self.due_at = now + self.pace.rest_after(took).max(least_rest);
        self.cursor = cursor;
    }

    /// The slice is to be tried again. Says whether it will be smaller, and so may end in another way.
    pub fn failed(&mut self, is_timeout: bool, now: Instant) -> bool {
        let rows = self.size.get();
        if is_timeout {
            self.size.timed_out(rows);
        }
        let has_shrunk = self.size.get() < rows;
        let rest = if has_shrunk { Duration::ZERO } else { self.interval };
        self.due_at = now + rest.max(self.pace.min_rest);
        has_shrunk
    }

    /// Goes on from another place.
    pub fn skip_to(&mut self, cursor: Option<Cursor>) {
        self.cursor = cursor;
    }

    pub fn rest_until(&mut self, instant: Instant) {
        self.due_at = self.due_at.max(instant);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn it_gets_through_a_slow_table_in_its_share_of_the_time() {
        let start = Instant::now();
        let mut walk = Walk::<usize>::new(Pace::one_in(10), 2000, SECOND, start).every(SECOND);
        let mut timeouts = 0;
        let mut worked = Duration::ZERO;
        loop {
            let Slice { after, rows } = walk.slice();
            let took = 5 * MILLISECOND * rows as u32;
            if took > SECOND {
                timeouts += 1;
                assert!(walk.failed(true, walk.due_at()));
                continue;
            }
            worked += took;
            let cursor = Some(after.unwrap_or(0) + rows).filter(|cursor| *cursor < 10_000);
            walk.advance(cursor, took, walk.due_at() + took);
            if cursor.is_none() {
                break;
            }
        }
        assert_eq!(timeouts, 2);
        assert!(worked >= 50 * SECOND);
        assert_eq!(walk.due_at() - start, 10 * worked);
    }

    #[test]
    fn an_error_keeps_the_place_and_waits_for_the_interval() {
        let now = Instant::now();
        let mut walk = Walk::new(Pace::one_in(2), 1, SECOND, now).every(SECOND);
        walk.advance(Some(7), MILLISECOND, now);
        assert_eq!(walk.due_at(), now + MILLISECOND);
        assert!(!walk.failed(true, now));
        assert_eq!((walk.slice().after, walk.due_at()), (Some(7), now + SECOND));
    }
}
