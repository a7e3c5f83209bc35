//! Settings: where they come from, what they mean, and whether they make sense.

mod broker_url;
mod choice;
mod connections;
mod database_url;
mod entries;
mod expression;
mod file;
mod http;
mod layers;
mod limits;
mod otlp;
mod schema;
mod secret;
mod sources;
mod table_name;
mod time_zone;
mod topology;
mod whole;
mod yaml;

use std::sync::Arc;

pub use broker_url::BrokerNode;
pub use connections::{BrokerSettings, DatabaseSettings};
pub use database_url::{DatabaseUrl, Dialect, Servers};
pub use entries::{DEFAULT_OUTBOX, InboxSettings, OutboxSettings};
pub use expression::Expression;
pub use file::{LogFormat, LogLevel, LogSettings, OnConfirm, RelaySettings};
pub use http::{Access, HttpSettings, User};
use itertools::Itertools;
pub use layers::Overrides;
pub use otlp::OtlpSettings;
pub use schema::settings_schema;
pub use secret::{Password, scrub};
pub use sources::SourceSettings;
pub use table_name::TableName;
pub use time_zone::TimeZone;

use crate::domain::topology::Topology;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingsError(pub String);

/// Settings that passed every check that needs no server. There is an outbox or an inbox.
pub struct Settings {
    pub outboxes: Vec<OutboxSettings>,
    pub inboxes: Vec<InboxSettings>,
    pub topology: Arc<Topology>,
    pub http: HttpSettings,
    pub log: LogSettings,
    /// Otherwise everything is in the default SQLite file.
    pub names_a_database: bool,
    /// There is a file, and it has nothing but white space.
    pub is_file_blank: bool,
    /// A fault in these turns tracing off and stops nothing else: a platform may have set them for all.
    pub otlp: Result<Option<OtlpSettings>, String>,
    /// What is allowed, but likely not meant: a cause and its remedy.
    pub doubt: Option<(&'static str, &'static str)>,
}

fn names_a_database(file: &file::SettingsFile) -> bool {
    let own_urls =
        file.outboxes.iter().map(|it| &it.url).chain(file.inboxes.iter().map(|it| &it.url));
    own_urls.chain([&file.database.url]).any(Option::is_some)
}

fn unused_variable(file: &file::SettingsFile) -> Option<(&'static str, &'static str)> {
    (!names_a_database(file) && std::env::var_os("DATABASE_URL").is_some_and(|it| !it.is_empty())).then_some((
        "DATABASE_URL is set, but the relay does not read it, and uses the SQLite file outbox.db",
        "set OUTBOX_DATABASE__URL=$DATABASE_URL",
    ))
}

impl Settings {
    pub fn load(overrides: &Overrides) -> Result<Self, SettingsError> {
        let file = layers::merge(overrides, std::env::vars_os());
        let settings =
            file.and_then(Self::check).and_then(|all| all.select(overrides.outbox.as_deref()));
        settings.map_err(SettingsError)
    }

    fn check(file: file::SettingsFile) -> Result<Self, String> {
        limits::check(&file)?;
        let (outboxes, inboxes) = entries::check(&file)?;
        let inbox_queues = inboxes.iter().map(|inbox| inbox.queue.as_str()).collect_vec();
        let doubt = unused_variable(&file);
        // An inbox would take messages off their queue, into a file that nobody reads.
        if let Some((cause, remedy)) = doubt.filter(|_| !inboxes.is_empty()) {
            return Err(format!("{cause}; {remedy}"));
        }
        Ok(Self {
            doubt,
            names_a_database: names_a_database(&file),
            is_file_blank: file.is_blank,
            topology: file.topology.declarations(&inbox_queues)?.into(),
            outboxes,
            inboxes,
            http: file.http.check()?,
            log: file.log,
            otlp: OtlpSettings::read(|name| std::env::var(name).ok()),
        })
    }

    fn select(mut self, name: Option<&str>) -> Result<Self, String> {
        let Some(name) = name else { return Ok(self) };
        let names = self.outbox_names();
        self.outboxes.retain(|outbox| outbox.name == name);
        self.inboxes.clear();
        if self.outboxes.is_empty() {
            return Err(format!(
                "--outbox: there is no outbox {name:?}; the settings have: {names}"
            ));
        }
        Ok(self)
    }

    fn outbox_names(&self) -> String {
        self.outboxes.iter().map(|outbox| &outbox.name).join(", ")
    }

    pub fn some_outboxes(&self) -> Result<&[OutboxSettings], SettingsError> {
        match self.outboxes.as_slice() {
            [] => Err(SettingsError(
                "this command needs an outbox, and the settings have only inboxes".into(),
            )),
            outboxes => Ok(outboxes),
        }
    }

    /// For the commands that act on rows.
    pub fn one_outbox(&self) -> Result<&OutboxSettings, SettingsError> {
        match self.some_outboxes()? {
            [outbox] => Ok(outbox),
            _ => Err(SettingsError(format!(
                "choose an outbox with --outbox: {}",
                self.outbox_names()
            ))),
        }
    }

    /// Every broker in use, once.
    pub fn brokers(&self) -> Vec<&BrokerSettings> {
        self.broker_logins().unique_by(|broker| broker.place()).collect()
    }

    /// Every broker in use, once for each user.
    pub fn broker_logins(&self) -> impl Iterator<Item = &BrokerSettings> {
        let of_inboxes = self.inboxes.iter().map(|inbox| &inbox.broker);
        let all = self.outboxes.iter().map(|outbox| &outbox.broker).chain(of_inboxes);
        all.unique_by(|broker| broker.login())
    }

    /// The settings that differ from those that the process started with, and that no reload can change.
    pub fn needing_restart(&self, at_start: &Self) -> Vec<&'static str> {
        let fixed = [
            ("http.listen", self.http.listen != at_start.http.listen),
            ("log.format", self.log.format != at_start.log.format),
        ];
        fixed.into_iter().filter_map(|(key, differs)| differs.then_some(key)).collect()
    }

    /// One inbox for each table, which several queues may share.
    pub fn inbox_tables(&self) -> impl Iterator<Item = &InboxSettings> {
        self.inboxes.iter().unique_by(|inbox| inbox.database.place())
    }
}
