//! Keeps repairs and replays to a number of messages a second.

use std::time::Duration;

/// The most rows that are read and sent at once.
pub const MAX_PORTION: usize = 500;
pub const MAX_RATE: u32 = 1_000_000;
/// Smaller portions would cost more statements, and larger ones would come in bursts.
const PORTIONS_PER_SECOND: u32 = 20;

/// Portions of `portion` messages that begin `interval` apart stay within the rate in any one second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    pub portion: usize,
    pub interval: Duration,
}

impl Throttle {
    /// A rate is at least 1. `None` is full speed.
    pub fn new(rate: Option<u32>) -> Self {
        let Some(rate) = rate.map(|rate| rate.max(1)) else {
            return Self { portion: MAX_PORTION, interval: Duration::ZERO };
        };
        let portion = (rate / PORTIONS_PER_SECOND).clamp(1, MAX_PORTION as u32);
        let nanos = 1_000_000_000u64.div_ceil((rate / portion).into());
        Self { portion: portion as usize, interval: Duration::from_nanos(nanos) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_second_has_more_than_the_rate_or_much_less() {
        for rate in (1..3000).chain([10_001, 99_999, MAX_RATE]) {
            let Throttle { portion, interval } = Throttle::new(Some(rate));
            let portions = 1_000_000_000u128.div_ceil(interval.as_nanos());
            let sent = portions as f64 * portion as f64;
            assert!((0.95..=1.0).contains(&(sent / f64::from(rate))), "{sent} at {rate}");
        }
    }
}
