//! How many rows one statement takes, so that it ends within `database.timeout`.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct BatchSize {
    rows: usize,
    max: usize,
    timeout: Duration,
}

impl BatchSize {
    pub fn new(first: usize, max: usize, timeout: Duration) -> Self {
        Self { rows: first, max, timeout }
    }

    pub fn get(&self) -> usize {
        self.rows
    }

    pub fn timed_out(&mut self, rows: usize) {
        self.rows = self.rows.min(rows / 4).max(1);
    }

    /// It grows only while the larger batch would still fit with ease.
    pub fn succeeded(&mut self, rows: usize, took: Duration) {
        if took > self.timeout / 2 {
            self.rows = self.rows.min(rows / 2).max(1);
        } else if took < self.timeout / 16 {
            self.rows = self.rows.max(rows * 4).min(self.max);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_shrinks_until_it_fits_and_grows_back_when_the_database_is_quick_again() {
        let timeout = Duration::from_secs(1);
        let mut size = BatchSize::new(2000, 2000, timeout);
        let mut timeouts_in_twenty_batches = |per_row: Duration| {
            let times_out = |_: &u32| {
                let rows = size.get();
                let took = per_row * size.get() as u32;
                if took > timeout {
                    size.timed_out(rows)
                } else {
                    size.succeeded(rows, took)
                }
                took > timeout
            };
            ((0..20).filter(times_out).count(), size.get())
        };
        assert_eq!(timeouts_in_twenty_batches(Duration::from_millis(10)), (3, 31));
        assert_eq!(timeouts_in_twenty_batches(Duration::from_secs(2)), (20, 1));
        assert_eq!(timeouts_in_twenty_batches(Duration::from_micros(10)), (0, 2000));
    }
}
