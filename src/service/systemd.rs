//! Readiness, reloads and the watchdog, for a unit of `Type=notify`. Elsewhere this does nothing.

use std::sync::Arc;

use sd_notify::{NotifyState, notify, watchdog_enabled};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::http::Site;

fn tell(states: &[NotifyState]) {
    if let Err(error) = notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Ready means started. The relay waits out an outage, and systemd must not time it out for that.
pub fn ready() {
    tell(&[NotifyState::Ready]);
}

/// Until the next `ready`.
pub fn reloading() {
    // With the time, systemd can tell that this answers its own signal.
    let now = NotifyState::monotonic_usec_now().into_iter();
    tell(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
}

pub async fn keep_informed(site: Arc<Site>, stop: CancellationToken) {
    ready();
    if let Some(patience) = watchdog_enabled() {
        while timeout(patience / 3, stop.cancelled()).await.is_err() {
            if site.health().is_alive() {
                tell(&[NotifyState::Watchdog]);
            }
        }
    }
    stop.cancelled().await;
    tell(&[NotifyState::Stopping]);
}
