//! The window's side towards the broker: what to publish next, and what each answer means.

use std::time::{Duration, Instant};

use super::breaker::Permission;
use super::isolation::{Isolation, Verdict};
use super::{Stage, Window};
use crate::domain::change::{Change, DeathReason, Fate};
use crate::domain::failure::{Failure, FailureKind};
use crate::domain::message::builder::Handling;
use crate::domain::message::routes::Unroutable;
use crate::domain::message::{Message, Outcome, Suspicion};

#[derive(Debug)]
pub struct Publish {
    pub message: Box<Message>,
    pub isolation: Isolation,
}

enum Dispatch {
    Publish(Publish),
    Settled,
    Wait,
    Later,
}

impl Window {
    /// The next message to publish. Rows for a tripped breaker or a refusing exchange are parked on the way.
    pub fn next_publish(&mut self, now: Instant) -> Option<Publish> {
        loop {
            let mut next =
                self.deferred.front().copied().map_or(Dispatch::Later, |id| self.dispatch(id, now));
            let is_deferred = !matches!(next, Dispatch::Later);
            if !is_deferred {
                next = self.dispatch(*self.ready.front()?, now);
            }
            let queue = if is_deferred { &mut self.deferred } else { &mut self.ready };
            match next {
                Dispatch::Wait => return None,
                Dispatch::Publish(publish) => return queue.pop_front().and(Some(publish)),
                Dispatch::Settled => _ = queue.pop_front(),
                Dispatch::Later => self.deferred.extend(self.ready.pop_front()),
            }
        }
    }

    fn dispatch(&mut self, id: i64, now: Instant) -> Dispatch {
        let Some(entry) = self.entries.get_mut(&id) else { return Dispatch::Settled };
        let Stage::Waiting(message) = &entry.stage else { return Dispatch::Settled };
        let handling = entry.handling;
        if handling.is_confirmed {
            self.settle(id, Change::Delivered);
            return Dispatch::Settled;
        }
        let free_slots = self.limits.max_in_flight.saturating_sub(self.in_flight);
        // Overdue bytes must not stop the others, but they may still take up memory.
        let exempt_bytes = self.overdue_bytes.min(3 * self.limits.max_bytes);
        let verdict = match self.breakers.permission(&message.destination, free_slots, now) {
            Permission::Park(change) => {
                self.settle(id, change);
                return Dispatch::Settled;
            }
            Permission::Wait => return Dispatch::Wait,
            _ if self.unconfirmed_bytes - exempt_bytes >= self.limits.max_bytes => {
                return Dispatch::Wait;
            }
            permission => {
                let doubt = handling
                    .refused_before
                    .max((permission == Permission::Probe).then_some(Suspicion::Channel));
                self.isolator.decide(
                    message,
                    doubt,
                    handling.attempts > 0,
                    self.breakers.is_quiet(),
                    now,
                )
            }
        };
        let isolation = match verdict {
            Verdict::Wait => return Dispatch::Wait,
            Verdict::Later => return Dispatch::Later,
            Verdict::Go(isolation) => isolation,
            Verdict::Refuse(refusal) => {
                self.settle(id, self.failed(handling, refusal.failure()));
                return Dispatch::Settled;
            }
        };
        let size = message.size();
        let published = Stage::Published {
            destination: message.destination.clone(),
            size,
            body_bytes: message.body.len(),
            is_overdue: false,
        };
        self.breakers.published(&message.destination, now);
        self.in_flight += 1;
        self.waiting_bytes -= size;
        self.unconfirmed_bytes += size;
        match std::mem::replace(&mut entry.stage, published) {
            Stage::Waiting(message) => Dispatch::Publish(Publish { message, isolation }),
            _ => Dispatch::Settled,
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
            let Stage::Published { destination, size, body_bytes, is_overdue } = &entry.stage
            else {
                continue;
            };
            self.unconfirmed_bytes -= size;
            self.overdue_bytes -= if *is_overdue { *size } else { 0 };
            self.isolator.answered(*id, destination, *body_bytes, outcome, now);
            let waiting = self.breakers.answered(destination, outcome, *is_overdue, now);
            let change = match outcome {
                Outcome::Delivered => {
                    delivered(entry.handling.age + now.duration_since(entry.admitted));
                    Some(Change::Delivered)
                }
                Outcome::Returned(reply) => {
                    let cause = format!("{reply}: no queue is bound for {destination}");
                    Some(self.failed(entry.handling, FailureKind::Returned.because(cause)))
                }
                Outcome::Refused(refusal) => Some(self.failed(entry.handling, refusal.failure())),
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
        let silent = self.breakers.review(now);
        if !self.breakers.has_trouble() {
            return false;
        }
        let mut followers = Vec::new();
        for entry in self.entries.values_mut() {
            let Stage::Published { destination, size, is_overdue, .. } = &mut entry.stage else {
                continue;
            };
            if !*is_overdue && silent.contains(destination) {
                *is_overdue = true;
                self.overdue_bytes += *size;
            }
            // Rows that queue behind these would fill the window, and nothing more would be read.
            if let Some(key) = &entry.key
                && (*is_overdue || self.breakers.is_tripped(destination))
            {
                followers.extend(self.keys.expect_delay(key));
            }
        }
        followers.into_iter().for_each(|id| self.settle(id, Change::Held));
        !silent.is_empty()
    }

    fn failed(&self, handling: Handling, failure: Failure) -> Change {
        let returned = failure.kind == FailureKind::Returned;
        let attempts = handling.attempts.saturating_add(1);
        let fate = match handling.unroutable {
            Unroutable::Discard if returned => Fate::Discarded,
            Unroutable::Dead if returned => Fate::Dead(DeathReason::Unroutable),
            _ if self.retry.is_exhausted(attempts) => Fate::Dead(DeathReason::MaxAttempts),
            _ => Fate::Retry(self.retry.delay(attempts)),
        };
        Change::Failed { fate, failure }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::domain::message::builder::{Candidate, Plan};
    use crate::domain::message::{Destination, Refusal, RefusalScope};
    use crate::domain::retry::RetryPolicy;
    use crate::domain::row::{Listed, RowRef};
    use crate::domain::window::Limits;

    const SECOND: Duration = Duration::from_secs(1);

    fn admit(window: &mut Window, id: i64, exchange: &str, handling: Handling, now: Instant) {
        let destination =
            Arc::new(Destination { exchange: exchange.into(), ..Destination::default() });
        let message = Box::new(Message { row_id: id, destination, ..Message::default() });
        let listed = Listed { row: RowRef { id, inserted_at: 1 }, first_parked: None };
        window.admit(
            Candidate { listed, key: None, plan: Plan::Send(message, handling), traced: None },
            now,
        );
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
        admit(&mut window, 0, "sound", Handling::default(), now);
        published(&mut window, now);
        window.answered(&[(0, Outcome::Delivered)], now, drop);
        window
    }

    #[test]
    fn no_row_waits_for_the_retries_of_refused_ones() {
        let now = Instant::now();
        let mut window = window(now);
        for id in 1..400 {
            admit(
                &mut window,
                id,
                &id.to_string(),
                Handling { attempts: 1, ..Handling::default() },
                now,
            );
        }
        admit(&mut window, 400, "sound", Handling::default(), now);
        assert!(published(&mut window, now).into_iter().eq((1..=32).chain([400])));
        window.answered(&[(1, Outcome::Delivered)], now, drop);
        assert_eq!(published(&mut window, now), [33]);
    }

    #[test]
    fn a_row_that_ends_the_connection_leaves_the_next_one_to_the_others_for_a_while() {
        let start = Instant::now();
        let mut window = window(start);
        let fatal = Handling {
            attempts: 1,
            refused_before: Some(Suspicion::Connection),
            ..Handling::default()
        };
        for (id, handling) in [(1, fatal), (2, fatal), (3, Handling::default())] {
            admit(&mut window, id, "sound", handling, start);
        }
        assert_eq!(published(&mut window, start), [1]);
        let refusal =
            Outcome::Refused(Refusal { scope: RefusalScope::Connection, cause: "no".into() });
        window.answered(&[(1, refusal)], start, drop);
        assert_eq!(published(&mut window, start + 3 * SECOND), [3]);
        window.answered(&[(3, Outcome::Delivered)], start + 3 * SECOND, drop);
        assert!(published(&mut window, start + 5 * SECOND).is_empty());
        assert_eq!(published(&mut window, start + 6 * SECOND), [2]);
    }
}
