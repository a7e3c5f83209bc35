//! The settings as users write them, with their defaults.
//!
//! The doc comments of the fields are for users: `schema.rs` puts them into the JSON Schema. None of this is `Debug`,
//! since the URLs hold passwords. `Serialize` serves only to list the keys and their defaults.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::choice::{choice, optional_choice};
use super::schema::{DurationText, SizeText, Words};
use super::secret::quoted;
use super::whole::{optional_whole, whole};
use super::{http, sources, topology};
use crate::domain::message::formats::FormatName;
use crate::domain::message::routes::Unroutable;
use crate::domain::repeats::IdClash;

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[schemars(title = "outbox-relay settings")]
#[serde(default, deny_unknown_fields)]
pub struct SettingsFile {
    /// The database of the outbox, and of each entry that names none.
    pub database: Database,
    /// RabbitMQ.
    pub broker: Broker,
    /// How rows are published.
    pub relay: RelaySettings,
    /// When a returned or refused row is tried again.
    pub retry: Retry,
    /// When finished rows are deleted. By default they are kept.
    pub retention: Retention,
    /// The server for metrics, probes, the dashboard and its API.
    pub http: http::Section,
    /// The log, which goes to standard error.
    pub log: LogSettings,
    /// Defaults for the rows of an exchange and routing key. The first route that matches a row applies.
    #[serde(skip_serializing)]
    pub routes: Vec<Route>,
    /// The exchanges, queues and bindings that the relay declares and restores.
    #[serde(skip_serializing)]
    pub topology: topology::Section,
    /// Several outboxes in one process, in place of the single one.
    #[serde(skip_serializing)]
    pub outboxes: Vec<OutboxSection>,
    /// Queues to consume into a table.
    #[serde(skip_serializing)]
    pub inboxes: Vec<Inbox>,
    /// Tables of the application's own shape, whose rows are moved into an outbox.
    #[serde(skip_serializing)]
    pub sources: Vec<sources::Entry>,
    /// There is a file, and it has nothing but white space.
    #[serde(skip)]
    pub is_blank: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Database {
    /// A postgres://, mysql://, mariadb:// or sqlite:// URL. The default is sqlite://outbox.db.
    pub url: Option<String>,
    /// Refuse to start without a URL.
    pub require_url: bool,
    /// The outbox, as TABLE or SCHEMA.TABLE. The default is rabbitmq_send_record.
    pub table: Option<String>,
    /// Replaces the URL's password, and needs no escaping.
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    /// A file with the password, which is read at every connect.
    pub password_file: Option<PathBuf>,
    /// The deadline for one statement.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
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

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a section with keys such as url")]
pub struct Broker {
    /// An amqp:// or amqps:// URL. Separate a cluster's nodes with commas.
    pub url: String,
    /// Replaces the URL's password, and needs no escaping.
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    /// A file with the password, which is read at every connect.
    pub password_file: Option<PathBuf>,
    /// A private authority, in PEM, to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate, in PEM.
    pub cert_file: Option<PathBuf>,
    /// The client certificate's key, in PEM.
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

#[derive(Clone, Copy, Deserialize, Serialize, PartialEq, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RelaySettings {
    /// With false, the process serves its inboxes only.
    pub enabled: bool,
    /// Whether a confirmed row is marked as delivered, or deleted.
    #[serde(deserialize_with = "choice")]
    #[schemars(with = "Words<OnConfirm>")]
    pub on_confirm: OnConfirm,
    /// Write a derived message id into its row on delivery.
    pub store_message_id: bool,
    /// The most messages that are published and not yet recorded, and so the most that a crash repeats.
    #[serde(deserialize_with = "whole")]
    pub max_in_flight: usize,
    /// A row with a larger body is dead.
    #[schemars(with = "SizeText")]
    pub max_message_bytes: ByteSize,
    /// The longest wait between polls of an idle table.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub poll_interval: Duration,
    /// How often to look for rows that were edited by hand.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub sweep_interval: Duration,
    /// How long to wait for a confirm before the message is sent again.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub confirm_timeout: Duration,
    /// How long due rows may stand still before that is reported as a stall.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub stall_timeout: Duration,
    /// How long the lease lasts, and so the longest that a standby takes to replace a dead leader.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub lease: Duration,
    /// Leave younger rows to an application that publishes by itself.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub compensate_after: Duration,
    /// How long a stopping outbox waits to receive and record confirms.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub shutdown_timeout: Duration,
    /// The least wait before a missing receipt counts as a loss.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub receipt_timeout: Duration,
}

/// What becomes of a row that the broker has confirmed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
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

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The wait after a row's first failure. It doubles with each attempt.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub initial: Duration,
    /// The longest wait between attempts.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "DurationText")]
    pub max: Duration,
    /// A row is dead after this many returns or refusals. With 0, the relay never gives up.
    #[serde(deserialize_with = "whole")]
    pub max_attempts: u32,
}

impl Default for Retry {
    fn default() -> Self {
        Self { initial: Duration::from_secs(1), max: Duration::from_secs(300), max_attempts: 50 }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Delete delivered and discarded rows this long after their insert.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<DurationText>")]
    pub delivered: Option<Duration>,
    /// Delete an inbox's rows this long after they were processed.
    #[serde(with = "humantime_serde")]
    #[schemars(with = "Option<DurationText>")]
    pub processed: Option<Duration>,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LogSettings {
    /// Lines of text, or of JSON.
    #[serde(deserialize_with = "choice")]
    #[schemars(with = "Words<LogFormat>")]
    pub format: LogFormat,
    /// The least severe events to log.
    #[serde(deserialize_with = "choice")]
    #[schemars(with = "Words<LogLevelWords>")]
    pub level: LogLevel,
}

#[derive(Clone, Copy, Default, Serialize, strum::EnumString, strum::VariantNames, PartialEq)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, Serialize, strum::EnumString, strum::VariantNames)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum LogLevel {
    Error,
    #[strum(to_string = "warn", serialize = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

/// With the other spelling of `warn`.
struct LogLevelWords;

impl strum::VariantNames for LogLevelWords {
    const VARIANTS: &[&str] = &["error", "warn", "warning", "info", "debug"];
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Route {
    /// The exchange of the rows that it matches. An empty name is the default exchange.
    pub exchange: String,
    /// A topic pattern, such as user.*. Leave it out to match all.
    pub routing_key: Option<String>,
    /// Headers for the rows that lack them.
    #[serde(default)]
    pub headers: Map<String, Value>,
    /// Headers that copy a part of the row, such as its routing_key.
    #[serde(default)]
    pub headers_from: BTreeMap<String, String>,
    /// AMQP properties, such as content_type, for the rows that lack them.
    #[serde(default)]
    pub properties: Map<String, Value>,
    /// Wraps the body for this kind of consumer.
    #[serde(default, deserialize_with = "optional_choice")]
    #[schemars(with = "Option<Words<FormatName>>")]
    pub format: Option<FormatName>,
    /// The source attribute of CloudEvents.
    pub source: Option<String>,
    /// What becomes of a row that the broker returns.
    #[serde(default, deserialize_with = "choice")]
    #[schemars(with = "Words<Unroutable>")]
    pub unroutable: Unroutable,
    /// Its rows without an ordering key pass a backlog.
    #[serde(default)]
    pub urgent: bool,
    /// Its keyed rows keep their priority, which can reorder them.
    #[serde(default)]
    pub keep_priority: bool,
    /// The queues that owe a receipt for each of its rows.
    #[serde(default)]
    pub receivers: Vec<String>,
    /// The deadline of its rows that have no expires_at, counted from when they are first due.
    #[serde(default, with = "humantime_serde")]
    #[schemars(with = "Option<DurationText>")]
    pub expires_after: Option<Duration>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutboxSection {
    /// The label in the metrics, and what --outbox takes.
    pub name: String,
    /// Its database. The default is database.url.
    pub url: Option<String>,
    /// Its table. The default is database.table.
    pub table: Option<String>,
    /// The password of its database.
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    /// A file with that password.
    pub password_file: Option<PathBuf>,
    /// Its broker. The default is broker.url.
    pub broker_url: Option<String>,
    /// The password of its broker.
    #[serde(default, deserialize_with = "quoted")]
    pub broker_password: Option<String>,
    /// A file with that password.
    pub broker_password_file: Option<PathBuf>,
    /// Replaces relay.on_confirm.
    #[serde(default, deserialize_with = "optional_choice")]
    #[schemars(with = "Option<Words<OnConfirm>>")]
    pub on_confirm: Option<OnConfirm>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inbox {
    /// The queue to consume.
    pub queue: String,
    /// Its database. The default is database.url.
    pub url: Option<String>,
    /// Its table. The default is rabbitmq_receive_record.
    pub table: Option<String>,
    /// The password of its database.
    #[serde(default, deserialize_with = "quoted")]
    pub password: Option<String>,
    /// A file with that password.
    pub password_file: Option<PathBuf>,
    /// The most unacked messages. The default is 500.
    #[serde(default, deserialize_with = "optional_whole")]
    pub prefetch: Option<u32>,
    /// What becomes of a different message under a known id. The default is dead.
    #[serde(default, deserialize_with = "choice")]
    #[schemars(with = "Words<IdClash>")]
    pub id_clash: IdClash,
}
