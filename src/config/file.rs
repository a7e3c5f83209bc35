//! The settings as users write them, with their defaults.
//!
//! None of this is `Debug`: the URLs hold passwords. `Serialize` serves only to list the keys.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::domain::routes::Unroutable;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    pub database: Database,
    pub broker: Broker,
    pub relay: RelaySettings,
    pub retry: Retry,
    pub retention: Retention,
    pub http: Http,
    pub log: LogSettings,
    #[serde(skip_serializing)]
    pub routes: Vec<Route>,
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Database {
    pub url: String,
    pub table: String,
    pub password_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Database {
    fn default() -> Self {
        Self {
            url: "sqlite://outbox.db".into(),
            table: "rabbitmq_send_record".into(),
            password_file: None,
            timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Broker {
    pub url: String,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Default for Broker {
    fn default() -> Self {
        Self {
            url: "amqp://guest:guest@localhost".into(),
            password_file: None,
            ca_file: None,
            cert_file: None,
            key_file: None,
        }
    }
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct RelaySettings {
    pub max_in_flight: usize,
    pub max_message_bytes: ByteSize,
    #[serde(with = "humantime_serde")]
    pub poll_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub confirm_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    #[serde(with = "humantime_serde")]
    pub compensate_after: Duration,
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
}

impl Default for RelaySettings {
    fn default() -> Self {
        Self {
            max_in_flight: 2000,
            max_message_bytes: ByteSize::mib(16),
            poll_interval: Duration::from_millis(50),
            sweep_interval: Duration::from_secs(5),
            confirm_timeout: Duration::from_secs(30),
            lease: Duration::from_secs(10),
            compensate_after: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    #[serde(with = "humantime_serde")]
    pub initial: Duration,
    #[serde(with = "humantime_serde")]
    pub max: Duration,
    pub max_attempts: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { initial: Duration::from_secs(1), max: Duration::from_secs(300), max_attempts: 50 }
    }
}

/// Nothing is ever deleted, so the section may be present, but only empty.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Retention {}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: String,
}

impl Default for Http {
    fn default() -> Self {
        Self { listen: "127.0.0.1:9672".into() }
    }
}

impl Http {
    pub fn listen_address(&self) -> Result<SocketAddr, String> {
        // IPv4 sorts first, which is what `localhost` means to most clients.
        let address = self.listen.to_socket_addrs().ok().and_then(Iterator::min);
        address.ok_or_else(|| {
            format!(
                "http.listen: {:?} is not an address and port; write it like 127.0.0.1:9672",
                self.listen
            )
        })
    }
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    pub format: LogFormat,
    pub level: LogLevel,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub exchange: String,
    pub routing_key: Option<String>,
    #[serde(default)]
    pub headers: Map<String, Value>,
    #[serde(default)]
    pub properties: Map<String, Value>,
    #[serde(default)]
    pub unroutable: Unroutable,
}
