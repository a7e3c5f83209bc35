//! Finds the rows that make a batch fail, by halving it, while the other rows go through.

use std::collections::VecDeque;

pub trait Divisible {
    fn rows(&self) -> usize;
    fn split_off(&mut self, at: usize) -> Self;
}

impl<T> Divisible for Vec<T> {
    fn rows(&self) -> usize {
        self.len()
    }

    fn split_off(&mut self, at: usize) -> Self {
        Vec::split_off(self, at)
    }
}

/// The parts that are still to be tried.
pub struct Bisection<B> {
    parts: VecDeque<B>,
    keeps_order: bool,
}

impl<B: Divisible> Bisection<B> {
    /// Tries the large parts first, so that few rows wait for a search whose every try may be slow.
    pub fn largest_first(batch: B) -> Self {
        Self { parts: [batch].into(), keeps_order: false }
    }

    /// Tries no row before all earlier ones are through or found guilty.
    pub fn in_order(batch: B) -> Self {
        Self { parts: [batch].into(), keeps_order: true }
    }

    /// The next part to try, which is never empty.
    pub fn next(&mut self, max_rows: usize) -> Option<B> {
        let mut part = std::iter::from_fn(|| self.parts.pop_front()).find(|it| it.rows() > 0)?;
        if part.rows() > max_rows {
            self.parts.push_front(part.split_off(max_rows));
        }
        Some(part)
    }

    /// Queues the halves of a part that failed. If it is a single row, gives it back.
    pub fn halve(&mut self, mut part: B) -> Option<B> {
        if part.rows() < 2 {
            return Some(part);
        }
        let later_half = part.split_off(part.rows() / 2);
        self.retry(later_half);
        self.retry(part);
        None
    }

    pub fn retry(&mut self, part: B) {
        if self.keeps_order { self.retry_first(part) } else { self.parts.push_back(part) }
    }

    pub fn retry_first(&mut self, part: B) {
        self.parts.push_front(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guilty_rows_end_up_alone_and_the_rest_go_through_in_order() {
        let mut search = Bisection::in_order(Vec::from_iter(0..1000));
        let mut tries = 0;
        let mut passed = Vec::new();
        let mut guilty = Vec::new();
        while let Some(part) = search.next(256) {
            tries += 1;
            match part.iter().any(|row| row % 400 == 7) {
                true => guilty.extend(search.halve(part).into_iter().flatten()),
                false => passed.extend(part),
            }
        }
        assert_eq!((guilty, passed.len()), (vec![7, 407, 807], 997));
        assert!(passed.is_sorted() && tries <= 4 + 3 * 2 * 8, "{tries} tries");
    }
}
