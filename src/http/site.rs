//! What the server shows, and to whom. A reload changes both while requests go on.

use std::sync::{Arc, Mutex};

use super::api::Served;
use crate::config::User;
use crate::sync::locked;
use crate::telemetry::{Health, Metrics};

pub struct Site {
    pub(super) metrics: Metrics,
    users: Mutex<Arc<[User]>>,
    served: Mutex<Arc<[Arc<Served>]>>,
}

impl Site {
    pub fn new(metrics: Metrics) -> Self {
        Self { metrics, users: Mutex::default(), served: Mutex::default() }
    }

    pub fn health(&self) -> &Health {
        &self.metrics.health
    }

    /// These are the outboxes and inboxes from now on, for the API, the metrics and the probes.
    pub fn show(&self, served: Arc<[Arc<Served>]>) {
        self.health().set_monitors(served.iter().map(|it| it.monitor.clone()).collect());
        *locked(&self.served) = served;
    }

    pub(super) fn served(&self) -> Arc<[Arc<Served>]> {
        locked(&self.served).clone()
    }

    pub(super) fn set_users(&self, users: Vec<User>) {
        *locked(&self.users) = users.into();
    }

    pub(super) fn users(&self) -> Arc<[User]> {
        locked(&self.users).clone()
    }
}
