//! Writes the window's results in batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::worker::Worker;
use crate::domain::isolator::Fault;
use crate::domain::partition_hint::PartitionHint;
use crate::domain::stall::JobFacts;
use crate::domain::window::{Batch, Window, WriteEnd};
use crate::relay::Outbox;
use crate::store::{Lease, Ledger, Settler, StoreError, WriteOptions};
use crate::telemetry::LastError;

/// How long a result waits for others to share its batch. Each batch costs the database a commit.
const LINGER: Duration = Duration::from_millis(10);

pub struct Writer {
    fresh: Worker<Batch, Result<(), Fault<i64>>>,
    /// Apart from the fresh ones, so that a row which someone has locked holds up no other.
    retrying: Worker<Batch, Result<(), Fault<i64>>>,
    last_error: LastError,
    table: Settler,
    ledger: Arc<Ledger>,
    options: Arc<WriteOptions>,
    worthwhile_batch: usize,
    lingering_since: Option<Instant>,
}

impl Writer {
    pub fn new(outbox: &Outbox, lease: &Lease, ledger: Arc<Ledger>) -> Self {
        let last_error = LastError::default();
        let relay = &outbox.settings.relay;
        let worker = |activity| Worker::new(activity, &last_error);
        Self {
            fresh: worker("write results"),
            retrying: worker("write delayed results"),
            last_error,
            table: Settler::new(&outbox.database),
            ledger,
            options: Arc::new(WriteOptions {
                term: lease.term.clone(),
                on_confirm: relay.on_confirm,
                stores_ids_of: relay.store_message_id.then_some(lease.outbox_id),
            }),
            worthwhile_batch: relay.max_in_flight / 8,
            lingering_since: None,
        }
    }

    pub fn advance(&mut self, window: &mut Window, hint: &PartitionHint, now: Instant) {
        self.ledger.add(window.take_entries());
        if self.retrying.is_idle()
            && let Some(batch) = window.take_retry(now)
        {
            self.retrying.start(self.write(batch, hint.clone()));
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
            self.fresh.start(self.write(window.take_batch(size), hint.clone()));
        }
    }

    fn write(
        &self,
        mut batch: Batch,
        hint: PartitionHint,
    ) -> impl Future<Output = (Batch, Result<Result<(), Fault<i64>>, StoreError>)> + use<> {
        let table = self.table.clone();
        let options = self.options.clone();
        let ledger = self.ledger.clone();
        async move {
            let writing = async {
                ledger.prepare(&mut batch).await?;
                table.settle(&batch, &options, &hint).await
            };
            let result = writing.await;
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
        let end = match result {
            Ok(Ok(())) => WriteEnd::Committed { took },
            Ok(Err(fault)) => {
                if let Fault::Failed { cause, .. } = &fault {
                    self.last_error.set(cause);
                }
                WriteEnd::RowsFailed(fault)
            }
            Err(_) => WriteEnd::DatabaseFailed,
        };
        (batch, end)
    }

    pub fn facts(&self) -> JobFacts {
        // The fresh worker hands its failures on, and may have had no job since.
        let hanging_since = self.fresh.busy_since();
        JobFacts {
            trying_since: self.retrying.trying_since().into_iter().chain(hanging_since).min(),
            is_failing: self.is_down(),
            error: self.last_error.get(),
        }
    }

    /// Every failed batch ends up with the retrying worker, so that one has the last word.
    pub fn is_down(&self) -> bool {
        self.retrying.is_down()
    }
}
