//! A database connection that does one job at a time, beside the loop that gives it the jobs.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::config::DatabaseSettings;
use crate::domain::retry::Reconnects;
use crate::store::{Fault, Store, StoreError};
use crate::telemetry::Condition;

/// A job gives back the connection, what it was working on, and its result.
pub type Finished<Job, T> = (Store, Job, Result<T, StoreError>);

pub struct Worker<Job, T> {
    idle: Option<Store>,
    busy: Option<BoxFuture<'static, Finished<Job, T>>>,
    condition: Condition,
    reconnects: Reconnects,
    pause: Option<Duration>,
    is_down: bool,
}

impl<Job, T> Worker<Job, T> {
    pub fn new(database: &DatabaseSettings, activity: &'static str) -> Self {
        Self {
            idle: Some(Store::new(database)),
            busy: None,
            condition: Condition::new(activity),
            reconnects: Reconnects::default(),
            pause: None,
            is_down: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.idle.is_some()
    }

    /// Its last job failed, and not for a mere lock.
    pub fn is_down(&self) -> bool {
        self.is_down
    }

    pub fn presume_up(&mut self) {
        self.is_down = false;
    }

    /// Call only while idle. After a failure, the job starts with a pause.
    pub fn start<F>(&mut self, job: impl FnOnce(Store) -> F)
    where
        F: Future<Output = Finished<Job, T>> + Send + 'static,
    {
        let Some(store) = self.idle.take() else { return };
        let (pause, job) = (self.pause.take(), job(store));
        self.busy = Some(Box::pin(async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
            job.await
        }));
    }

    /// Never finishes while idle. Safe to cancel: the job goes on at the next call.
    pub async fn finished(&mut self) -> (Job, Result<T, Fault>) {
        let Some(busy) = &mut self.busy else { return std::future::pending().await };
        let (store, job, result) = busy.await;
        (self.idle, self.busy) = (Some(store), None);
        match &result {
            Ok(_) => {
                self.condition.succeeded();
                self.reconnects = Reconnects::default();
            }
            Err(error) => {
                self.condition.failed(error);
                self.pause = Some(self.reconnects.next_delay());
            }
        }
        let result = result.map_err(|error| error.fault);
        self.is_down = result.as_ref().is_err_and(|fault| *fault != Fault::Locked);
        (job, result)
    }

    pub async fn close(self) {
        if let Some(store) = self.idle {
            store.close().await;
        }
    }
}
