//! When a standby may ask a stalled leader for the lease.

use std::time::{Duration, Instant};

/// Each handover can repeat the messages in flight, so an
/// instance that was stalled itself rests, and longer each time.
pub struct TakeoverBackoff {
    stall_timeout: Duration,
    /// How many of this instance's terms in a row have ended stalled, less one, and when the last did.
    failed: Option<(u32, Instant)>,
    is_same_stall: bool,
    last_seen_stalled: Option<Instant>,
}

impl TakeoverBackoff {
    pub fn new(stall_timeout: Duration) -> Self {
        Self { stall_timeout, failed: None, is_same_stall: false, last_seen_stalled: None }
    }

    pub fn term_ended_stalled(&mut self, now: Instant) {
        self.failed = Some((self.failed.map_or(0, |(times, _)| times + 1), now));
        (self.is_same_stall, self.last_seen_stalled) = (true, Some(now));
    }

    pub fn term_ended_well(&mut self) {
        self.failed = None;
    }

    /// A new leader may move a little before it meets the same trouble, so only a long calm ends a stall.
    pub fn saw_leader(&mut self, is_stalled: bool, now: Instant) {
        if is_stalled {
            self.last_seen_stalled = Some(now);
        } else if self.last_seen_stalled.is_some_and(|at| now - at >= self.stall_timeout * 5) {
            self.is_same_stall = false;
        }
    }

    /// To take over from a stalled leader.
    pub fn is_ready(&self, now: Instant) -> bool {
        !self.is_same_stall || self.has_rested(now)
    }

    /// To take over from a leader that is well, and merely busier.
    pub fn has_rested(&self, now: Instant) -> bool {
        let rest = |times| (self.stall_timeout * 20).saturating_mul(4u32.saturating_pow(times));
        self.failed.is_none_or(|(times, at)| now - at >= rest(times))
    }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    const STALL_TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn an_instance_that_was_stalled_itself_offers_to_take_over_ever_more_rarely() {
        let mut backoff = TakeoverBackoff::new(STALL_TIMEOUT);
        let start = Instant::now();
        let takes_over = |minute: &u64| {
            let now = start + Duration::from_secs(60 * minute);
            backoff.is_ready(now).then(|| backoff.term_ended_stalled(now)).is_some()
        };
        assert_eq!((0..24 * 60).filter(takes_over).collect_vec(), [0, 10, 50, 210, 850]);
        let next_day = start + Duration::from_secs(86_400);
        backoff.saw_leader(true, next_day);
        backoff.saw_leader(false, next_day + STALL_TIMEOUT);
        assert!(!backoff.is_ready(next_day));
        backoff.saw_leader(false, next_day + 5 * STALL_TIMEOUT);
        assert!(backoff.is_ready(next_day) && !backoff.has_rested(next_day));
    }
}
