//! Telling the leader to stop, through the lease.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::AdminError;
use super::audit::{Intent, recorded};
use crate::domain::audit::{Action, Actor, Choice};
use crate::store::{AuditLog, Database, ErrorKind, Lease, Leases, SUSPENSION, StoreError};

const POLL: Duration = Duration::from_millis(50);
/// The leader learns of a change at one renewal, and the next shows that it has.
const RENEWALS: usize = 2;
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(60);

/// A pause returns once it is in force, or the leader's lease has run out.
pub async fn set_paused(
    database: &Database,
    paused: bool,
    actor: &Actor,
) -> Result<bool, AdminError> {
    let action = if paused { Action::Pause } else { Action::Resume };
    let intent = Intent { actor, action, choice: Choice::default(), matched: None };
    let work = async |_| {
        let leases = Leases::new(database);
        let lease = leases.set_paused(paused).await?;
        Ok(await_leader(&leases, lease, |lease| lease.paused).await?.paused)
    };
    recorded(&AuditLog::of_outbox(database), intent, work).await
}

/// Returns once the leader has let go of the rows that it has read and not published.
pub(super) async fn recall(database: &Database) -> Result<(), StoreError> {
    let leases = Leases::new(database);
    await_leader(&leases, leases.recall().await?, |_| true).await.map(drop)
}

/// Runs `work` while nothing is published, and the leader holds no row that it has yet to publish. Unlike a pause,
/// a suspension ends by itself if this process dies, and leaves an operator's own pause as it is.
pub(super) async fn while_suspended(
    database: &Database,
    work: impl Future<Output = Result<(), StoreError>>,
) -> Result<(), StoreError> {
    let leases = Leases::new(database);
    let own = fastrand::i64(1..);
    let lease = begin_suspension(&leases, own).await?;
    let ended = CancellationToken::new();
    let working = async {
        let _ended = ended.drop_guard_ref();
        await_leader(&leases, lease, |_| true).await?;
        work.await
    };
    let extending = async {
        while ended.run_until_cancelled(sleep(SUSPENSION / 5)).await.is_some() {
            if let Err(error) = leases.suspend(own).await {
                tracing::warn!(%error, "cannot keep publishing suspended; rows that may be in flight are left as they are");
            }
        }
    };
    let (result, ()) = tokio::join!(working, extending);
    if let Err(error) = leases.end_suspension(own).await {
        tracing::warn!(%error, "cannot end the suspension; publishing goes on when that runs out");
    }
    result
}

/// Redirects take turns, since the end of one suspension would end the other's too.
async fn begin_suspension(leases: &Leases, own: i64) -> Result<Lease, StoreError> {
    let started = Instant::now();
    loop {
        let lease = leases.suspend(own).await?;
        if lease.suspended_by == Some(own) {
            return Ok(lease);
        }
        if started.elapsed() > MAX_WAIT_FOR_TURN {
            let error =
                StoreError::new(ErrorKind::Locked, "another redirect is running on this outbox");
            return Err(
                error.with_remedy("try again once `outbox-relay audit` shows that it has ended")
            );
        }
        sleep(POLL).await;
    }
}

async fn await_leader(
    leases: &Leases,
    mut lease: Lease,
    still_matters: fn(&Lease) -> bool,
) -> Result<Lease, StoreError> {
    for _ in 0..RENEWALS {
        let renewed_at = lease.renewed_at;
        while still_matters(&lease) && lease.is_live && lease.renewed_at == renewed_at {
            sleep(POLL).await;
            lease = leases.read().await?;
        }
    }
    Ok(lease)
}
