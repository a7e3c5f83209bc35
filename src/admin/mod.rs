//! What operators ask about an outbox. These functions return data and print nothing.

use serde::Serialize;

use crate::store::{Store, StoreError};

/// The name of an outbox that the settings do not name.
pub const DEFAULT_OUTBOX: &str = "default";

#[derive(Serialize)]
pub struct Status {
    pub name: String,
    #[serde(flatten)]
    pub backlog: crate::domain::backlog::Backlog,
    /// The instance that holds the lease, if any does.
    pub leader: Option<String>,
    pub paused: bool,
}

pub async fn status(store: &mut Store) -> Result<Status, StoreError> {
    let backlog = store.backlog().await?;
    let lease = store.lease().await?;
    Ok(Status {
        name: DEFAULT_OUTBOX.to_owned(),
        backlog,
        leader: lease.is_live.then_some(lease.term.holder),
        paused: lease.paused,
    })
}
