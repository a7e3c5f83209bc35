//! Telling the leader to stop, through the lease.

use std::time::Duration;

use crate::store::{Database, Lease, Leases, StoreError};

const POLL: Duration = Duration::from_millis(50);
/// The leader learns of a change at one renewal, and the next shows that it has.
const RENEWALS: usize = 2;

/// A pause returns once it is in force, or the leader's lease has run out.
pub async fn set_paused(database: &Database, paused: bool) -> Result<bool, StoreError> {
    let leases = Leases::new(database);
    Ok(await_leader(&leases, leases.set_paused(paused).await?, |lease| lease.paused).await?.paused)
}

/// Returns once the leader has let go of the rows that it has read and not published.
pub(super) async fn recall(database: &Database) -> Result<(), StoreError> {
    let leases = Leases::new(database);
    await_leader(&leases, leases.recall().await?, |_| true).await.map(drop)
}

async fn await_leader(
    leases: &Leases,
    mut lease: Lease,
    still_matters: fn(&Lease) -> bool,
) -> Result<Lease, StoreError> {
    for _ in 0..RENEWALS {
        let renewed_at = lease.renewed_at;
        while still_matters(&lease) && lease.is_live && lease.renewed_at == renewed_at {
            tokio::time::sleep(POLL).await;
            lease = leases.read().await?;
        }
    }
    Ok(lease)
}
