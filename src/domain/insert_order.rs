//! The order of a key's rows where ids do not rise with inserts.
//!
//! Delivery goes by id. But a sequence with a cache, Hibernate's blocks of ids and a restarted sequence
//! all give a later row a lower id. `inserted_at` then tells the order, and a list leaves out each row
//! that would pass an earlier one. That reads every waiting row, and a clock can go back, so it is
//! done only on evidence against the ids.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::row::{Micros, RowRef};

/// Concurrent inserts can swap a few neighbouring ids, but a block is at least this long.
const BLOCK_IDS: u64 = 10;
/// A statement that inserts many rows gives its last ids the time of its start.
const STATEMENT_TIME: Micros = 1_000_000;
/// So many neighbouring ids on each side show that two blocks were in use at once.
const RUN: usize = 5;
const EVIDENCE_LIFETIME: Duration = Duration::from_secs(600);
const MAX_OWN_STAMPS: usize = 256;

/// An undelivered row that has an ordering key.
#[derive(Clone, Copy, Debug)]
pub struct KeyedRow {
    pub row: RowRef,
    /// Two keys with one hash only wait for each other.
    pub key_hash: u64,
}

/// A list of ready rows, with the few other rows that could show its ids to be out of order.
#[derive(Default)]
pub struct Evidence {
    /// The database does not fill the column, or its sequence is known not to rise.
    pub is_counter_suspect: bool,
    /// A stamp can be this much older than its row, as MySQL's is after a trigger has waited for a lock.
    pub stamp_lead: Micros,
    /// Sorted by id.
    pub listed: Vec<RowRef>,
    /// Listed rows, each with a parked row of its key that has a far higher id.
    pub below_parked: Vec<(RowRef, RowRef)>,
    /// The table's highest row, if the list is full and that row is undelivered too.
    pub highest: Option<RowRef>,
}

#[derive(Default)]
pub struct InsertOrder {
    last_evidence: Option<Instant>,
    /// The relay gave these to rows that had no `inserted_at`. They tell when a row was first read.
    own_stamps: VecDeque<Micros>,
}

impl InsertOrder {
    pub fn note_own_stamp(&mut self, stamp: Micros) {
        if !self.own_stamps.contains(&stamp) {
            self.own_stamps.push_front(stamp);
            self.own_stamps.truncate(MAX_OWN_STAMPS);
        }
    }

    /// A stamp in the future is from before the clock went back.
    fn is_reliable(&self, row: &RowRef, clock: Micros) -> bool {
        (1..=clock).contains(&row.inserted_at) && !self.own_stamps.contains(&row.inserted_at)
    }

    /// Whether the ids cannot be trusted for order. `clock` is the database's time after the list.
    pub fn doubts_ids(&mut self, evidence: Evidence, clock: Micros, now: Instant) -> bool {
        let Evidence { is_counter_suspect, stamp_lead, mut listed, below_parked, highest } =
            evidence;
        listed.retain(|row| self.is_reliable(row, clock));
        let came_later = |low: &RowRef, high: &RowRef, by: Micros| {
            is_a_block_below(low.id, high.id)
                && low.inserted_at > high.inserted_at + by.max(stamp_lead)
                && [low, high].iter().all(|row| self.is_reliable(row, clock))
        };
        if is_counter_suspect
            || shows_blocks(&listed, stamp_lead)
            || below_parked.iter().any(|(row, parked)| came_later(row, parked, 0))
            || highest
                .is_some_and(|high| listed.iter().any(|row| came_later(row, &high, STATEMENT_TIME)))
        {
            self.last_evidence = Some(now);
        }
        self.last_evidence.is_some_and(|at| now - at < EVIDENCE_LIFETIME)
    }

    /// The ids of the rows that must not be listed yet. What is left of each key is its first rows in
    /// the order of their inserts, as far as their ids rise too.
    pub fn out_of_turn(&self, mut live: Vec<KeyedRow>, clock: Micros) -> HashSet<i64> {
        live.sort_unstable_by_key(|it| (it.key_hash, it.row.inserted_at, it.row.id));
        let mut waiting = HashSet::new();
        for rows in live.chunk_by(|a, b| a.key_hash == b.key_hash) {
            let last_in_turn = rows.windows(2).position(|pair| pair[1].row.id < pair[0].row.id);
            if let Some(last) = last_in_turn
                && rows.iter().all(|it| self.is_reliable(&it.row, clock))
            {
                waiting.extend(rows[last + 1..].iter().map(|it| it.row.id));
            }
        }
        waiting
    }
}

/// A redirect moves the stamps of the `chosen` rows back by `step`. Where stamps tell the order, none may pass an
/// earlier row of its key in that way, so this gives the other rows whose stamps must move too.
pub fn must_move_too(
    mut live: Vec<KeyedRow>,
    is_chosen: impl Fn(i64) -> bool,
    step: Micros,
) -> Vec<RowRef> {
    live.sort_unstable_by_key(|it| (it.key_hash, it.row.inserted_at, it.row.id));
    let mut others = Vec::new();
    for rows in live.chunk_by(|a, b| a.key_hash == b.key_hash) {
        // The stamp of the next row of the key, if that moves.
        let mut moving: Option<Micros> = None;
        for KeyedRow { row, .. } in rows.iter().rev() {
            let would_be_passed = moving.is_some_and(|next| next - step <= row.inserted_at);
            if would_be_passed && !is_chosen(row.id) {
                others.push(*row);
            }
            moving = (would_be_passed || is_chosen(row.id)).then_some(row.inserted_at);
        }
    }
    others.sort_unstable_by_key(|row| (row.inserted_at, row.id));
    others
}

pub fn is_a_block_below(id: i64, other: i64) -> bool {
    id < other && id.abs_diff(other) >= BLOCK_IDS
}

/// Time falls back where one block of ids ends and the next begins: after a gap if the first block is
/// not used up, and otherwise again and again. A clock that is set back makes it fall once, with no gap.
fn shows_blocks(rows: &[RowRef], stamp_lead: Micros) -> bool {
    let mut falls = 0;
    for (n, (before, row)) in rows.iter().tuple_windows().enumerate() {
        let fall = before.inserted_at - row.inserted_at;
        if fall <= 0 || (fall <= stamp_lead && !runs_overlap(rows.split_at(n + 1))) {
            continue;
        }
        if is_a_block_below(before.id, row.id) {
            return true;
        }
        let a_block_earlier = (n + 1).checked_sub(BLOCK_IDS as usize).map(|earlier| rows[earlier]);
        falls += usize::from(a_block_earlier.is_some_and(|it| it.inserted_at > row.inserted_at));
    }
    falls >= (rows.len() / 1000).max(2)
}

/// Whether the last rows of the one part and the first of the other were inserted side by side, each
/// with the next id of its own part. Writers that wait for a lock leave no such pattern.
fn runs_overlap((low, high): (&[RowRef], &[RowRef])) -> bool {
    let (Some(low), Some(high)) = (low.last_chunk::<RUN>(), high.first_chunk::<RUN>()) else {
        return false;
    };
    let follows = |(row, next): (&RowRef, &RowRef)| {
        next.id - 1 == row.id && next.inserted_at > row.inserted_at
    };
    [low, high].iter().all(|run| run.iter().tuple_windows().all(follows))
        && [0, RUN - 1].iter().all(|n| high[*n].inserted_at < low[*n].inserted_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Micros = 1 << 40;

    /// From the ids in the order of their inserts, a millisecond apart.
    fn inserted(ids: impl IntoIterator<Item = i64>) -> Vec<RowRef> {
        let rows = ids.into_iter().zip(1..).map(|(id, n)| RowRef { id, inserted_at: 1000 * n });
        rows.sorted().collect()
    }

    fn doubts(evidence: Evidence, clock: Micros) -> bool {
        InsertOrder::default().doubts_ids(evidence, clock, Instant::now())
    }

    fn list_of(ids: impl IntoIterator<Item = i64>) -> Evidence {
        Evidence { listed: inserted(ids), ..Evidence::default() }
    }

    #[test]
    fn blocks_and_restarts_are_evidence() {
        assert!(doubts(list_of([1, 21, 2, 22]), CLOCK));
        assert!(doubts(list_of([1000, 1001, 1]), CLOCK));
        let full_blocks = (0..200).map(|n| n / 100 * 100 + n % 2 * 50 + n % 100 / 2);
        assert!(doubts(list_of(full_blocks), CLOCK));
        let old = RowRef { id: 1000, inserted_at: 1 };
        let new = RowRef { id: 1, inserted_at: CLOCK };
        assert!(doubts(
            Evidence { listed: vec![new], highest: Some(old), ..Evidence::default() },
            CLOCK
        ));
        assert!(doubts(Evidence { below_parked: vec![(new, old)], ..Evidence::default() }, CLOCK));
    }

    #[test]
    fn concurrent_inserts_and_a_clock_that_went_back_are_none() {
        assert!(!doubts(list_of((0..200).map(|n| n ^ 3)), CLOCK));
        assert!(!doubts(list_of((100..200).chain(0..100)), CLOCK));
        assert!(!doubts(list_of([1000, 1001, 1]), 2000));
    }

    #[test]
    fn a_stamp_from_before_a_lock_wait_is_none_but_blocks_still_are() {
        let stamped_early = |evidence| Evidence { stamp_lead: 60_000_000, ..evidence };
        let waited = [1, 21, 2, 22];
        assert!(!doubts(stamped_early(list_of(waited)), CLOCK));
        let waiters = [30, 60, 90];
        let busy = waiters.into_iter().chain((0..100).filter(|id| !waiters.contains(id)));
        assert!(!doubts(stamped_early(list_of(busy)), CLOCK));
        assert!(doubts(stamped_early(list_of((0..12).map(|n| n / 2 + n % 2 * 50))), CLOCK));
    }

    #[test]
    fn the_relay_s_own_stamps_reorder_nothing() {
        let mut order = InsertOrder::default();
        let rows =
            inserted([21, 1]).into_iter().map(|row| KeyedRow { row, key_hash: 0 }).collect_vec();
        assert_eq!(order.out_of_turn(rows.clone(), CLOCK), [1].into());
        order.note_own_stamp(2000);
        assert!(order.out_of_turn(rows, CLOCK).is_empty());
    }

    #[test]
    fn sending_any_part_of_each_list_by_id_keeps_the_order_of_the_inserts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut ids = (0..40).collect_vec();
            random.shuffle(&mut ids);
            let keyed = |row| KeyedRow { row, key_hash: random.u64(..3) };
            let mut live = inserted(ids).into_iter().map(keyed).collect_vec();
            let mut sent = Vec::new();
            while !live.is_empty() {
                let waiting = InsertOrder::default().out_of_turn(live.clone(), CLOCK);
                let before = sent.len();
                sent.extend(
                    live.extract_if(.., |it| !waiting.contains(&it.row.id))
                        .take(random.usize(1..5)),
                );
                assert!(sent.len() > before, "every row waits");
            }
            for rows in sent.into_iter().into_group_map_by(|it| it.key_hash).values() {
                assert!(rows.is_sorted_by_key(|it| it.row.inserted_at));
            }
        }
    }
}
