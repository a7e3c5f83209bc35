//! Counts this process's outboxes and inboxes in each database, so that a lack of connections can name their whole need.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use crate::config::DatabaseUrl;
use crate::store::{CONNECTIONS_NEEDED, ErrorKind, StoreError};
use crate::sync::locked;

static BY_SERVER: Mutex<BTreeMap<String, Weak<()>>> = Mutex::new(BTreeMap::new());

/// It counts as one outbox or inbox on its server for as long as it lives.
pub struct Neighbour(Arc<()>);

impl Neighbour {
    pub fn on(url: &DatabaseUrl) -> Self {
        let mut all = locked(&BY_SERVER);
        all.retain(|_, users| users.strong_count() > 0);
        let users = all.entry(url.server()).or_default();
        let own = users.upgrade().unwrap_or_default();
        *users = Arc::downgrade(&own);
        Self(own)
    }

    /// Adds the need of them all to the server's refusal of a connection.
    pub fn explain(&self, error: StoreError) -> StoreError {
        let users = Arc::strong_count(&self.0);
        if error.kind != ErrorKind::Crowded || users == 1 {
            return error;
        }
        error.with_remedy(format!(
            "allow {} connections for this process, which is {CONNECTIONS_NEEDED} for each of its {users} outboxes and \
             inboxes on that server, and 1 for each standby or command",
            users * CONNECTIONS_NEEDED
        ))
    }
}
