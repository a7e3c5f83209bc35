//! Settings: where they come from, what they mean, and whether they make sense.

mod broker_url;
mod database_url;
mod file;
mod secret;
mod sources;
mod table_name;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use broker_url::BrokerNode;
pub use database_url::{DatabaseUrl, Dialect};
pub use file::{LogFormat, LogLevel, LogSettings, RelaySettings};
pub use secret::{read_password, scrub};
pub use sources::Overrides;
pub use table_name::TableName;

use crate::domain::attributes::{Properties, check_headers, check_name};
use crate::domain::retry::RetryPolicy;
use crate::domain::routes::Route;

const MAX_DURATION: Duration = Duration::from_secs(365 * 86_400);
/// The highest `max_message_size` that RabbitMQ accepts.
const MAX_MESSAGE_BYTES: u64 = 512 << 20;
const MAX_IN_FLIGHT: usize = 100_000;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);

/// Settings that passed every check that needs no server.
pub struct Settings {
    pub database: DatabaseSettings,
    pub broker: BrokerSettings,
    pub relay: RelaySettings,
    pub retry: RetryPolicy,
    pub routes: Arc<[Route]>,
    pub listen: SocketAddr,
    pub log: LogSettings,
}

#[derive(Clone)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    pub table: TableName,
    pub password_file: Option<PathBuf>,
    pub timeout: Duration,
}

#[derive(Clone)]
pub struct BrokerSettings {
    pub nodes: Vec<BrokerNode>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

impl Settings {
    pub fn load(overrides: &Overrides) -> Result<Self, SettingsError> {
        sources::merge(overrides, std::env::vars_os()).and_then(Self::check).map_err(SettingsError)
    }

    fn check(
        file::SettingsFile { database, broker, relay, retry, routes, http, log, .. }: file::SettingsFile,
    ) -> Result<Self, String> {
        let millisecond = Duration::from_millis(1);
        let second = Duration::from_secs(1);
        for (key, value, least) in [
            ("database.timeout", database.timeout, second),
            ("relay.poll_interval", relay.poll_interval, millisecond),
            ("relay.sweep_interval", relay.sweep_interval, millisecond),
            ("relay.confirm_timeout", relay.confirm_timeout, second),
            ("relay.lease", relay.lease, second),
            ("relay.compensate_after", relay.compensate_after, Duration::ZERO),
            ("relay.shutdown_timeout", relay.shutdown_timeout, second),
            ("retry.initial", retry.initial, millisecond),
            ("retry.max", retry.max, retry.initial),
        ] {
            if !(least..=MAX_DURATION).contains(&value) {
                let (least, value) =
                    (humantime::format_duration(least), humantime::format_duration(value));
                return Err(format!("{key} is {value}; set it between {least} and 365 days"));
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
        let routes = routes.into_iter().enumerate();
        Ok(Self {
            database: check_database(database)?,
            broker: check_broker(broker)?,
            relay,
            retry: RetryPolicy {
                initial: retry.initial,
                max: retry.max,
                max_attempts: retry.max_attempts,
            },
            routes: routes
                .map(|(n, route)| {
                    check_route(route).map_err(|cause| format!("routes[{n}]: {cause}"))
                })
                .collect::<Result<_, _>>()?,
            listen: http.listen_address()?,
            log,
        })
    }
}

fn check_database(section: file::Database) -> Result<DatabaseSettings, String> {
    check_readable("database.password_file", section.password_file.as_deref())?;
    Ok(DatabaseSettings {
        url: section.url.parse().map_err(|cause| format!("database.url: {cause}"))?,
        table: section.table.parse().map_err(|cause| format!("database.table: {cause}"))?,
        password_file: section.password_file,
        timeout: section.timeout,
    })
}

fn check_broker(section: file::Broker) -> Result<BrokerSettings, String> {
    let nodes =
        broker_url::parse_nodes(&section.url).map_err(|cause| format!("broker.url: {cause}"))?;
    check_readable("broker.password_file", section.password_file.as_deref())?;
    for (key, path) in [
        ("broker.ca_file", &section.ca_file),
        ("broker.cert_file", &section.cert_file),
        ("broker.key_file", &section.key_file),
    ] {
        check_readable(key, path.as_deref())?;
        if path.is_some() && !nodes.iter().all(|node| node.tls) {
            return Err(format!("{key} is set, but broker.url is not encrypted; use amqps://"));
        }
    }
    if section.cert_file.is_some() != section.key_file.is_some() {
        return Err("a client certificate needs both broker.cert_file and broker.key_file".into());
    }
    Ok(BrokerSettings {
        nodes,
        password_file: section.password_file,
        ca_file: section.ca_file,
        identity_files: section.cert_file.zip(section.key_file),
    })
}

fn check_route(route: file::Route) -> Result<Route, String> {
    check_name("exchange", &route.exchange)?;
    check_headers(&route.headers)?;
    Ok(Route {
        exchange: route.exchange,
        pattern: route.routing_key,
        headers: route.headers,
        properties: Properties::from_json(&route.properties)?,
        unroutable: route.unroutable,
    })
}

fn check_readable(key: &str, path: Option<&Path>) -> Result<(), String> {
    let Some(path) = path else { return Ok(()) };
    std::fs::read(path)
        .map(drop)
        .map_err(|error| format!("{key}: cannot read {}: {error}", path.display()))
}
