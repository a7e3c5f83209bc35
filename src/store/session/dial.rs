//! Opens one connection to one server.

use std::net::IpAddr;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use sqlx::ConnectOptions;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::connection::{Connection, Driver, within};
use super::tunnel;
use crate::config::{DatabaseSettings, Dialect, Password, Servers};
use crate::store::sql::Sql;
use crate::store::{ErrorKind, Result, StoreError};

/// READ COMMITTED takes no gap locks, which would block inserts. The empty `sql_mode` keeps old
/// zero dates from failing a write. MariaDB would turn long id lists into joins that scan, and
/// would answer a subquery for the key "a" from its cache for "a ". The other variables are set to
/// their usual values, since a server's own defaults could refuse a statement or change its result.
const MYSQL_SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, sql_mode = '', innodb_lock_wait_timeout = 1, lock_wait_timeout = 1, \
    sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615, \
    sql_auto_is_null = 0, unique_checks = 1, completion_type = 0 \
    /*M!100318 , in_predicate_conversion_threshold = 0, optimizer_switch = 'subquery_cache=off' */";

#[derive(Clone, Copy)]
pub struct Dialling<'a> {
    pub settings: &'a DatabaseSettings,
    pub servers: &'a Servers,
    pub url: &'a Url,
    /// One of several that the URL's host has.
    pub address: Option<IpAddr>,
    /// PostgreSQL only: the session starts in the server's time zone, and not in UTC.
    pub keeps_server_zone: bool,
}

impl Dialling<'_> {
    pub async fn connect(self, deadline: Duration) -> Result<Connection> {
        let password = self.settings.password.as_ref().map(Password::read).transpose();
        let password = password.map_err(|cause| StoreError::new(ErrorKind::Setup, cause))?;
        let opening = async {
            match self.settings.url.dialect() {
                Dialect::Postgres => postgres(self, password).await,
                _ => mysql(self.url, self.address, password).await,
            }
        };
        within(self.servers.connect_timeout.unwrap_or(deadline), ErrorKind::Outage, opening).await
    }
}

async fn postgres(
    Dialling { servers, url, address, keeps_server_zone, .. }: Dialling<'_>,
    password: Option<SecretString>,
) -> Result<Connection> {
    let mut options =
        PgConnectOptions::from_url(url)?.extra_float_digits(None).disable_statement_logging();
    if options.get_application_name().is_none() {
        options = options.application_name(env!("CARGO_PKG_NAME"));
    }
    if let Some(password) = &password {
        options = options.password(password.expose_secret());
    }
    if let Some(address) = address {
        options = options.hostaddr(address);
    }
    let needs_tls = matches!(
        options.get_ssl_mode(),
        PgSslMode::Require | PgSslMode::VerifyCa | PgSslMode::VerifyFull
    );
    let is_local = options.get_socket().is_some() || options.get_host().starts_with('/');
    let roots = servers.root_certificate.as_deref().filter(|_| needs_tls && !is_local);
    if roots.is_some() || keeps_server_zone {
        let (connection, tunnel) =
            tunnel::to_postgres(options, url, address, roots, keeps_server_zone).await?;
        return Ok(Connection::new(Driver::Postgres(connection), Some(tunnel)));
    }
    // The driver would read the word "system" in PGSSLROOTCERT as a file's name.
    let connection = options.ssl_root_cert_from_pem(Vec::new()).connect().await?;
    Ok(Connection::new(Driver::Postgres(connection), None))
}

async fn mysql(
    url: &Url,
    address: Option<IpAddr>,
    password: Option<SecretString>,
) -> Result<Connection> {
    let mut options = MySqlConnectOptions::from_url(url)?.disable_statement_logging();
    // The session's `sql_mode` is replaced below, and Vitess refuses these.
    options = options.pipes_as_concat(false).no_engine_substitution(false);
    if let Some(password) = &password {
        options = options.password(password.expose_secret());
    }
    let mut tunnel = None;
    match address {
        // The driver checks the certificate against the name that it connects to.
        Some(address) if matches!(options.get_ssl_mode(), MySqlSslMode::VerifyIdentity) => {
            let entrance = tunnel::to_address(address, options.get_port()).await?;
            options = options.socket(entrance.path());
            tunnel = Some(entrance.guard);
        }
        Some(address) => options = options.host(&address.to_string()),
        None => {}
    }
    // A token login sends the password as it is, so it is allowed only where TLS is certain.
    let needs_tls =
        !matches!(options.get_ssl_mode(), MySqlSslMode::Disabled | MySqlSslMode::Preferred);
    let connection = match options.clone().enable_cleartext_plugin(needs_tls).connect().await {
        Err(sqlx::Error::Protocol(cause)) if cause.contains("cleartext") => {
            let cause = "database: this user logs in with a token in clear text, which needs TLS";
            let refusal =
                || StoreError::setup(cause, "turn TLS on at the server, and in database.url");
            if matches!(options.get_ssl_mode(), MySqlSslMode::Disabled) {
                return Err(refusal());
            }
            match options
                .ssl_mode(MySqlSslMode::Required)
                .enable_cleartext_plugin(true)
                .connect()
                .await
            {
                Err(sqlx::Error::Tls(_)) => return Err(refusal()),
                connection => connection?,
            }
        }
        connection => connection?,
    };
    let mut driver = Driver::Mysql(connection);
    driver.run::<()>(Sql::of(MYSQL_SESSION).into()).await?;
    Ok(Connection::new(driver, tunnel))
}
