//! Which database and broker each outbox and inbox uses. What an entry leaves out comes from
//! `[database]` and `[broker]`.

use std::path::PathBuf;
use std::time::Duration;

use super::broker_url::parse_nodes;
use super::secret::{Password, check_readable};
use super::{BrokerNode, DatabaseUrl, TableName, file};

const DEFAULT_URL: &str = "sqlite://outbox.db";

#[derive(Clone, PartialEq)]
pub struct DatabaseSettings {
    pub url: DatabaseUrl,
    pub table: TableName,
    pub password: Option<Password>,
    pub timeout: Duration,
}

#[derive(Clone, PartialEq)]
pub struct BrokerSettings {
    pub nodes: Vec<BrokerNode>,
    pub password: Option<Password>,
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity_files: Option<(PathBuf, PathBuf)>,
}

impl DatabaseSettings {
    /// Names the table, without a password.
    pub fn place(&self) -> String {
        format!("table {} in {}", self.table, self.url)
    }
}

impl BrokerSettings {
    pub fn place(&self) -> String {
        itertools::join(&self.nodes, "; ")
    }

    /// Users of one broker can have different permissions.
    pub fn login(&self) -> String {
        let user = self.nodes.first().map_or("", |node| &node.user);
        format!("{user} at {}", self.place())
    }
}

/// An entry's own values. Its keys start with `prefix`.
#[derive(Default)]
pub(super) struct Own {
    pub prefix: String,
    pub url: Option<String>,
    pub password: Option<Password>,
}

impl Own {
    /// The URL with its key, and the password. A shared password goes to the shared server only.
    fn or_shared(
        self,
        section: &str,
        url: &str,
        password: Option<Password>,
    ) -> (String, String, Option<Password>) {
        match self.url {
            Some(own) => (format!("{}url", self.prefix), own, self.password),
            None => (format!("{section}.url"), url.to_owned(), self.password.or(password)),
        }
    }
}

pub(super) fn database(
    shared: &file::Database,
    own: Own,
    table: TableName,
) -> Result<DatabaseSettings, String> {
    if shared.require_url && shared.url.is_none() && own.url.is_none() {
        return Err("no database is set, and database.require_url rules out the default; set OUTBOX_DATABASE__URL".into());
    }
    let shared_url = shared.url.as_deref().unwrap_or(DEFAULT_URL);
    let password = Password::of("database.", &shared.password, &shared.password_file)?;
    let (key, url, password) = own.or_shared("database", shared_url, password);
    let url: DatabaseUrl = url.parse().map_err(|cause| format!("{key}: {cause}"))?;
    let table = table.within(&url).map_err(|cause| format!("{key}: its schema: {cause}"))?;
    Ok(DatabaseSettings { url, table, password, timeout: shared.timeout })
}

pub(super) fn broker(shared: &file::Broker, own: Own) -> Result<BrokerSettings, String> {
    let is_shared = own.url.is_none();
    let password = Password::of("broker.", &shared.password, &shared.password_file)?;
    let (key, url, password) = own.or_shared("broker", &shared.url, password);
    let nodes = parse_nodes(&url).map_err(|cause| format!("{key}: {cause}"))?;
    for (key, path) in [
        ("broker.ca_file", &shared.ca_file),
        ("broker.cert_file", &shared.cert_file),
        ("broker.key_file", &shared.key_file),
    ] {
        check_readable(key, path.as_deref())?;
        if is_shared && path.is_some() && !nodes.iter().all(|node| node.tls) {
            return Err(format!("{key} is set, but broker.url is not encrypted; use amqps://"));
        }
    }
    if shared.cert_file.is_some() != shared.key_file.is_some() {
        return Err("a client certificate needs both broker.cert_file and broker.key_file".into());
    }
    Ok(BrokerSettings {
        nodes,
        password,
        ca_file: shared.ca_file.clone(),
        identity_files: shared.cert_file.clone().zip(shared.key_file.clone()),
    })
}
