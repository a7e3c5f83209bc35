//! When a row is due, and the deadline after which it must not be sent.

use std::time::Duration;

use serde_json::Value;

use super::Message;
use super::age::{Age, PRECISION};
use super::attributes::{MAX_EXPIRATION_MS, TextProperty};
use crate::domain::row::{Micros, Timer};

/// The delayed-message plugin's header, in milliseconds.
pub const DELAY_HEADER: &str = "x-delay";
/// A message's deadline, in milliseconds since 1970. `expiration` alone would not do, since it does not say
/// how long the message has been in the queue, and the broker removes it from a dead letter.
pub const DEADLINE_HEADER: &str = "x-outbox-expires-at";
/// The start of the year 10000. A later deadline, such as PostgreSQL's `infinity`, is none.
pub const END_OF_TIME: Micros = 253_402_300_800_000_000;

/// The times of a row, each 0 if it has none.
#[derive(Clone, Copy)]
pub struct Times {
    pub inserted_at: Micros,
    pub deliver_at: Micros,
    pub expires_at: Micros,
    pub timer: Timer,
    pub age: Age,
    pub read_at: Micros,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadline {
    pub at: Micros,
    /// It comes from the route, and the row does not show it yet.
    pub is_default: bool,
    /// The row's age is unknown, and this is only the latest that its deadline can be. It must not be sent.
    pub may_have_passed: bool,
}

impl Times {
    /// When the row is first due, at the latest. `delay` is that of its header.
    pub fn due_at(&self, delay: Duration) -> Micros {
        self.due_if_inserted_at(*self.age.insert_times(self.inserted_at).end(), delay)
    }

    fn due_if_inserted_at(&self, inserted_at: Micros, delay: Duration) -> Micros {
        match self.timer {
            Timer::Unset => inserted_at.saturating_add(micros(delay)),
            // An operator has taken its schedule away, to send it at once.
            Timer::FiredAt(at) if self.deliver_at == 0 => at,
            _ => self.deliver_at.max(inserted_at),
        }
    }

    pub fn own_deadline(&self) -> Option<Deadline> {
        let is_set = (1..END_OF_TIME).contains(&self.expires_at);
        let deadline = Deadline { at: self.expires_at, is_default: false, may_have_passed: false };
        is_set.then_some(deadline)
    }

    /// `expires_after` is the route's default.
    pub fn deadline(&self, delay: Duration, expires_after: Option<Duration>) -> Option<Deadline> {
        if self.expires_at > 0 {
            return self.own_deadline();
        }
        let span = micros(expires_after?);
        let insert_times = self.age.insert_times(self.inserted_at);
        let [earliest, latest] = [insert_times.start(), insert_times.end()]
            .map(|at| self.due_if_inserted_at(*at, delay).saturating_add(span));
        let is_ahead = |deadline| time_left(deadline, self.read_at).is_some();
        // An `x-delay` that has not run out becomes a timer, counted from the latest insert time. The deadline would
        // count from that timer, and so be late unless the two insert times agree.
        let is_delayed = self.timer == Timer::Unset && self.due_at(delay) > self.read_at;
        let goes_by_earliest =
            latest - earliest <= PRECISION || (is_ahead(earliest) && !is_delayed);
        let at = if goes_by_earliest { earliest } else { latest };
        let may_have_passed = !goes_by_earliest && is_ahead(latest);
        (at < END_OF_TIME).then_some(Deadline { at, is_default: true, may_have_passed })
    }
}

/// `None` once less than a millisecond is left, which is the least that a message can carry.
pub fn time_left(deadline: Micros, now: Micros) -> Option<Duration> {
    let left = Duration::from_micros(deadline.checked_sub(now)?.try_into().ok()?);
    (left.as_millis() > 0).then_some(left)
}

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

/// Reads the value of `x-delay`. As in the plugin, zero or less is no delay.
pub fn parse_delay(value: &Value) -> Result<Duration, String> {
    let milliseconds = match value {
        Value::Null => Some(0.0),
        Value::Number(number) => number.as_f64(),
        Value::String(text) if text.trim().is_empty() => Some(0.0),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    match milliseconds.filter(|it| *it <= MAX_EXPIRATION_MS as f64) {
        Some(milliseconds) => Ok(Duration::from_millis(milliseconds.ceil() as u64)),
        None => Err(format!(
            "headers: {DELAY_HEADER} must be a number of milliseconds, up to {MAX_EXPIRATION_MS}"
        )),
    }
}

impl Message {
    /// Has the broker drop the message after this time, unless its own `expiration` is shorter.
    pub fn limit_expiration(&mut self, left: Duration) {
        let own = self.properties.get(TextProperty::Expiration).and_then(|it| it.parse().ok());
        if left.as_millis() < own.unwrap_or(u128::from(MAX_EXPIRATION_MS)) {
            self.properties.put(TextProperty::Expiration, Some(&left.as_millis().to_string()));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_delay_is_read_however_the_number_is_written() {
        for written in [json!(1500), json!(1500.0), json!(1499.2), json!(" 1500 "), json!("1.5e3")]
        {
            assert_eq!(parse_delay(&written), Ok(Duration::from_millis(1500)), "{written}");
        }
        for none in [json!(0), json!(-1500), json!("-1"), json!(null), json!("")] {
            assert_eq!(parse_delay(&none), Ok(Duration::ZERO), "{none}");
        }
        for wrong in
            [json!("30m"), json!("NaN"), json!("inf"), json!(true), json!([1]), json!(4e11)]
        {
            assert!(parse_delay(&wrong).unwrap_err().contains("milliseconds"), "{wrong}");
        }
    }

    #[test]
    fn a_default_deadline_counts_from_when_the_row_is_first_due() {
        let second = Duration::from_secs(1);
        let deadline = |deliver_at, expires_at, timer| {
            let age = Age::AsStamped;
            let times =
                Times { inserted_at: 10_000_000, deliver_at, expires_at, timer, age, read_at: 0 };
            times.deadline(2 * second, Some(second)).map(|it| it.at)
        };
        assert_eq!(deadline(0, 0, Timer::Unset), Some(13_000_000));
        assert_eq!(deadline(50_000_000, 0, Timer::Pending), Some(51_000_000));
        assert_eq!(deadline(50_000_000, 0, Timer::FiredAt(90_000_000)), Some(51_000_000));
        assert_eq!(deadline(5_000_000, 0, Timer::Pending), Some(11_000_000));
        assert_eq!(deadline(0, 0, Timer::FiredAt(20_000_000)), Some(21_000_000));
        assert_eq!(deadline(0, 7, Timer::Unset), Some(7));
        assert_eq!(deadline(0, Micros::MAX, Timer::Unset), None);
    }

    #[test]
    fn a_row_with_a_late_stamp_is_sent_only_if_it_is_known_to_be_in_time() {
        const MINUTE: Micros = 60_000_000;
        const STAMP: Micros = 1000 * MINUTE;
        let at = |minutes| STAMP + minutes * MINUTE;
        let five_minutes = Some(Duration::from_secs(300));
        let created = |minutes| Age::Between(at(minutes), at(minutes) + PRECISION);
        // In minutes from the stamp: the timer, the read and the deadline.
        for (age, timer, read_at, deadline, may_have_passed) in [
            (created(-1), None, 0, 4, false),
            (created(-5), None, 0, 0, false),
            (created(-60), None, 0, -55, false),
            (created(1), None, 0, 5, false),
            (Age::Between(at(-3), at(-1)), None, 0, 2, false),
            (Age::Between(at(-30), at(-1)), None, 0, 4, true),
            (Age::StampedLate, None, 0, 5, true),
            (Age::StampedLate, None, 6, 5, false),
            (Age::TakenOver, None, 0, 5, true),
            (Age::TakenOver, Some(10), 0, 15, false),
            (Age::TakenOver, Some(-1), 0, 4, false),
            (Age::TakenOver, Some(-60), 0, 5, true),
        ] {
            let times = Times {
                inserted_at: STAMP,
                deliver_at: timer.map_or(0, at),
                expires_at: 0,
                timer: timer.map_or(Timer::Unset, |_| Timer::Pending),
                age,
                read_at: at(read_at),
            };
            let expected = Deadline { at: at(deadline), is_default: true, may_have_passed };
            assert_eq!(times.deadline(Duration::ZERO, five_minutes), Some(expected), "{age:?}");
        }
    }
}
