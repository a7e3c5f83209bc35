//! The settings as users write them, with their defaults.
//!
//! None of this is `Debug`: the URLs hold passwords. `Serialize` serves only to list the keys.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::choice::{choice, optional_choice};
use super::secret::quoted;
use super::{http, sources, topology};
use crate::domain::message::formats::FormatName;
use crate::domain::message::routes::Unroutable;
use crate::domain::repeats::IdClash;

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    pub database: Database,
    pub broker: Broker,
    pub relay: RelaySettings,
    pub retry: Retry,
    pub retention: Retention,
    pub http: http::Section,
    pub log: LogSettings,
    #[serde(skip_serializing)]
    pub routes: Vec<Route>,
    #[serde(skip_serializing)]
    pub topology: topology::Section,
    #[serde(skip_serializing)]
    pub outboxes: Vec<OutboxSection>,
    #[serde(skip_serializing)]
    pub inboxes: Vec<Inbox>,
    #[serde(skip_serializing)]
    pub sources: Vec<sources::Entry>,
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Database {
    pub url: Option<String>,
    pub require_url: bool,
    pub table: Option<String>,
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for Database {
    fn default() -> Self {
        Self {
            url: None,
            require_url: false,
            table: None,
            password: None,
            password_file: None,
            timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Broker {
    pub url: String,
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

impl Default for Broker {
    fn default() -> Self {
        Self {
            url: "amqp://guest:guest@localhost".into(),
            password: None,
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
    pub enabled: bool,
    #[serde(deserialize_with = "choice")]
    pub on_confirm: OnConfirm,
    pub store_message_id: bool,
    pub max_in_flight: usize,
    pub max_message_bytes: ByteSize,
    #[serde(with = "humantime_serde")]
    pub poll_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub confirm_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub stall_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub lease: Duration,
    #[serde(with = "humantime_serde")]
    pub compensate_after: Duration,
    #[serde(with = "humantime_serde")]
    pub shutdown_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub receipt_timeout: Duration,
}

/// What becomes of a row that the broker has confirmed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum OnConfirm {
    Mark,
    Delete,
}

impl Default for RelaySettings {
    fn default() -> Self {
        Self {
            enabled: true,
            on_confirm: OnConfirm::Mark,
            store_message_id: false,
            max_in_flight: 2000,
            max_message_bytes: ByteSize::mib(16),
            poll_interval: Duration::from_millis(50),
            sweep_interval: Duration::from_secs(5),
            confirm_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(30),
            lease: Duration::from_secs(10),
            compensate_after: Duration::ZERO,
            shutdown_timeout: Duration::from_secs(10),
            receipt_timeout: Duration::from_secs(60),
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

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    #[serde(with = "humantime_serde")]
    pub delivered: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub processed: Option<Duration>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    #[serde(deserialize_with = "choice")]
    pub format: LogFormat,
    #[serde(deserialize_with = "choice")]
    pub level: LogLevel,
}

#[derive(Clone, Copy, Default, Serialize, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Serialize, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[strum(to_string = "warn", serialize = "warning")]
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
    pub headers_from: BTreeMap<String, String>,
    #[serde(default)]
    pub properties: Map<String, Value>,
    #[serde(default, deserialize_with = "optional_choice")]
    pub format: Option<FormatName>,
    pub source: Option<String>,
    #[serde(default, deserialize_with = "choice")]
    pub unroutable: Unroutable,
    #[serde(default)]
    pub urgent: bool,
    #[serde(default)]
    pub keep_priority: bool,
    #[serde(default)]
    pub receivers: Vec<String>,
    #[serde(default, with = "humantime_serde")]
    pub expires_after: Option<Duration>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutboxSection {
    pub name: String,
    pub url: Option<String>,
    pub table: Option<String>,
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub broker_url: Option<String>,
    #[serde(default, deserialize_with = "quoted")]
    pub broker_password: Option<String>,
    pub broker_password_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "optional_choice")]
    pub on_confirm: Option<OnConfirm>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inbox {
    pub queue: String,
    pub url: Option<String>,
    pub table: Option<String>,
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    pub password_file: Option<PathBuf>,
    pub prefetch: Option<u32>,
    #[serde(default, deserialize_with = "choice")]
    pub id_clash: IdClash,
}
