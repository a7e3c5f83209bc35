//! The window's side towards the broker: what to publish next, and what each answer means.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Stage, Window};
use crate::domain::change::{Change, DeathReason, Fate};
use crate::domain::destinations::Passage;
use crate::domain::message::{Message, Outcome, Suspicion};
use crate::domain::routes::Unroutable;
use crate::domain::triage::Terms;
use crate::domain::vetting::{Travel, Verdict};

#[derive(Debug)]
pub struct Publish {
    pub message: Box<Message>,
    pub travel: Travel,
}

enum Turn {
    Publish(Publish),
    Settled,
    Wait,
    Later,
}

impl Window {
    /// The next message to publish. Rows for a shut or refusing destination are parked on the way.
    pub fn next_publish(&mut self, now: Instant) -> Option<Publish> {
        loop {
            let mut turn =
                self.deferred.front().copied().map_or(Turn::Later, |id| self.take_turn(id, now));
            let is_deferred = !matches!(turn, Turn::Later);
            if !is_deferred {
                turn = self.take_turn(*self.ready.front()?, now);
            }
            let queue = if is_deferred { &mut self.deferred } else { &mut self.ready };
            match turn {
                Turn::Wait => return None,
                Turn::Publish(publish) => return queue.pop_front().and(Some(publish)),
                Turn::Settled => _ = queue.pop_front(),
                Turn::Later => self.deferred.extend(self.ready.pop_front()),
            }
        }
    }

    fn take_turn(&mut self, id: i64, now: Instant) -> Turn {
        let Some(entry) = self.entries.get_mut(&id) else { return Turn::Settled };
        let Stage::Waiting(message) = &entry.stage else { return Turn::Settled };
        let terms = entry.terms;
        if terms.is_confirmed {
            self.settle(id, Change::Delivered);
            return Turn::Settled;
        }
        let free_slots = self.limits.max_in_flight.saturating_sub(self.in_flight);
        // Stranded bytes must not stop the others, but they may still take up memory.
        let excused_bytes = self.stranded_bytes.min(3 * self.limits.max_bytes);
        let verdict = match self.destinations.passage(&message.destination, free_slots, now) {
            Passage::Park(change) => {
                self.settle(id, change);
                return Turn::Settled;
            }
            Passage::Wait => return Turn::Wait,
            _ if self.unconfirmed_bytes - excused_bytes >= self.limits.max_bytes => {
                return Turn::Wait;
            }
            passage => {
                let doubt = terms
                    .refused_before
                    .max((passage == Passage::Probe).then_some(Suspicion::Channel));
                self.vetting.vet(
                    message,
                    doubt,
                    terms.attempts > 0,
                    self.destinations.is_quiet(),
                    now,
                )
            }
        };
        let travel = match verdict {
            Verdict::Wait => return Turn::Wait,
            Verdict::Later => return Turn::Later,
            Verdict::Go(travel) => travel,
            Verdict::Refuse(refusal) => {
                self.settle(id, self.failure(terms, false, refusal.last_error()));
                return Turn::Settled;
            }
        };
        let size = message.size();
        let published = Stage::Published {
            destination: message.destination.clone(),
            size,
            body_bytes: message.body.len(),
            is_stranded: false,
        };
        self.destinations.published(&message.destination, now);
        self.in_flight += 1;
        self.waiting_bytes -= size;
        self.unconfirmed_bytes += size;
        match std::mem::replace(&mut entry.stage, published) {
            Stage::Waiting(message) => Turn::Publish(Publish { message, travel }),
            _ => Turn::Settled,
        }
    }

    /// Takes the ends of some publishes. Calls `delivered` with the time from due to confirmed.
    pub fn answered(
        &mut self,
        answers: &[(i64, Outcome)],
        now: Instant,
        mut delivered: impl FnMut(Duration),
    ) {
        let mut interrupted = false;
        for (id, outcome) in answers {
            let Some(entry) = self.entries.get(id) else { continue };
            let Stage::Published { destination, size, body_bytes, is_stranded } = &entry.stage
            else {
                continue;
            };
            self.unconfirmed_bytes -= size;
            self.stranded_bytes -= if *is_stranded { *size } else { 0 };
            self.vetting.answered(*id, destination, *body_bytes, outcome, now);
            let waiting = self.destinations.answered(destination, outcome, *is_stranded, now);
            let change = match outcome {
                Outcome::Delivered => {
                    delivered(entry.terms.age + now.duration_since(entry.admitted));
                    Some(Change::Delivered)
                }
                Outcome::Returned(reply) => {
                    let cause = format!("returned: {reply}: no queue is bound for {destination}");
                    Some(self.failure(entry.terms, true, cause.into()))
                }
                Outcome::Refused(refusal) => {
                    Some(self.failure(entry.terms, false, refusal.last_error()))
                }
                Outcome::Nacked | Outcome::TimedOut | Outcome::Interrupted(_) => waiting,
            };
            if let Some(change) = change {
                self.settle(*id, change);
            } else {
                self.entries.remove(id);
                self.in_flight -= 1;
                interrupted = true;
            }
        }
        if interrupted {
            self.rewind();
        }
    }

    /// Looks for destinations that have fallen silent. If there are any, the channel and even the
    /// connection may be stalled, and further publishes need new ones.
    pub fn review_silence(&mut self, now: Instant) -> bool {
        let silent = self.destinations.review(now);
        if !self.destinations.has_trouble() {
            return false;
        }
        let mut followers = Vec::new();
        for entry in self.entries.values_mut() {
            let Stage::Published { destination, size, is_stranded, .. } = &mut entry.stage else {
                continue;
            };
            if !*is_stranded && silent.contains(destination) {
                *is_stranded = true;
                self.stranded_bytes += *size;
            }
            // Rows that queue behind these would fill the window, and nothing more would be read.
            if let Some(key) = &entry.key
                && (*is_stranded || self.destinations.is_shut(destination))
            {
                followers.extend(self.keys.expect_delay(key));
            }
        }
        followers.into_iter().for_each(|id| self.settle(id, Change::Held));
        !silent.is_empty()
    }

    fn failure(&self, terms: Terms, returned: bool, cause: Arc<str>) -> Change {
        let attempts = terms.attempts.saturating_add(1);
        let fate = match terms.unroutable {
            Unroutable::Discard if returned => Fate::Discarded,
            Unroutable::Dead if returned => Fate::Dead(DeathReason::Unroutable),
            _ if self.retry.is_exhausted(attempts) => Fate::Dead(DeathReason::MaxAttempts),
            _ => Fate::Retry(self.retry.delay(attempts)),
        };
        Change::Failed { returned, fate, cause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::message::{Destination, Refusal, Scope};
    use crate::domain::retry::RetryPolicy;
    use crate::domain::row::{Listed, RowRef};
    use crate::domain::triage::{Candidate, Plan};
    use crate::domain::window::Limits;

    const SECOND: Duration = Duration::from_secs(1);

    fn admit(window: &mut Window, id: i64, exchange: &str, terms: Terms, now: Instant) {
        let destination =
            Arc::new(Destination { exchange: exchange.into(), ..Destination::default() });
        let message = Box::new(Message { row_id: id, destination, ..Message::default() });
        let listed = Listed { row: RowRef { id, inserted_at: 1 }, first_parked: None };
        window.admit(Candidate { listed, key: None, plan: Plan::Send(message, terms) }, now);
    }

    fn published(window: &mut Window, now: Instant) -> Vec<i64> {
        std::iter::from_fn(|| window.next_publish(now))
            .map(|publish| publish.message.row_id)
            .collect()
    }

    /// The exchange "sound" has passed its trial.
    fn window(now: Instant) -> Window {
        let retry = RetryPolicy { initial: SECOND, max: SECOND, max_attempts: 0 };
        let mut window = Window::new(Limits::new(2000, SECOND), retry);
        admit(&mut window, 0, "sound", Terms::default(), now);
        published(&mut window, now);
        window.answered(&[(0, Outcome::Delivered)], now, drop);
        window
    }

    #[test]
    fn no_row_waits_for_the_retries_of_refused_ones() {
        let now = Instant::now();
        let mut window = window(now);
        for id in 1..400 {
            admit(&mut window, id, &id.to_string(), Terms { attempts: 1, ..Terms::default() }, now);
        }
        admit(&mut window, 400, "sound", Terms::default(), now);
        assert!(published(&mut window, now).into_iter().eq((1..=32).chain([400])));
        window.answered(&[(1, Outcome::Delivered)], now, drop);
        assert_eq!(published(&mut window, now), [33]);
    }

    #[test]
    fn a_row_that_ends_the_connection_leaves_the_next_one_to_the_others_for_a_while() {
        let start = Instant::now();
        let mut window = window(start);
        let fatal =
            Terms { attempts: 1, refused_before: Some(Suspicion::Connection), ..Terms::default() };
        for (id, terms) in [(1, fatal), (2, fatal), (3, Terms::default())] {
            admit(&mut window, id, "sound", terms, start);
        }
        assert_eq!(published(&mut window, start), [1]);
        let refusal = Outcome::Refused(Refusal { scope: Scope::Connection, cause: "no".into() });
        window.answered(&[(1, refusal)], start, drop);
        assert_eq!(published(&mut window, start + 3 * SECOND), [3]);
        window.answered(&[(3, Outcome::Delivered)], start + 3 * SECOND, drop);
        assert!(published(&mut window, start + 5 * SECOND).is_empty());
        assert_eq!(published(&mut window, start + 6 * SECOND), [2]);
    }
}
