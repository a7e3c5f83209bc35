//! Writes the window's results in batches, and never drops one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::config::OutboxSettings;
use crate::domain::change::Change;
use crate::domain::row::RowRef;
use crate::domain::window::Window;
use crate::store::{Fault, Term};

const MAX_BATCH: usize = 2000;
/// How long a result waits for company. Each batch costs the database a commit.
const LINGER: Duration = Duration::from_millis(10);

pub type Batch = Vec<(RowRef, Change)>;

pub struct Writer {
    fresh: Worker<Batch, ()>,
    /// Retries on a connection of its own, so that a row which someone has locked holds up no other.
    retrying: Worker<Batch, ()>,
    failed: VecDeque<Batch>,
    term: Term,
    worthwhile_batch: usize,
    lingering_since: Option<Instant>,
}

impl Writer {
    pub fn new(settings: &OutboxSettings, term: Term) -> Self {
        Self {
            fresh: Worker::new(&settings.database, "write results"),
            retrying: Worker::new(&settings.database, "write delayed results"),
            failed: VecDeque::new(),
            term,
            worthwhile_batch: (settings.relay.max_in_flight / 8).min(MAX_BATCH),
            lingering_since: None,
        }
    }

    pub fn advance(&mut self, window: &mut Window, now: Instant) {
        if self.retrying.is_idle()
            && let Some(batch) = self.failed.pop_front()
        {
            start(&mut self.retrying, batch, self.term.clone());
        }
        if window.unwritten() == 0 {
            return;
        }
        let since = *self.lingering_since.get_or_insert(now);
        if self.fresh.is_idle()
            && (window.unwritten() >= self.worthwhile_batch || now >= since + LINGER)
        {
            self.lingering_since = None;
            start(&mut self.fresh, window.take_changes(MAX_BATCH), self.term.clone());
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.lingering_since.filter(|_| self.fresh.is_idle()).map(|since| since + LINGER)
    }

    /// The next batch that was committed, or `None` after a failure. Safe to cancel.
    pub async fn finished(&mut self) -> Option<Batch> {
        let (mut batch, result) = tokio::select! {
            finished = self.fresh.finished() => finished,
            finished = self.retrying.finished() => finished,
        };
        match result {
            Ok(()) => return Some(batch),
            Err(Fault::Locked) if batch.len() > 1 => {
                self.failed.push_back(batch.split_off(batch.len() / 2))
            }
            Err(_) => {}
        }
        self.failed.push_back(batch);
        None
    }

    /// Every failed batch ends up with the retrying connection, so that one has the last word.
    pub fn is_down(&self) -> bool {
        self.retrying.is_down()
    }

    pub async fn close(self) {
        tokio::join!(self.fresh.close(), self.retrying.close());
    }
}

fn start(worker: &mut Worker<Batch, ()>, batch: Batch, term: Term) {
    worker.start(|mut store| async move {
        let result = store.settle(&batch, &term).await;
        (store, batch, result)
    });
}
