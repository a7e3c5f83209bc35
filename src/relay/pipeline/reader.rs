//! Runs the reads that the pacer asks for.

use std::sync::Arc;
use std::time::Instant;

use super::worker::Worker;
use crate::domain::message::routes::Route;
use crate::domain::stall::JobFacts;
use crate::domain::window::{Pacer, Read, ReadEnd, ReadLimits, Window};
use crate::relay::Outbox;
use crate::store::{ChainLookup, Database, ErrorKind, Lease, ReadyRows, StoreError};
use crate::telemetry::LastError;

pub struct Reader {
    pub worker: Worker<Read, ReadEnd>,
    pub pacer: Pacer,
    last_error: LastError,
    database: Database,
    table: ReadyRows,
    routes: Arc<[Route]>,
    /// If any route has receivers.
    chains: Option<ChainLookup>,
}

impl Reader {
    pub fn new(outbox: &Outbox, lease: &Lease) -> Self {
        let settings = outbox.settings;
        let relay = &outbox.settings.relay;
        let limits =
            ReadLimits::new(relay.poll_interval, relay.compensate_after, settings.database.timeout);
        let mut builder = settings.message_builder(lease.outbox_id);
        builder.is_tracing = outbox.traces.is_some();
        let last_error = LastError::default();
        let worker = Worker::new("read the outbox", &last_error);
        let table = ReadyRows::new(&outbox.database);
        let routes = builder.routes.clone();
        Self {
            worker,
            pacer: Pacer::new(limits, builder, Instant::now()),
            last_error,
            database: outbox.database.clone(),
            table,
            routes,
            chains: (!settings.receivers.is_empty()).then(|| ChainLookup::new(&outbox.database)),
        }
    }

    /// Starts the next read if one is due. Says whether that was a list.
    pub fn advance(&mut self, window: &mut Window, may_fetch: bool, now: Instant) -> bool {
        let due = self.worker.is_idle().then(|| self.pacer.next_read(window, may_fetch, now));
        let Some(read) = due.flatten() else { return false };
        let is_list = matches!(read, Read::List { .. });
        self.database.set_idle(matches!(&read, Read::List { request, .. } if request.expects_none));
        let table = self.table.clone();
        let routes = self.routes.clone();
        let hint = self.pacer.hint().clone();
        let chains = self.chains.clone();
        self.worker.start(async move {
            let end = match &read {
                Read::List { request, .. } => table.list(request).await.map(ReadEnd::Listed),
                Read::Page { rows, inline_bytes } => {
                    let ids = rows.iter().map(|listed| listed.row.id).collect();
                    table.fetch(ids, *inline_bytes, &hint).await.map(ReadEnd::Fetched)
                }
                Read::Look(request) => table.look(*request, &routes).await.map(ReadEnd::Looked),
            };
            let end = match end {
                Ok(end) => complete(end, &table, chains.as_ref(), &routes).await,
                failed => failed,
            };
            (read, end)
        });
        is_list
    }

    pub fn facts(&self) -> JobFacts {
        JobFacts {
            trying_since: self.worker.trying_since(),
            is_failing: self.worker.is_down(),
            error: self.last_error.get(),
        }
    }

    /// Hands the next read's rows to the window. Safe to cancel.
    pub async fn finish(&mut self, window: &mut Window) {
        let (read, result) = self.worker.finished().await;
        let end = result.unwrap_or_else(|error| match error.kind {
            ErrorKind::TimedOut => ReadEnd::TimedOut,
            _ => ReadEnd::Failed,
        });
        self.pacer.read_ended(read, end, self.worker.took(), window, Instant::now());
    }
}

/// Adds to the fetched rows what only their routes call for.
async fn complete(
    mut end: ReadEnd,
    table: &ReadyRows,
    chains: Option<&ChainLookup>,
    routes: &[Route],
) -> Result<ReadEnd, StoreError> {
    let rows = match &mut end {
        ReadEnd::Listed(listing) => &mut listing.fetched,
        ReadEnd::Fetched(rows) => rows,
        _ => return Ok(end),
    };
    table.find_ages(rows, routes).await?;
    if let Some(chains) = chains {
        chains.place(rows, routes).await?;
    }
    Ok(end)
}
