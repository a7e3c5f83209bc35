//! Wakes parked rows: timers when they run out, and the rest when the window asks.

use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::config::OutboxSettings;
use crate::domain::window::{Wakes, Window};
use crate::store::Woken;

const TIMER_INTERVAL: Duration = Duration::from_millis(200);

pub struct Waker {
    requests: Worker<Wakes, Woken>,
    /// On a connection of its own, so that a locked timer holds up no key.
    timers: Worker<Instant, usize>,
    failed: Option<Wakes>,
    /// A list has begun since the last wake, so the rows woken then are being read.
    has_listed: bool,
    next_timers: Instant,
    /// When the last look at the timers began, if it found none due.
    no_timers_at: Option<Instant>,
}

impl Waker {
    pub fn new(settings: &OutboxSettings) -> Self {
        Self {
            requests: Worker::new(&settings.database, "wake waiting rows"),
            timers: Worker::new(&settings.database, "wake rows that are due"),
            failed: None,
            has_listed: true,
            next_timers: Instant::now(),
            no_timers_at: None,
        }
    }

    pub fn list_began(&mut self) {
        self.has_listed = true;
    }

    pub fn advance(&mut self, window: &mut Window, now: Instant) {
        if self.timers.is_idle() && now >= self.next_timers {
            self.timers.start(|mut store| async move {
                let woken = store.wake_timers().await;
                (store, now, woken)
            });
        }
        if !self.requests.is_idle() {
            return;
        }
        let wakes = self
            .failed
            .take()
            .unwrap_or_else(|| window.take_wakes(std::mem::take(&mut self.has_listed), now));
        if !wakes.is_empty() {
            self.requests.start(|mut store| async move {
                let woken = store.wake(&wakes).await;
                (store, wakes, woken)
            });
        }
    }

    /// What the next job woke. Safe to cancel.
    pub async fn finished(&mut self) -> Woken {
        tokio::select! {
            (started, result) = self.timers.finished() => {
                self.no_timers_at = (result == Ok(0)).then_some(started);
                let rows = result.unwrap_or(0);
                self.next_timers = Instant::now() + if rows == 0 { TIMER_INTERVAL } else { Duration::ZERO };
                Woken { rows, unfinished: Vec::new() }
            }
            (wakes, result) = self.requests.finished() => {
                self.failed = result.is_err().then_some(wakes);
                let woken = result.unwrap_or_default();
                self.has_listed &= woken.rows == 0;
                woken
            }
        }
    }

    /// Whether nothing was left to wake at some time after `instant`.
    pub fn found_nothing_since(&self, instant: Instant) -> bool {
        self.requests.is_idle() && self.failed.is_none() && self.no_timers_at >= Some(instant)
    }

    pub async fn close(self) {
        tokio::join!(self.requests.close(), self.timers.close());
    }
}
