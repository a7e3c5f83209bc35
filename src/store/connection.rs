//! A connection to any of the databases, with a deadline on every wait.
//!
//! Statements travel as plain text, several per round trip. That leaves no state on a PostgreSQL
//! session, so a pooler in transaction mode works. Users' text enters them as hex literals, but
//! for the escaped columns of an inbox batch.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt};
use secrecy::ExposeSecret;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, MySqlConnection, PgConnection, Row as _,
    SqliteConnection, ValueRef, raw_sql,
};
use tokio::time::timeout;

use super::{Fault, Result, StoreError};
use crate::config::{DatabaseSettings, DatabaseUrl, Dialect, read_password};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// READ COMMITTED takes no gap locks, which would block inserts. The empty `sql_mode` keeps old
/// zero dates from failing a write. MariaDB would turn long id lists into joins that scan, and
/// would answer a subquery for the key "a" from its cache for "a ".
const MYSQL_SESSION: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET autocommit = 1, sql_mode = '', innodb_lock_wait_timeout = 1, lock_wait_timeout = 1 \
    /*M!100318 , in_predicate_conversion_threshold = 0, optimizer_switch = 'subquery_cache=off' */";

/// Under SERIALIZABLE our reads could abort the application's transactions. An outbox's statistics
/// are always stale, so the planner is left no choice but the indexes.
const POSTGRES_TRANSACTION: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; \
    SET LOCAL lock_timeout = 1000; SET LOCAL jit = off; SET LOCAL enable_seqscan = off; \
    SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off; \
    SET LOCAL max_parallel_workers_per_gather = 0; SET LOCAL bytea_output = hex;";

pub struct Session {
    pub settings: DatabaseSettings,
    /// Whether a missing SQLite file may be made.
    pub may_create: bool,
    /// For one statement. Connecting always has the settings' own timeout.
    pub deadline: Duration,
    connection: Option<Connection>,
    /// MySQL only: the deadline that the connection was last given.
    server_deadline: Option<Duration>,
}

enum Connection {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Session {
    pub fn new(settings: DatabaseSettings) -> Self {
        Self {
            deadline: settings.timeout,
            settings,
            may_create: false,
            connection: None,
            server_deadline: None,
        }
    }

    pub fn is_connected(&self) -> bool {
        self.connection.is_some()
    }

    /// Runs statements with the relay's isolation level and deadline, and gives all their rows.
    pub async fn query(&mut self, statements: &str) -> Result<Vec<Row>> {
        self.query_as(statements, Ok).await
    }

    /// Decodes each row as it comes, so that the driver's copies do not pile up.
    pub async fn query_as<T>(
        &mut self,
        statements: &str,
        decode: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let deadline = self.deadline;
        let text = match self.settings.url.dialect() {
            Dialect::Postgres => format!(
                "{POSTGRES_TRANSACTION} SET LOCAL statement_timeout = {}; {statements}",
                milliseconds(deadline)
            ),
            Dialect::Mysql | Dialect::Sqlite => statements.to_owned(),
        };
        self.run_as(text, deadline, decode).await
    }

    /// Runs text exactly as given.
    pub async fn run(&mut self, text: String, deadline: Duration) -> Result<Vec<Row>> {
        self.run_as(text, deadline, Ok).await
    }

    async fn run_as<T>(
        &mut self,
        mut text: String,
        deadline: Duration,
        decode: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        // Taken out, so that an error or a cancellation drops it with whatever it left open.
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                self.server_deadline = None;
                within(CONNECT_TIMEOUT.min(self.settings.timeout), self.connect()).await?
            }
        };
        if matches!(connection, Connection::Mysql(_)) && self.server_deadline != Some(deadline) {
            text.insert_str(0, &mysql_deadline(deadline));
            self.server_deadline = Some(deadline);
        }
        let rows = within(deadline, connection.run(text, decode)).await?;
        self.connection = Some(connection);
        Ok(rows)
    }

    async fn connect(&self) -> Result<Connection> {
        let password = self.settings.password_file.as_deref().map(read_password).transpose();
        let password = password.map_err(|cause| StoreError::new(Fault::Setup, cause))?;
        Ok(match &self.settings.url {
            DatabaseUrl::Postgres(url) => {
                let mut options = PgConnectOptions::from_url(url)?.extra_float_digits(None);
                if options.get_application_name().is_none() {
                    options = options.application_name(env!("CARGO_PKG_NAME"));
                }
                if let Some(password) = &password {
                    options = options.password(password.expose_secret());
                }
                Connection::Postgres(options.disable_statement_logging().connect().await?)
            }
            DatabaseUrl::Mysql(url) => {
                let mut options = MySqlConnectOptions::from_url(url)?;
                if let Some(password) = &password {
                    options = options.password(password.expose_secret());
                }
                let mut connection =
                    Connection::Mysql(options.disable_statement_logging().connect().await?);
                connection.run(MYSQL_SESSION.to_owned(), Ok).await?;
                connection
            }
            DatabaseUrl::Sqlite(path) => {
                let mut options = SqliteConnectOptions::new()
                    .filename(path)
                    .row_buffer_size(1024)
                    .busy_timeout(self.deadline / 2);
                // An application's own file keeps its journal mode.
                if self.may_create && !path.exists() {
                    options = options.create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
                }
                Connection::Sqlite(options.disable_statement_logging().connect().await?)
            }
        })
    }

    /// Says goodbye, which spares the server's log a complaint.
    pub async fn close(self) {
        let closing = async {
            match self.connection {
                Some(Connection::Postgres(connection)) => connection.close().await,
                Some(Connection::Mysql(connection)) => connection.close().await,
                Some(Connection::Sqlite(connection)) => connection.close().await,
                None => Ok(()),
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }
}

/// A server goes on with a statement whose client has left, so retries would pile up on it.
/// MySQL and MariaDB each skip the other's comment.
fn mysql_deadline(deadline: Duration) -> String {
    let limit = milliseconds(deadline);
    format!(
        "SET /*!50708 max_execution_time = {limit} */ /*M! max_statement_time = {limit} / 1000 */; "
    )
}

/// At most what every server takes.
fn milliseconds(deadline: Duration) -> u128 {
    deadline.as_millis().min(i32::MAX as u128)
}

async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(deadline, work).await.unwrap_or_else(|_| {
        let waited = humantime::format_duration(deadline);
        Err(StoreError::new(
            Fault::Outage,
            format!("database: no answer within {waited}; check the network and the server's load"),
        ))
    })
}

impl Connection {
    async fn run<T>(&mut self, text: String, decode: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
        let statements = raw_sql(AssertSqlSafe(text));
        let mut rows = match self {
            Self::Postgres(connection) => {
                statements.fetch(connection).map_ok(Row::Postgres).boxed()
            }
            Self::Mysql(connection) => statements.fetch(connection).map_ok(Row::Mysql).boxed(),
            Self::Sqlite(connection) => statements.fetch(connection).map_ok(Row::Sqlite).boxed(),
        };
        let mut decoded = Vec::new();
        while let Some(row) = rows.try_next().await? {
            decoded.push(decode(row)?);
        }
        Ok(decoded)
    }
}

/// A result row. Values are read whatever their declared type, so no row can fail to decode.
pub enum Row {
    Postgres(PgRow),
    Mysql(MySqlRow),
    Sqlite(SqliteRow),
}

impl Row {
    /// A column's text, unchecked. NULL is empty.
    pub fn raw(&self, column: usize) -> &[u8] {
        match self {
            Self::Postgres(row) => row
                .try_get_raw(column)
                .ok()
                .filter(|value| !value.is_null())
                .and_then(|value| value.as_bytes().ok()),
            Self::Mysql(row) => row.try_get_unchecked(column).ok().flatten(),
            Self::Sqlite(row) => row.try_get_unchecked(column).ok().flatten(),
        }
        .unwrap_or_default()
    }

    pub fn text(&self, column: usize) -> String {
        String::from_utf8_lossy(self.raw(column)).into_owned()
    }

    /// A binary column. NULL is empty.
    pub fn blob(&self, column: usize) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Postgres(row) => {
                row.try_get_unchecked::<Option<Vec<u8>>, _>(column)?.unwrap_or_default()
            }
            Self::Mysql(_) | Self::Sqlite(_) => self.raw(column).to_vec(),
        })
    }

    pub fn optional_int(&self, column: usize) -> Option<i64> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(column).ok().flatten(),
            Self::Postgres(_) | Self::Mysql(_) => {
                str::from_utf8(self.raw(column)).ok()?.parse().ok()
            }
        }
    }

    /// NULL is 0.
    pub fn int(&self, column: usize) -> i64 {
        self.optional_int(column).unwrap_or(0)
    }

    pub fn flag(&self, column: usize) -> bool {
        self.int(column) != 0
    }
}

#[cfg(test)]
mod tests {
    use testkit::{Flavor, Rig, await_value, on_servers};

    use super::*;
    use crate::store::Store;

    on_servers!(the_server_ends_a_statement_that_is_given_up_on);

    async fn the_server_ends_a_statement_that_is_given_up_on(flavor: Flavor) {
        let rig = Rig::unmigrated(flavor).await;
        let mut store = Store::migrated(&rig).await.impatient(Duration::from_millis(300));
        rig.generate(2000, "ack", "1").await;
        let endless = rig.fill("SELECT SUM(a.id + b.id + c.id) FROM {t} a, {t} b, {t} c");
        let error = store.session.query(&endless).await.err().expect("it runs out of time");
        assert_eq!(error.fault, Fault::Outage, "{error}");
        let running = flavor.pick(
            "SELECT pid FROM pg_stat_activity WHERE state = 'active' AND pid <> pg_backend_pid() AND query",
            "SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID() AND info",
            "",
        );
        let running = format!("{running} LIKE '%SUM(a.id%{{t}}%'");
        await_value("statements left running", 0, async || rig.sql(&running).await.len()).await;
    }
}
