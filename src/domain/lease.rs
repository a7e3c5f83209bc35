//! Tells by this instance's own clock that nobody renews a lease. The database's clock can go back,
//! and a dead leader's lease would then last for as long as it has gone back.

use std::time::{Duration, Instant};

use super::row::Micros;

/// How long a renewal lasts: a little less than `relay.lease`, so that a standby has taken over by then.
pub fn valid_for(lease: Duration) -> Duration {
    lease.mul_f64(0.85)
}

pub struct RenewalWatch {
    patience: Duration,
    /// The lease's expiry, and when that value was first read.
    last_change: Option<(Micros, Instant)>,
}

impl RenewalWatch {
    pub fn new(patience: Duration) -> Self {
        Self { patience, last_change: None }
    }

    /// Takes each reading of the lease. Every renewal gives it another expiry.
    pub fn has_stopped(&mut self, expires_at: Micros, now: Instant) -> bool {
        self.last_change.take_if(|(known, _)| *known != expires_at);
        let (_, since) = self.last_change.get_or_insert((expires_at, now));
        now - *since >= self.patience
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_change_of_the_expiry_is_a_renewal() {
        let mut watch = RenewalWatch::new(Duration::from_secs(10));
        let start = Instant::now();
        for (second, expires_at, has_stopped) in
            [(0, 500, false), (9, 500, false), (10, 400, false), (19, 400, false), (20, 400, true)]
        {
            let now = start + Duration::from_secs(second);
            assert_eq!(watch.has_stopped(expires_at, now), has_stopped, "{second}");
        }
    }
}
