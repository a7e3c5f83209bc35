//! Keeps the backlog gauges fresh, so that a scrape never touches the database.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::Outbox;
use crate::store::Store;
use crate::telemetry::Condition;

const INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// Counting reads every undelivered row. A large backlog is counted less often, to let it drain.
const REST_PER_WORK: u32 = 20;

pub async fn refresh(outbox: &Outbox<'_>) -> Infallible {
    let mut store = Store::new(&outbox.settings.database);
    let mut condition = Condition::new("count the backlog");
    loop {
        let started = Instant::now();
        let backlog = condition.observe(store.backlog().await);
        outbox.metrics.set_backlog(backlog);
        let rest = backlog.map_or(INTERVAL, |_| started.elapsed() * REST_PER_WORK);
        tokio::time::sleep(rest.clamp(INTERVAL, MAX_INTERVAL)).await;
    }
}
