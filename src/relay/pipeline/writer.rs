//! Writes the window's results in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::domain::window::{Batch, Blame, Window, WriteEnd};
use crate::relay::Outbox;
use crate::store::{ErrorKind, Lease, Settler, StoreError, WriteOptions};
use crate::telemetry::LastError;

/// How long a result waits for company. Each batch costs the database a commit.
const LINGER: Duration = Duration::from_millis(10);

pub struct Writer {
    fresh: Worker<Batch, Vec<i64>>,
    /// Apart from the fresh ones, so that a row which someone has locked holds up no other.
    retrying: Worker<Batch, Vec<i64>>,
    pub last_error: LastError,
    table: Settler,
    options: Arc<WriteOptions>,
    worthwhile_batch: usize,
    lingering_since: Option<Instant>,
}

impl Writer {
    pub fn new(outbox: &Outbox, lease: &Lease) -> Self {
        let last_error = LastError::default();
        let relay = &outbox.settings.relay;
        let worker = |activity| Worker::new(activity, &last_error).expecting_bad_rows();
        Self {
            fresh: worker("write results"),
            retrying: worker("write delayed results"),
            last_error,
            table: Settler::new(&outbox.database),
            options: Arc::new(WriteOptions {
                term: lease.term.clone(),
                on_confirm: relay.on_confirm,
                stores_ids_of: relay.store_message_id.then_some(lease.outbox_id),
            }),
            worthwhile_batch: relay.max_in_flight / 8,
            lingering_since: None,
        }
    }

    pub fn advance(&mut self, window: &mut Window, now: Instant) {
        if self.retrying.is_idle()
            && let Some(batch) = window.take_retry(now)
        {
            self.retrying.start(self.write(batch));
        }
        if window.unwritten() == 0 {
            return;
        }
        let since = *self.lingering_since.get_or_insert(now);
        let size = window.batch_size();
        if self.fresh.is_idle()
            && (window.unwritten() >= self.worthwhile_batch.min(size) || now >= since + LINGER)
        {
            self.lingering_since = None;
            self.fresh.start(self.write(window.take_batch(size)));
        }
    }

    fn write(
        &self,
        batch: Batch,
    ) -> impl Future<Output = (Batch, Result<Vec<i64>, StoreError>)> + use<> {
        let table = self.table.clone();
        let options = self.options.clone();
        async move {
            let result = table.settle(&batch.changes, batch.is_checked, &options).await;
            (batch, result)
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.lingering_since.filter(|_| self.fresh.is_idle()).map(|since| since + LINGER)
    }

    /// Safe to cancel.
    pub async fn finished(&mut self) -> (Batch, WriteEnd) {
        let ((batch, result), took) = tokio::select! {
            finished = self.fresh.finished() => (finished, self.fresh.took()),
            finished = self.retrying.finished() => (finished, self.retrying.took()),
        };
        let error = match result {
            Ok(unchanged) => return (batch, WriteEnd::Committed { unchanged, took }),
            Err(error) => error,
        };
        let blame = match error.kind {
            ErrorKind::Locked => Blame::Lock,
            ErrorKind::TimedOut => Blame::Time,
            ErrorKind::Rejected => Blame::Rows,
            _ => Blame::Database,
        };
        (batch, WriteEnd::Failed { blame, cause: error.to_string() })
    }

    /// Since when a write has been hanging, or failing for no fault of its rows.
    pub fn trying_since(&self) -> Option<Instant> {
        // The fresh worker hands its failures on, and may have had no job since.
        let hanging = self.fresh.busy_since();
        self.retrying.trying_since().into_iter().chain(hanging).min()
    }

    /// Every failed batch ends up with the retrying worker, so that one has the last word.
    pub fn is_down(&self) -> bool {
        self.retrying.is_down()
    }
}
