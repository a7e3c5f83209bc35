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

impl Window {
    /// The next message to publish. Rows for a shut or refusing destination are parked on the way.
    pub fn next_publish(&mut self, now: Instant) -> Option<Publish> {
        loop {
            let id = *self.ready.front()?;
            let entry = self.entries.get_mut(&id)?;
            let Stage::Waiting(message) = &entry.stage else { return None };
            if entry.terms.is_confirmed {
                self.ready.pop_front();
                self.settle(id, Change::Delivered);
                continue;
            }
            let free_slots = self.limits.max_in_flight.saturating_sub(self.in_flight);
            // Stranded bytes must not stop the others, but they may still take up memory.
            let excused_bytes = self.stranded_bytes.min(3 * self.limits.max_bytes);
            let verdict = match self.destinations.passage(&message.destination, free_slots, now) {
                Passage::Park(change) => {
                    self.ready.pop_front();
                    self.settle(id, change);
                    continue;
                }
                Passage::Wait => return None,
                _ if self.unconfirmed_bytes - excused_bytes >= self.limits.max_bytes => {
                    return None;
                }
                passage => {
                    let doubt = entry
                        .terms
                        .refused_before
                        .max((passage == Passage::Probe).then_some(Suspicion::Channel));
                    self.vetting.vet(message, doubt, self.destinations.is_quiet(), now)
                }
            };
            let travel = match verdict {
                Verdict::Wait => return None,
                Verdict::Go(travel) => travel,
                Verdict::Refuse(refusal) => {
                    let terms = entry.terms;
                    self.ready.pop_front();
                    self.settle(id, self.failure(terms, false, refusal.last_error()));
                    continue;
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
            self.ready.pop_front();
            self.in_flight += 1;
            self.waiting_bytes -= size;
            self.unconfirmed_bytes += size;
            if let Stage::Waiting(message) = std::mem::replace(&mut entry.stage, published) {
                return Some(Publish { message, travel });
            }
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
