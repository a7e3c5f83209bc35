//! The ranges of the numeric settings.

use std::time::Duration;

use super::file::SettingsFile;

const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);
/// The highest `max_message_size` that RabbitMQ accepts.
const MAX_MESSAGE_BYTES: u64 = 512 << 20;
const MAX_IN_FLIGHT: usize = 100_000;
/// Each polls by itself, and has a broker connection and several database connections.
const MAX_ENTRIES: usize = 256;

pub(super) fn check(file: &SettingsFile) -> Result<(), String> {
    let SettingsFile { database, relay, retry, .. } = file;
    let millisecond = Duration::from_millis(1);
    let second = Duration::from_secs(1);
    for (key, value, least) in [
        ("database.timeout", database.timeout, second),
        ("relay.poll_interval", relay.poll_interval, millisecond),
        ("relay.sweep_interval", relay.sweep_interval, millisecond),
        ("relay.confirm_timeout", relay.confirm_timeout, second),
        ("relay.stall_timeout", relay.stall_timeout, second),
        ("relay.lease", relay.lease, second),
        ("relay.compensate_after", relay.compensate_after, Duration::ZERO),
        ("relay.shutdown_timeout", relay.shutdown_timeout, second),
        ("relay.receipt_timeout", relay.receipt_timeout, second),
        ("retry.initial", retry.initial, millisecond),
        ("retry.max", retry.max, retry.initial),
    ] {
        if !(least..=MAX_DURATION).contains(&value) {
            let least = humantime::format_duration(least);
            let value = humantime::format_duration(value);
            return Err(format!("{key} is {value}; set it between {least} and 365 days"));
        }
    }
    for (key, age) in
        [("delivered", file.retention.delivered), ("processed", file.retention.processed)]
    {
        // Elsewhere 0 means "no limit", and here it would delete everything.
        if age.is_some_and(|age| age < second) {
            return Err(format!(
                "retention.{key} is under a second; leave it out to keep rows forever"
            ));
        }
    }
    for (n, route) in file.routes.iter().enumerate() {
        if route.expires_after.is_some_and(|it| !(millisecond..=MAX_DURATION).contains(&it)) {
            return Err(format!(
                "routes[{n}]: set expires_after between 1ms and 365 days, or leave it out for no deadline"
            ));
        }
    }
    if !(1..=MAX_IN_FLIGHT).contains(&relay.max_in_flight) {
        return Err(format!(
            "relay.max_in_flight is {}; set it between 1 and {MAX_IN_FLIGHT}",
            relay.max_in_flight
        ));
    }
    if !(1..=MAX_MESSAGE_BYTES).contains(&relay.max_message_bytes.0) {
        return Err(format!(
            "relay.max_message_bytes is {}; set it between 1 and 512MiB",
            relay.max_message_bytes
        ));
    }
    if file.outboxes.len() + file.inboxes.len() > MAX_ENTRIES {
        return Err(format!(
            "there are more than {MAX_ENTRIES} outboxes and inboxes; split them over several files"
        ));
    }
    Ok(())
}
