//! Does one job at a time in the database, beside the loop that gives it the jobs.

use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use crate::domain::retry::Reconnects;
use crate::store::{ErrorKind, StoreError};
use crate::telemetry::{Condition, LastError};

/// A job gives back what it was working on, and its result. An error is never the fault of single rows.
type Finished<Job, T> = (Job, Result<T, StoreError>);

pub struct Worker<Job, T> {
    busy: Option<BoxFuture<'static, Finished<Job, T>>>,
    condition: Condition,
    last_error: LastError,
    reconnects: Reconnects,
    pause: Option<Duration>,
    is_down: bool,
    started: Instant,
    /// When the first job since its last success began.
    trying_since: Option<Instant>,
}

impl<Job, T> Worker<Job, T> {
    pub fn new(activity: &'static str, last_error: &LastError) -> Self {
        Self {
            busy: None,
            condition: Condition::new(activity),
            last_error: last_error.clone(),
            reconnects: Reconnects::default(),
            pause: None,
            is_down: false,
            started: Instant::now(),
            trying_since: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_none()
    }

    /// Its last job failed, and not for a mere lock.
    pub fn is_down(&self) -> bool {
        self.is_down
    }

    pub fn presume_up(&mut self) {
        self.is_down = false;
    }

    pub fn trying_since(&self) -> Option<Instant> {
        self.trying_since
    }

    pub fn busy_since(&self) -> Option<Instant> {
        self.busy.as_ref().map(|_| self.started)
    }

    /// Of the job that has just finished.
    pub fn took(&self) -> Duration {
        self.started.elapsed()
    }

    /// Call only while idle. After a failure, the job starts with a pause.
    pub fn start(&mut self, job: impl Future<Output = Finished<Job, T>> + Send + 'static) {
        let pause = self.pause.take();
        let now = Instant::now();
        self.trying_since.get_or_insert(now);
        self.started = now + pause.unwrap_or_default();
        self.busy = Some(Box::pin(async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            job.await
        }));
    }

    /// Never finishes while idle. Safe to cancel: the job goes on at the next call.
    pub async fn finished(&mut self) -> Finished<Job, T> {
        let Some(busy) = &mut self.busy else { return std::future::pending().await };
        let (job, result) = busy.await;
        self.busy = None;
        self.is_down = false;
        let Err(error) = &result else {
            self.condition.succeeded();
            self.reconnects = Reconnects::default();
            self.trying_since = None;
            return (job, result);
        };
        self.last_error.set(error);
        self.condition.failed(error);
        self.pause = Some(self.reconnects.next_delay());
        self.is_down = error.kind != ErrorKind::Locked;
        (job, result)
    }
}
