//! Reloads under traffic: first of settings that are wrong, and then of some that restart every outbox and inbox.

use futures_util::future::join_all;

use crate::{Relay, Rig};

/// Outboxes and inboxes both have this setting.
const CHANGE: &str = "\n[relay]\nshutdown_timeout = '20s'\n";

/// Each call undoes the change of the last.
pub async fn reload_all(rig: &Rig, relays: &mut [Relay]) {
    let old = std::fs::read_to_string(rig.folder.path().join("settings.toml")).unwrap();
    let new = old.strip_suffix(CHANGE).map_or(format!("{old}{CHANGE}"), str::to_owned);
    for (settings, is_valid) in [(format!("{new}\n[misspelt]"), false), (new, true)] {
        rig.write("settings.toml", settings);
        let were_applied = join_all(relays.iter_mut().map(Relay::reload)).await;
        assert_eq!(were_applied, vec![is_valid; relays.len()]);
    }
}
