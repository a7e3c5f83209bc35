//! The compensation sweep: goes round the parked rows, a bounded stretch at a time. A round can
//! take minutes, so spot checks find the usual edits by hand in between.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use strum::VariantArray;
use tokio::sync::watch;
use tokio::time::{sleep, sleep_until, timeout};

use crate::domain::change::DestinationId;
use crate::relay::Outbox;
use crate::store::{SpotCheck, StoreError, Sweeper, Woken};
use crate::telemetry::Condition;

/// The sweep works for at most about this fraction of the time.
const SHARE_OF_INTERVAL: u32 = 20;
/// For the spot checks, and for the first round while there is a backlog.
const REST_PER_WORK: u32 = 9;

/// Sets `swept` once it has been round. That first round rests only while there is a backlog to
/// publish, since the previous leader may have left rows that only it knew to wake.
pub async fn sweep(
    outbox: &Outbox<'_>,
    destinations: watch::Receiver<Vec<DestinationId>>,
    mut has_backlog: watch::Receiver<bool>,
    swept: watch::Sender<Option<Instant>>,
) -> Infallible {
    let interval = outbox.settings.relay.sweep_interval;
    let sweeper = Sweeper::new(&outbox.database);
    let mut condition = Condition::new("sweep the outbox");
    let mut cursor = None;
    loop {
        let started = Instant::now();
        loop {
            let destinations = destinations.borrow().clone();
            let slice_started = Instant::now();
            let result = sweeper.sweep(&mut cursor, &destinations).await;
            let is_ok = note(result, &mut condition);
            outbox.health.update(|it| it.term.sweep_failing = condition.is_failing());
            if !is_ok {
                break;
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

/// Each kind rests by its own cost, so that many rows of one kind delay no edit of another.
pub async fn spot_check(outbox: &Outbox<'_>) -> Infallible {
    let interval = outbox.settings.relay.sweep_interval;
    let sweeper = Sweeper::new(&outbox.database);
    let plan = |check: &SpotCheck| {
        (Instant::now() + interval, *check, Condition::new("look for rows edited by hand"))
    };
    let mut checks: Vec<_> = SpotCheck::VARIANTS.iter().map(plan).collect();
    loop {
        checks.sort_by_key(|(due, ..)| *due);
        let (due, check, condition) = &mut checks[0];
        sleep_until((*due).into()).await;
        let started = Instant::now();
        let result = sweeper.spot_check(*check).await;
        let has_more = result.as_ref().is_ok_and(|(_, has_more)| *has_more);
        note(result.map(|(woken, _)| woken), condition);
        let rest = if has_more {
            Duration::ZERO
        } else {
            (started.elapsed() * REST_PER_WORK).max(interval)
        };
        *due = Instant::now() + rest;
    }
}

/// Says whether the statement itself worked.
fn note(result: Result<Woken, StoreError>, condition: &mut Condition) -> bool {
    match &result {
        Ok(Woken { left_out: Some(rows), .. }) => condition.failed(rows),
        Ok(Woken { rows: 0, .. }) => condition.succeeded(),
        Ok(Woken { rows: woken, .. }) => {
            condition.succeeded();
            tracing::debug!(woken, "the sweep woke rows");
        }
        Err(error) => condition.failed(error),
    }
    result.is_ok()
}
