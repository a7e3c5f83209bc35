//! Telling the leader to stop, through the lease.

use std::time::Duration;

use crate::store::{Lease, Store, StoreError};

const POLL: Duration = Duration::from_millis(50);
/// The leader learns of a change at one renewal, and the next shows that it has.
const RENEWALS: usize = 2;

/// A pause returns once it is in force, or the leader's lease has run out.
pub async fn set_paused(store: &mut Store, paused: bool) -> Result<bool, StoreError> {
    let lease = store.set_paused(paused).await?;
    Ok(await_leader(store, lease, |lease| lease.paused).await?.paused)
}

/// Returns once the leader has let go of the rows that it has read and not published.
pub(super) async fn recall(store: &mut Store) -> Result<(), StoreError> {
    let lease = store.recall().await?;
    await_leader(store, lease, |_| true).await.map(drop)
}

async fn await_leader(
    store: &mut Store,
    mut lease: Lease,
    still_matters: fn(&Lease) -> bool,
) -> Result<Lease, StoreError> {
    for _ in 0..RENEWALS {
        let renewed_at = lease.renewed_at;
        while still_matters(&lease) && lease.is_live && lease.renewed_at == renewed_at {
            tokio::time::sleep(POLL).await;
            lease = store.lease().await?;
        }
    }
    Ok(lease)
}
