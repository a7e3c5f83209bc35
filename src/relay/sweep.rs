//! The compensation sweep: goes round the parked rows, a bounded stretch at a time.

use std::convert::Infallible;
use std::time::Instant;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::config::OutboxSettings;
use crate::domain::change::Ticket;
use crate::store::Store;
use crate::telemetry::Condition;

/// The sweep works for at most about this fraction of the time.
const SHARE_OF_INTERVAL: u32 = 20;
/// How the first round yields to a backlog.
const REST_PER_WORK: u32 = 9;

/// Sets `swept` once it has been round. That first round rests only while there is a backlog to
/// publish, since the previous leader may have left rows that only it knew to wake.
pub async fn sweep(
    settings: &OutboxSettings,
    tickets: watch::Receiver<Vec<Ticket>>,
    mut has_backlog: watch::Receiver<bool>,
    swept: watch::Sender<Option<Instant>>,
) -> Infallible {
    let interval = settings.relay.sweep_interval;
    let mut store = Store::new(&settings.database);
    let mut condition = Condition::new("sweep the outbox");
    let mut cursor = None;
    loop {
        let started = Instant::now();
        loop {
            let (tickets, slice_started) = (tickets.borrow().clone(), Instant::now());
            let Some(woken) = condition.observe(store.sweep(&mut cursor, &tickets).await) else {
                break;
            };
            if woken > 0 {
                tracing::debug!(woken, "the sweep woke rows");
            }
            let is_first_round = swept.borrow().is_none();
            if cursor.is_none() && is_first_round {
                swept.send_replace(Some(Instant::now()));
            }
            if cursor.is_none()
                || (!is_first_round && started.elapsed() > interval / SHARE_OF_INTERVAL)
            {
                break;
            }
            if is_first_round {
                let rest = (slice_started.elapsed() * REST_PER_WORK).min(interval);
                let _ = timeout(rest, has_backlog.wait_for(|has_backlog| !has_backlog)).await;
            }
        }
        sleep(interval).await;
    }
}
