//! The window's side towards the broker: what to publish next, and what each answer means.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::breaker::{Permission, TicketKind};
use super::trials::{Clearance, Isolation};
use super::{Phase, Window, Work};
use crate::domain::change::{Change, DeathReason, Fate};
use crate::domain::failure::{Failure, FailureKind};
use crate::domain::message::builder::Handling;
use crate::domain::message::routes::Unroutable;
use crate::domain::message::timing::{micros, time_left};
use crate::domain::message::{Message, Outcome, Suspicion};

/// While both kinds of row wait, one publish in this many is a retry.
const TURNS_PER_RETRY: usize = 4;

#[derive(Debug)]
pub struct Publish {
    pub message: Box<Message>,
    pub isolation: Isolation,
}

/// The rows whose turn it is within their key.
#[derive(Default)]
pub(super) struct Queues {
    first_tries: VecDeque<i64>,
    retries: VecDeque<i64>,
    /// Rows of either kind that are likely to be refused, and wait for a channel of their own.
    deferred: VecDeque<i64>,
    turn: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Queue {
    FirstTries,
    Retries,
    Deferred,
}

enum Dispatch {
    Publish(Publish),
    /// The row needs no publish.
    Settled,
    /// The rows behind it in its queue wait too.
    QueueWaits,
    AllWait,
    Defer,
}

impl Queues {
    pub fn push(&mut self, id: i64, is_retry: bool) {
        self.get(if is_retry { Queue::Retries } else { Queue::FirstTries }).push_back(id);
    }

    fn get(&mut self, queue: Queue) -> &mut VecDeque<i64> {
        match queue {
            Queue::FirstTries => &mut self.first_tries,
            Queue::Retries => &mut self.retries,
            Queue::Deferred => &mut self.deferred,
        }
    }

    fn by_precedence(&self) -> [Queue; 3] {
        if self.turn.is_multiple_of(TURNS_PER_RETRY) {
            [Queue::Deferred, Queue::Retries, Queue::FirstTries]
        } else {
            [Queue::FirstTries, Queue::Deferred, Queue::Retries]
        }
    }
}

impl Window {
    /// The next message to publish. Rows for an open breaker or a refusing exchange are parked on the way.
    pub fn next_publish(&mut self, now: Instant) -> Option<Publish> {
        for queue in self.queues.by_precedence() {
            while let Some(id) = self.queues.get(queue).pop_front() {
                match self.dispatch(id, now) {
                    Dispatch::Publish(publish) => {
                        self.queues.turn += 1;
                        return Some(publish);
                    }
                    Dispatch::Settled => {}
                    Dispatch::Defer if queue != Queue::Deferred => {
                        self.queues.deferred.push_back(id)
                    }
                    Dispatch::Defer | Dispatch::QueueWaits => {
                        self.queues.get(queue).push_front(id);
                        break;
                    }
                    Dispatch::AllWait => {
                        self.queues.get(queue).push_front(id);
                        return None;
                    }
                }
            }
        }
        None
    }

    fn dispatch(&mut self, id: i64, now: Instant) -> Dispatch {
        let Some(entry) = self.entries.get_mut(&id) else { return Dispatch::Settled };
        let Phase::Waiting(message) = &entry.phase else { return Dispatch::Settled };
        let handling = entry.handling;
        if handling.is_confirmed {
            self.settle(id, Change::Delivered);
            return Dispatch::Settled;
        }
        let database_time = || entry.read_at.saturating_add(micros(now - entry.read_began));
        let time_left = match entry.deadline.map(|it| time_left(it.at, database_time())) {
            Some(None) => {
                self.settle(id, Change::Expired);
                return Dispatch::Settled;
            }
            left => left.flatten(),
        };
        let free_slots = self.limits.max_in_flight.saturating_sub(self.in_flight);
        // Overdue bytes must not stop the others, but they may still take up memory.
        let exempt_bytes = self.overdue_bytes.min(3 * self.limits.max_bytes);
        let ticket = match self.breakers.permission(
            &message.destination,
            handling.last_failure,
            free_slots,
            now,
        ) {
            Permission::Go(ticket) => ticket,
            Permission::Wait => return Dispatch::QueueWaits,
            Permission::Park(change) => {
                self.settle(id, change);
                return Dispatch::Settled;
            }
        };
        if self.unconfirmed_bytes - exempt_bytes >= self.limits.max_bytes {
            return Dispatch::AllWait;
        }
        // A probe may stall its channel.
        let of_probe = (ticket.kind == TicketKind::Probe).then_some(Suspicion::Channel);
        let suspicion = handling.last_failure.and_then(Suspicion::after).max(of_probe);
        let has_failed = handling.attempts > 0;
        let isolation =
            match self.trials.decide(message, suspicion, has_failed, self.breakers.is_quiet(), now)
            {
                Clearance::Go(isolation) => isolation,
                Clearance::Wait => return Dispatch::AllWait,
                Clearance::Later => return Dispatch::Defer,
                Clearance::Refuse(refusal) => {
                    self.settle(id, self.failed(handling, refusal.failure()));
                    return Dispatch::Settled;
                }
            };
        let size = message.size();
        let published = Phase::Published {
            destination: message.destination.clone(),
            size,
            body_bytes: message.body.len(),
            ticket,
        };
        self.breakers.published(&message.destination, ticket, now);
        self.in_flight += 1;
        self.waiting_bytes -= size;
        self.unconfirmed_bytes += size;
        let Phase::Waiting(mut message) = std::mem::replace(&mut entry.phase, published) else {
            return Dispatch::Settled;
        };
        if let Some(left) = time_left {
            message.limit_expiration(left);
        }
        // Only now has every earlier row of its key been confirmed.
        if let Some(expected) = &entry.expected {
            let receivers = expected.receivers.iter();
            message.name_predecessors(
                receivers.filter_map(|it| Some((&*it.queue, self.chains.predecessor(it)?))),
            );
        }
        Dispatch::Publish(Publish { message, isolation })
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
            let Phase::Published { destination, size, body_bytes, ticket } = &entry.phase else {
                continue;
            };
            self.unconfirmed_bytes -= size;
            self.overdue_bytes -= if ticket.kind == TicketKind::Overdue { *size } else { 0 };
            self.trials.answered(*id, destination, *body_bytes, outcome, now);
            let waiting = self.breakers.answered(destination, *ticket, outcome, now);
            let work = if *outcome == Outcome::Delivered { Work::FirstTries } else { entry.kind() };
            if matches!(outcome, Outcome::Interrupted(_)) {
                self.cut_off.insert(*id, work);
            } else {
                self.broker_activity.finished(work, now);
                if !self.cut_off.is_empty() {
                    self.cut_off.retain(|_, kind| *kind > work);
                }
            }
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
            let Phase::Published { destination, size, ticket, .. } = &mut entry.phase else {
                continue;
            };
            if ticket.kind == TicketKind::Normal && silent.contains(destination) {
                self.breakers.declare_overdue(destination, ticket, now);
                self.overdue_bytes += *size;
            }
            // Rows that queue behind these would fill the window, and nothing more would be read.
            if let Some(key) = &entry.key
                && ticket.kind != TicketKind::Normal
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
            Candidate {
                listed,
                key: None,
                is_retry: handling.attempts > 0,
                plan: Plan::Send(message, handling),
                deadline: None,
                read_at: 0,
                traced: None,
                expected: None,
            },
            now,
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
        assert!(published(&mut window, now).into_iter().eq([400].into_iter().chain(1..=32)));
        window.answered(&[(1, Outcome::Delivered)], now, drop);
        assert_eq!(published(&mut window, now), [33]);
    }

    #[test]
    fn a_row_that_ends_the_connection_leaves_the_next_one_to_the_others_for_a_while() {
        let start = Instant::now();
        let mut window = window(start);
        let fatal = Handling {
            attempts: 1,
            last_failure: Some(FailureKind::EndedConnection),
            ..Handling::default()
        };
        admit(&mut window, 1, "sound", fatal, start);
        admit(&mut window, 2, "sound", fatal, start);
        assert_eq!(published(&mut window, start), [1]);
        admit(&mut window, 3, "sound", Handling::default(), start);
        assert!(published(&mut window, start).is_empty());
        let refusal =
            Outcome::Refused(Refusal { scope: RefusalScope::Connection, cause: "no".into() });
        window.answered(&[(1, refusal)], start, drop);
        assert_eq!(published(&mut window, start + 3 * SECOND), [3]);
        window.answered(&[(3, Outcome::Delivered)], start + 3 * SECOND, drop);
        assert!(published(&mut window, start + 5 * SECOND).is_empty());
        assert_eq!(published(&mut window, start + 6 * SECOND), [2]);
    }
}
