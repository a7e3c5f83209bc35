//! How long the relay waits after a failure, and when it gives up on a row.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RetryPolicy {
    pub initial: Duration,
    pub max: Duration,
    /// 0 never gives up.
    pub max_attempts: u32,
}

impl RetryPolicy {
    /// The longest wait after the given number of failures.
    pub fn delay(&self, failures: u32) -> Duration {
        let doubled = 2u32.saturating_pow(failures.saturating_sub(1));
        self.initial.saturating_mul(doubled).min(self.max)
    }

    /// The same for trouble that counts no attempts: waiting as long as the row already has doubles
    /// the wait as well.
    pub fn delay_at_age(&self, age: Duration) -> Duration {
        let doublings = (age.as_micros() / self.initial.as_micros().max(1)).checked_ilog2();
        self.delay(doublings.map_or(1, |doublings| doublings + 1))
    }

    pub fn is_exhausted(&self, attempts: u32) -> bool {
        self.max_attempts != 0 && attempts >= self.max_attempts
    }
}

/// Shortens a delay by up to a quarter, so that retries spread out and never exceed `retry.max`.
pub fn jittered(delay: Duration, random_fraction: f64) -> Duration {
    delay.mul_f64(1.0 - random_fraction / 4.0)
}

/// The pauses between attempts to reach a server: from 50 ms, doubling, to at most 2 s with jitter.
pub struct Reconnects(ExponentialBackoff);

impl Default for Reconnects {
    fn default() -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_delay(Duration::from_secs(1));
        Self(delays.with_jitter().without_max_times().build())
    }
}

impl Reconnects {
    pub fn next_delay(&mut self) -> Duration {
        self.0.next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: RetryPolicy = RetryPolicy {
        initial: Duration::from_secs(1),
        max: Duration::from_secs(300),
        max_attempts: 3,
    };

    #[test]
    fn the_delay_doubles_up_to_the_maximum() {
        let seconds = [1, 2, 3, 9, 10, u32::MAX].map(|n| POLICY.delay(n).as_secs());
        assert_eq!(seconds, [1, 2, 4, 256, 300, 300]);
    }

    #[test]
    fn jitter_takes_at_most_a_quarter_off() {
        let delay = Duration::from_secs(8);
        assert_eq!(jittered(delay, 0.0), delay);
        assert_eq!(jittered(delay, 1.0), Duration::from_secs(6));
    }

    #[test]
    fn zero_max_attempts_never_gives_up() {
        assert!(!POLICY.is_exhausted(2));
        assert!(POLICY.is_exhausted(3));
        let endless = RetryPolicy { max_attempts: 0, ..POLICY };
        assert!(!endless.is_exhausted(u32::MAX));
    }
}
