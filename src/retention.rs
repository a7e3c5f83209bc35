//! Deletes finished rows now and then, if the settings ask for that.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use crate::store::Purge;
use crate::telemetry::Condition;

const MAX_INTERVAL: Duration = Duration::from_secs(60);
/// The search for old rows among young ones takes this part of the time.
const SEARCH_SHARE: u32 = 100;

pub async fn retain(
    age: Option<Duration>,
    report_failing: impl Fn(bool),
    purge: impl Fn(Duration) -> Purge,
) -> Infallible {
    let Some(age) = age else { return std::future::pending().await };
    let mut condition = Condition::new("delete old rows");
    let interval = age.min(MAX_INTERVAL);
    let mut bookmark = None;
    loop {
        let started = Instant::now();
        let result = purge(age).run_briefly(&mut bookmark, interval / SEARCH_SHARE).await;
        if let Some(deleted @ 1..) = condition.observe(result) {
            tracing::debug!(deleted, took = ?started.elapsed(), "deleted old rows");
        }
        report_failing(condition.is_failing());
        tokio::time::sleep(interval).await;
    }
}
