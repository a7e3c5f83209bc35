//! Goes round the entries, and clears away those that are finished.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use super::{Context, Reporter};
use crate::config::OnConfirm;
use crate::domain::walk::{Pace, Walk};
use crate::store::{FinishedEntries, StoreError};

const ENTRIES_PER_SLICE: usize = 2000;
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// It must keep up with the confirms, or with retention.
const DELETING: Pace = Pace::one_in(2);
/// Most rounds find nothing, in a table as long as the outbox.
const SEARCHING: Pace = Pace::one_in(100).at_most(Duration::from_secs(10));

pub async fn clear_finished(context: &Context<'_>) -> Infallible {
    let settings = context.outbox.settings;
    let deletes_rows = settings.relay.on_confirm == OnConfirm::Delete;
    // A row that waits for its deletion shows. The open entry of a deleted row holds back its key's repairs.
    let interval = match deletes_rows && !settings.receivers.is_empty() {
        true => context.tick(),
        false => settings
            .retention
            .into_iter()
            .fold(settings.relay.receipt_timeout.min(MAX_INTERVAL), Duration::min),
    };
    let table = FinishedEntries::new(&context.outbox.database);
    let mut reporter = Reporter::new(context.outbox, "clear away finished receipts", String::new());
    let mut walk =
        Walk::new(SEARCHING, ENTRIES_PER_SLICE, settings.database.timeout, Instant::now())
            .every(interval);
    let mut refusal = None;
    loop {
        let started = Instant::now();
        let clearing = async {
            let mut cleared = table.clear(walk.slice(), deletes_rows).await?;
            for (queue, rows) in cleared.expired.drain() {
                context.abandon_expired(&queue, rows).await?;
            }
            Ok::<_, StoreError>(cleared)
        };
        match clearing.await {
            Ok(cleared) => {
                if let receipts @ 1.. = cleared.abandoned {
                    tracing::warn!(receipts, "giving up on receipts whose rows were deleted");
                }
                refusal = refusal.or(cleared.refusal);
                walk.pace = if cleared.rows > 0 { DELETING } else { SEARCHING };
                walk.advance(cleared.next, started.elapsed(), Instant::now());
                if cleared.next.is_none() {
                    reporter.observe(refusal.take().map_or(Ok(()), Err));
                }
            }
            Err(error) => {
                walk.failed(error.is_timeout(), Instant::now());
                reporter.observe::<()>(Err(error));
            }
        }
        sleep_until(walk.due_at().into()).await;
    }
}
