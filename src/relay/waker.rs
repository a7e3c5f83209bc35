//! Wakes parked rows: timers when they run out, and the rest when the window asks.

use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::config::Settings;
use crate::domain::window::{Wakes, Window};
use crate::store::{Fault, Woken};

const TIMER_INTERVAL: Duration = Duration::from_millis(200);

pub struct Waker {
    pub worker: Worker<Wakes, Woken>,
    failed: Option<Wakes>,
    next_timers: Instant,
    /// A list has begun since the last wake, so the rows woken then are being read.
    has_listed: bool,
    has_checked_timers: bool,
    has_more_timers: bool,
}

impl Waker {
    pub fn new(settings: &Settings) -> Self {
        Self {
            worker: Worker::new(&settings.database, "wake parked rows"),
            failed: None,
            next_timers: Instant::now(),
            has_listed: true,
            has_checked_timers: false,
            has_more_timers: false,
        }
    }

    pub fn list_began(&mut self) {
        self.has_listed = true;
    }

    pub fn advance(&mut self, window: &mut Window, now: Instant) {
        if !self.worker.is_idle() {
            return;
        }
        let wakes = self
            .failed
            .take()
            .unwrap_or_else(|| window.take_wakes(std::mem::take(&mut self.has_listed), now));
        let timers = now >= self.next_timers || std::mem::take(&mut self.has_more_timers);
        if timers {
            self.next_timers = now + TIMER_INTERVAL;
        } else if wakes.is_empty() {
            return;
        }
        self.worker.start(|mut store| async move {
            let woken = store.wake(&wakes, timers).await;
            (store, wakes, woken)
        });
    }

    /// Says whether rows may have become ready.
    pub fn finish(
        &mut self,
        (wakes, result): (Wakes, Result<Woken, Fault>),
        window: &mut Window,
    ) -> bool {
        let Ok(woken) = result else {
            self.failed = Some(wakes);
            self.has_more_timers = true;
            return true;
        };
        self.has_checked_timers = true;
        self.has_more_timers = woken.has_more_timers;
        self.has_listed &= woken.rows == 0;
        for ticket in woken.unfinished {
            window.destinations().has_parked_rows(ticket);
        }
        woken.rows > 0
    }

    pub fn is_done(&self) -> bool {
        self.worker.is_idle() && self.has_checked_timers && !self.has_more_timers
    }
}
