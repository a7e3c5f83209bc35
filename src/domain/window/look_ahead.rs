//! Finds the rows of urgent routes that lie behind a backlog, and paces the search for them.
//!
//! Looks take turns: one at the table's newest rows, where an urgent one is most likely to be, and one at
//! the next slice further down, until that meets the current list and starts again. So no row is missed
//! for committing late. Only rows without a key are found: an earlier row of a key could be anywhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::domain::message::routes::{Route, first_match};
use crate::domain::row::{Listed, LookRequest, Looked};
use crate::domain::walk::{Pace, Walk};

const LOOKS: Pace = Pace::one_in(10).at_least(Duration::from_millis(20));
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct LookAhead {
    routes: Arc<[Route]>,
    /// Its cursor is where the way down goes on.
    walk: Walk<i64>,
    is_newest_next: bool,
}

impl LookAhead {
    /// `None` if no route is urgent.
    pub fn new(
        routes: &Arc<[Route]>,
        rows: usize,
        timeout: Duration,
        now: Instant,
    ) -> Option<Self> {
        routes.iter().any(|route| route.is_urgent).then(|| Self {
            routes: routes.clone(),
            walk: Walk::new(LOOKS, rows, timeout, now),
            is_newest_next: true,
        })
    }

    pub fn next_look(&self) -> Instant {
        self.walk.due_at()
    }

    /// There is no backlog for now, and a short one is not worth a look.
    pub fn rest_until(&mut self, instant: Instant) {
        self.walk.rest_until(instant);
    }

    /// Rows below `front` have had their turn.
    pub fn request(&mut self, front: i64, min_age: Duration) -> LookRequest {
        let slice = self.walk.slice();
        let cursor = slice.after.filter(|cursor| *cursor > front);
        self.walk.skip_to(cursor);
        LookRequest { before: cursor.filter(|_| !self.is_newest_next), rows: slice.rows, min_age }
    }

    pub fn failed(&mut self, is_timeout: bool, now: Instant) {
        self.walk.failed(is_timeout, now);
        self.walk.rest_until(now + REST_AFTER_FAILURE);
        // A slice that always fails must not keep the newest rows from their turn.
        self.walk.skip_to(None);
        self.is_newest_next = true;
    }

    /// Gives the urgent ones, by id.
    pub fn ended(
        &mut self,
        request: LookRequest,
        looked: Looked,
        took: Duration,
        now: Instant,
    ) -> Vec<Listed> {
        let Looked { mut rows, lowest, .. } = looked;
        let cursor = self.walk.slice().after;
        self.walk.advance(if request.before == cursor { lowest } else { cursor }, took, now);
        self.is_newest_next = request.before.is_some();
        rows.retain(|(_, to)| first_match(&self.routes, to).is_some_and(|route| route.is_urgent));
        rows.sort_unstable_by_key(|(row, _)| *row);
        rows.into_iter().map(|(row, _)| Listed { row, first_parked: None }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_down_to_the_list_and_looks_at_the_newest_rows_in_between() {
        let now = Instant::now();
        let routes = [Route { is_urgent: true, ..Route::default() }].into();
        let mut ahead = LookAhead::new(&routes, 10, Duration::MAX, now).unwrap();
        let look = |_| {
            let request = ahead.request(25, Duration::ZERO);
            let lowest = Some(request.before.unwrap_or(50) - 10);
            ahead.ended(
                request,
                Looked { rows: Vec::new(), hours: Vec::new(), lowest },
                Duration::ZERO,
                now,
            );
            request.before
        };
        let round = [None, Some(40), None, Some(30)];
        assert_eq!(Vec::from_iter((0..9).map(look))[..8], round.repeat(2));

        let failing = ahead.request(25, Duration::ZERO);
        ahead.failed(false, now);
        assert_eq!((failing.before, ahead.request(25, Duration::ZERO).before), (Some(40), None));
    }
}
