//! Finds the rows of urgent routes that lie behind a backlog, and paces the search for them.
//!
//! Looks take turns: one at the table's newest rows, where an urgent one is most likely to be, and one at
//! the next slice further down, until that meets the current list and starts again. So no row is missed
//! for committing late. Only rows without a key are found: an earlier row of a key could be anywhere.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::domain::message::routes::{Route, first_match};
use crate::domain::row::{Listed, LookRequest, Looked};

const REST_PER_WORK: u32 = 9;
const MIN_REST: Duration = Duration::from_millis(20);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);

pub(super) struct LookAhead {
    routes: Arc<[Route]>,
    next_look: Instant,
    is_newest_next: bool,
    /// Where the way down goes on.
    cursor: Option<i64>,
}

impl LookAhead {
    /// `None` if no route is urgent.
    pub fn new(routes: &Arc<[Route]>, now: Instant) -> Option<Self> {
        routes.iter().any(|route| route.is_urgent).then(|| Self {
            routes: routes.clone(),
            next_look: now,
            is_newest_next: true,
            cursor: None,
        })
    }

    pub fn next_look(&self) -> Instant {
        self.next_look
    }

    /// There is no backlog for now, and a short one is not worth a look.
    pub fn rest_until(&mut self, instant: Instant) {
        self.next_look = self.next_look.max(instant);
    }

    /// Rows below `front` have had their turn.
    pub fn request(&mut self, front: i64, rows: usize, min_age: Duration) -> LookRequest {
        self.cursor.take_if(|cursor| *cursor <= front);
        LookRequest { before: self.cursor.filter(|_| !self.is_newest_next), rows, min_age }
    }

    /// Gives the urgent ones, by id. `None` is a look that failed.
    pub fn ended(
        &mut self,
        request: LookRequest,
        looked: Option<Looked>,
        took: Duration,
        now: Instant,
    ) -> Vec<Listed> {
        let Some(Looked { mut rows, lowest }) = looked else {
            // A slice that always fails must not keep the newest rows from their turn.
            self.is_newest_next = true;
            self.cursor = None;
            self.next_look = now + REST_AFTER_FAILURE;
            return Vec::new();
        };
        self.next_look = now + MIN_REST.max(took * REST_PER_WORK);
        self.is_newest_next = request.before.is_some();
        if request.before == self.cursor {
            self.cursor = lowest;
        }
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
        let mut ahead = LookAhead::new(&routes, now).unwrap();
        let look = |_| {
            let request = ahead.request(25, 10, Duration::ZERO);
            let lowest = Some(request.before.unwrap_or(50) - 10);
            ahead.ended(request, Some(Looked { rows: Vec::new(), lowest }), Duration::ZERO, now);
            request.before
        };
        let round = [None, Some(40), None, Some(30)];
        assert_eq!(Vec::from_iter((0..9).map(look))[..8], round.repeat(2));

        let failing = ahead.request(25, 10, Duration::ZERO);
        ahead.ended(failing, None, Duration::ZERO, now);
        assert_eq!(
            (failing.before, ahead.request(25, 10, Duration::ZERO).before),
            (Some(40), None)
        );
    }
}
