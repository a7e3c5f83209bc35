//! Runs the statements that find and wake parked rows. `domain/window/waking.rs` decides which.

use std::time::Instant;

use super::worker::Worker;
use crate::domain::stall::JobFacts;
use crate::domain::window::{Pacer, WakeEnd, WakeJob, Waker, Window};
use crate::relay::Outbox;
use crate::store::{ParkedRows, StoreError};
use crate::telemetry::LastError;

pub struct Waking {
    pub waker: Waker,
    table: ParkedRows,
    fresh: Worker<WakeJob, WakeEnd>,
    /// Apart from the fresh wakes, so that a row which cannot be woken holds up no other.
    retrying: Worker<WakeJob, WakeEnd>,
    last_error: LastError,
}

impl Waking {
    pub fn new(outbox: &Outbox) -> Self {
        let last_error = LastError::default();
        Self {
            waker: Waker::new(Instant::now()),
            table: ParkedRows::new(&outbox.database),
            fresh: Worker::new("wake waiting rows", &last_error),
            retrying: Worker::new("wake delayed rows", &last_error),
            last_error,
        }
    }

    pub fn advance(&mut self, window: &mut Window, pacer: &Pacer, now: Instant) {
        if self.fresh.is_idle()
            && let Some(job) = self.waker.next_job(window, pacer, now)
        {
            self.fresh.start(run(self.table.clone(), job));
        }
        if self.retrying.is_idle()
            && let Some(job) = self.waker.next_retry(now)
        {
            self.retrying.start(run(self.table.clone(), job));
        }
    }

    /// Safe to cancel.
    pub async fn finished(&mut self) -> (WakeJob, WakeEnd) {
        let (job, result) = tokio::select! {
            finished = self.fresh.finished() => finished,
            finished = self.retrying.finished() => finished,
        };
        (job, result.unwrap_or(WakeEnd::DatabaseFailed))
    }

    /// A retry of rows that are set aside may still be under way.
    pub fn is_idle(&self) -> bool {
        self.fresh.is_idle()
    }

    pub fn facts(&self) -> JobFacts {
        JobFacts {
            trying_since: self
                .fresh
                .trying_since()
                .into_iter()
                .chain(self.retrying.trying_since())
                .min(),
            is_failing: self.fresh.is_down() || self.retrying.is_down(),
            error: self.last_error.get(),
        }
    }
}

async fn run(table: ParkedRows, job: WakeJob) -> (WakeJob, Result<WakeEnd, StoreError>) {
    let end = match &job {
        WakeJob::Find { request, .. } => table.find_wakeable(request).await.map(WakeEnd::Found),
        WakeJob::Update(attempt) => table
            .wake(attempt)
            .await
            .map(|tried| tried.map_or_else(WakeEnd::RowsFailed, |_| WakeEnd::Updated)),
    };
    (job, end)
}
