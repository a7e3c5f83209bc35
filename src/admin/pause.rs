//! Pausing and resuming.

use std::time::Duration;

use crate::store::{Store, StoreError};

const POLL: Duration = Duration::from_millis(50);
/// The leader learns of a pause at one renewal, and has until the next for what is in flight.
const RENEWALS: usize = 2;

/// A pause returns once it is in force, or the leader's lease has run out.
pub async fn set_paused(store: &mut Store, paused: bool) -> Result<bool, StoreError> {
    let mut lease = store.set_paused(paused).await?;
    for _ in 0..RENEWALS {
        let renewed_at = lease.renewed_at;
        while lease.paused && lease.is_live && lease.renewed_at == renewed_at {
            tokio::time::sleep(POLL).await;
            lease = store.lease().await?;
        }
    }
    Ok(lease.paused)
}
