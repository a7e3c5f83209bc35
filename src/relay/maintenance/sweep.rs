//! The compensation sweep: walks round the parked rows, and wakes those that have no reason left to
//! wait. A round can take minutes, so spot checks find the usual edits by hand in between.

use std::convert::Infallible;
use std::time::Instant;

use strum::VariantArray;
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep_until, timeout_at};

use crate::domain::change::DestinationMark;
use crate::domain::walk::{Pace, Walk};
use crate::relay::Outbox;
use crate::store::{SpotCheck, StoreError, Sweeper, Updated};
use crate::telemetry::Condition;

const ROWS_PER_SLICE: usize = 2000;
const ROUNDS: Pace = Pace::one_in(20);
/// For the spot checks, and for a leader's first round while it has a backlog to publish.
const QUICK: Pace = Pace::one_in(10);

/// What the sweep hears from the pipeline, and tells it.
pub struct SweepSignals {
    pub has_backlog: watch::Receiver<bool>,
    /// When the first round ended.
    pub swept: watch::Sender<Option<Instant>>,
    /// Rows wait for a circuit breaker under these marks. An earlier leader may have parked them.
    pub marks: mpsc::UnboundedSender<DestinationMark>,
}

/// The first round hurries, since the previous leader may have left rows that only it knew to wake.
pub async fn sweep(outbox: &Outbox<'_>, mut signals: SweepSignals) -> Infallible {
    let interval = outbox.settings.relay.sweep_interval;
    let sweeper = Sweeper::new(&outbox.database);
    let mut condition = Condition::new("sweep the outbox");
    let mut walk = new_walk(outbox, QUICK.at_most(interval));
    loop {
        let started = Instant::now();
        let result = match sweeper.sweep(&walk.slice()).await {
            Ok(slice) => {
                // Nobody listens once the term is over.
                slice.marks.into_iter().for_each(|mark| _ = signals.marks.send(mark));
                // The walk moves on whatever becomes of these rows, so that they cannot stop it.
                let woken = sweeper.make_ready(slice.stale).await;
                let ends_first_round =
                    slice.next.is_none() && woken.is_ok() && signals.swept.borrow().is_none();
                walk.advance(slice.next, started.elapsed(), Instant::now());
                if ends_first_round {
                    signals.swept.send_replace(Some(Instant::now()));
                    walk.pace = ROUNDS;
                }
                woken
            }
            Err(error) => {
                walk.failed(error.is_timeout(), Instant::now());
                Err(error)
            }
        };
        note(&result, &mut condition);
        outbox.health.update(|it| it.term.sweep_failing = condition.is_failing());
        if result.is_ok() && signals.swept.borrow().is_none() {
            // With no backlog, there is nothing to rest for.
            let _ = timeout_at(walk.due_at().into(), signals.has_backlog.wait_for(|it| !it)).await;
        } else {
            sleep_until(walk.due_at().into()).await;
        }
    }
}

/// Each kind has its own walk, so that many rows of one kind delay no edit of another.
pub async fn spot_check(outbox: &Outbox<'_>) -> Infallible {
    let sweeper = Sweeper::new(&outbox.database);
    let plan = |check: &SpotCheck| {
        let mut walk = new_walk::<()>(outbox, QUICK);
        walk.rest_until(Instant::now() + outbox.settings.relay.sweep_interval);
        (walk, *check, Condition::new("look for rows edited by hand"))
    };
    let mut checks: Vec<_> = SpotCheck::VARIANTS.iter().map(plan).collect();
    loop {
        checks.sort_by_key(|(walk, ..)| walk.due_at());
        let (walk, check, condition) = &mut checks[0];
        sleep_until(walk.due_at().into()).await;
        let started = Instant::now();
        let limit = walk.slice().rows;
        let result =
            async { sweeper.make_ready(sweeper.spot_check(*check, limit).await?).await }.await;
        match &result {
            // The rows that were woken are out of the way, so a check needs no cursor to go on.
            Ok(woken) => {
                let has_more = woken.ids.len() >= limit;
                walk.pace = if has_more { Pace::FLAT_OUT } else { QUICK };
                walk.advance(has_more.then_some(()), started.elapsed(), Instant::now());
            }
            Err(error) => {
                walk.failed(error.is_timeout(), Instant::now());
                walk.rest_until(Instant::now() + QUICK.rest_after(started.elapsed()));
            }
        }
        note(&result, condition);
    }
}

fn new_walk<Cursor: Clone>(outbox: &Outbox, pace: Pace) -> Walk<Cursor> {
    let settings = outbox.settings;
    Walk::new(pace, ROWS_PER_SLICE, settings.database.timeout, Instant::now())
        .every(settings.relay.sweep_interval)
}

fn note(result: &Result<Updated, StoreError>, condition: &mut Condition) {
    match result {
        Ok(Updated { left_out: Some(rows), .. }) => condition.failed(rows),
        Ok(Updated { ids, .. }) if ids.is_empty() => condition.succeeded(),
        Ok(Updated { ids, .. }) => {
            let woken = ids.len();
            condition.succeeded();
            tracing::debug!(woken, "the sweep woke rows");
        }
        Err(error) => condition.failed(error),
    }
}
