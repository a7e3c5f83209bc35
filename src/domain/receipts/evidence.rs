//! Decides when a missing receipt means a lost message, for one queue.
//!
//! Time alone is no evidence, since a message may wait in a long queue for days. Evidence is a sign that all
//! messages sent before some time have left the queue:
//! - the receiver has answered a message that was published after that time, or
//! - the queue has since been seen empty, or has been seen to shrink by as many messages as it then had.
//!
//! A message that has left may still wait in a consumer's buffer. So a sign counts only once `timeout` has passed with
//! no answer for any message from before its time. A mistake costs a needless copy, with the same id.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::wire::Token;
use crate::domain::row::Micros;

/// Signs that come closer together than this part of the timeout are merged.
const SIGNS_PER_TIMEOUT: u32 = 8;
const MAX_SIGNS: usize = 64;

/// What the broker has said of the queue.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// The database's time, from before the question.
    pub at: Micros,
    pub ready: u32,
    pub consumers: u32,
}

pub struct Evidence {
    timeout: Duration,
    /// Their times rise.
    signs: VecDeque<Sign>,
    turnover: Option<Turnover>,
    lost_before: Option<Micros>,
}

struct Sign {
    sent_before: Micros,
    first_seen: Instant,
    quiet_since: Instant,
}

/// Counts down the messages that the queue had at one look. A queue that others publish to may never be empty.
#[derive(Clone, Copy)]
struct Turnover {
    began_at: Micros,
    still_queued: u32,
    last: Look,
}

impl Evidence {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, signs: VecDeque::new(), turnover: None, lost_before: None }
    }

    /// Call while receipts cannot be heard, since silence then means nothing.
    pub fn reset(&mut self) {
        *self = Self::new(self.timeout);
    }

    /// The receiver has given its first answer for each of these messages.
    pub fn answered(&mut self, tokens: &[Token], now: Instant) {
        let Some(earliest) = tokens.iter().map(|it| it.read_at).min() else { return };
        for sign in self.signs.iter_mut().filter(|sign| sign.sent_before > earliest) {
            sign.quiet_since = now;
        }
        let in_turn = tokens.iter().filter(|it| !it.has_priority);
        if let Some(latest) = in_turn.map(|it| it.read_at).max() {
            self.add_sign(latest, now);
        }
    }

    pub fn looked(&mut self, look: Look, now: Instant) {
        let earlier = self.turnover.take();
        // A consumer that goes away gives its messages back, so those had not left for good.
        if earlier.as_ref().is_some_and(|it| look.consumers < it.last.consumers) && look.ready > 0 {
            self.signs.clear();
        }
        let fresh = Turnover { began_at: look.at, still_queued: look.ready, last: look };
        let turnover = match earlier {
            Some(earlier) if earlier.last.consumers == look.consumers && look.ready > 0 => {
                let left = earlier.last.ready.saturating_sub(look.ready);
                let still_queued = earlier.still_queued.saturating_sub(left);
                Turnover { still_queued, last: look, ..earlier }
            }
            _ => fresh,
        };
        if turnover.still_queued == 0 {
            self.add_sign(turnover.began_at, now);
        }
        self.turnover = Some(if turnover.still_queued == 0 { fresh } else { turnover });
    }

    /// For a drain, which ends before any sign could count. With no message and no consumer, nobody holds one.
    pub fn conclude_at_once(&mut self, look: Look) {
        if look.ready == 0 && look.consumers == 0 {
            let sent_before = look.at.saturating_sub(self.timeout.as_micros() as Micros);
            self.lost_before = self.lost_before.max(Some(sent_before));
        }
    }

    /// Messages that were confirmed before this time, and have no receipt, are lost.
    pub fn lost_before(&mut self, now: Instant) -> Option<Micros> {
        while let Some(sign) = self.signs.pop_front_if(|it| now >= it.quiet_since + self.timeout) {
            self.lost_before = self.lost_before.max(Some(sign.sent_before));
        }
        self.lost_before
    }

    fn add_sign(&mut self, sent_before: Micros, now: Instant) {
        let is_full = self.signs.len() >= MAX_SIGNS;
        let spacing = self.timeout / SIGNS_PER_TIMEOUT;
        match self.signs.back_mut() {
            Some(last) if last.sent_before >= sent_before => {}
            Some(last) if is_full || now < last.first_seen + spacing => {
                last.sent_before = sent_before;
                last.quiet_since = now;
            }
            _ => self.signs.push_back(Sign { sent_before, first_seen: now, quiet_since: now }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::row::RowRef;

    const SECOND: Duration = Duration::from_secs(1);
    const TIMEOUT: Duration = Duration::from_secs(60);

    fn token(read_at: Micros, has_priority: bool) -> Token {
        Token { row: RowRef { id: 1, inserted_at: 1 }, read_at, has_priority }
    }

    /// Looks once a second, and gives what counts as lost a timeout after the last look.
    fn after_looks(looks: impl IntoIterator<Item = (u32, u32)>) -> Option<Micros> {
        let mut now = Instant::now();
        let mut evidence = Evidence::new(TIMEOUT);
        for (at, (ready, consumers)) in (0..).zip(looks) {
            now += SECOND;
            evidence.looked(Look { at, ready, consumers }, now);
        }
        evidence.lost_before(now + TIMEOUT)
    }

    #[test]
    fn a_queue_is_evidence_only_once_what_it_had_has_left() {
        assert_eq!(after_looks([(500, 0); 1000]), None);
        assert_eq!(after_looks((0..1000).map(|n| (2000 - n, 1))), None);
        assert_eq!(after_looks([(500, 0), (0, 0)]), Some(1));
        assert_eq!(after_looks([(50, 1), (30, 1), (60, 1), (40, 1)]), None);
        assert_eq!(after_looks([(50, 1), (30, 1), (60, 1), (20, 1)]), Some(0));
    }

    #[test]
    fn messages_that_a_crashing_consumer_gives_back_have_not_left() {
        assert_eq!(after_looks([(100, 0), (0, 1), (100, 0)]), None);
        assert_eq!(after_looks([(100, 0), (50, 1)].repeat(100)), None);
    }

    #[test]
    fn a_consumer_that_works_through_its_buffer_is_waited_for() {
        let mut now = Instant::now();
        let mut evidence = Evidence::new(TIMEOUT);
        for second in 0..1000 {
            now += SECOND;
            evidence.looked(Look { at: 1000 + second, ready: 0, consumers: 1 }, now);
            evidence.answered(&[token(5, false)], now);
            assert!(evidence.lost_before(now) <= Some(5));
        }
        assert_eq!(evidence.lost_before(now + TIMEOUT), Some(1999));
    }

    #[test]
    fn an_answer_for_a_later_message_counts_after_the_timeout_unless_it_had_priority() {
        let now = Instant::now();
        let mut evidence = Evidence::new(TIMEOUT);
        evidence.answered(&[token(7, false), token(9, true)], now);
        assert_eq!(evidence.lost_before(now + TIMEOUT - SECOND), None);
        assert_eq!(evidence.lost_before(now + TIMEOUT), Some(7));
    }
}
