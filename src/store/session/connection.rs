//! A connection to any of the databases, with a deadline on every wait.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use sqlx::{
    AssertSqlSafe, Connection as _, MySqlConnection, PgConnection, SqliteConnection, raw_sql,
};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::file::OpenFile;
use super::hosts::Host;
use super::row::{DriverRow, Query, Row};
use crate::store::sql::{Form, Sql};
use crate::store::{ErrorKind, Result, StoreError};

pub const CLOSE_TIMEOUT: Duration = Duration::from_millis(200);

/// A server goes on with a statement whose client has left, so retries would pile up on it.
/// MySQL and MariaDB each skip the other's comment.
const MYSQL_DEADLINE: Form =
    Form("SET /*!50708 max_execution_time = ? */ /*M! max_statement_time = ? / 1000 */; ");

pub struct Connection {
    /// Boxed, like the work of opening it, since it would swell every future that runs a statement.
    driver: Box<Driver>,
    /// MySQL only: the deadline that it was last given.
    server_deadline: Option<Duration>,
    pub attachment: Attachment,
    /// PostgreSQL only: the server has refused to tell its timeline.
    pub hides_timeline: bool,
    _tunnel: Option<DropGuard>,
}

/// What a pool's connection leads to.
pub enum Attachment {
    None,
    Server {
        host: Host,
        /// When the server last showed that it is fit.
        checked_at: Instant,
    },
    File(Arc<OpenFile>),
}

pub enum Driver {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(SqliteConnection),
}

impl Connection {
    pub fn new(driver: Driver, tunnel: Option<DropGuard>) -> Self {
        Self {
            driver: Box::new(driver),
            server_deadline: None,
            attachment: Attachment::None,
            hides_timeline: false,
            _tunnel: tunnel,
        }
    }

    /// Decodes each row as it comes, so that the driver's copies do not pile up.
    pub async fn run<T>(&mut self, mut query: Query<T>, deadline: Duration) -> Result<Vec<T>> {
        if matches!(*self.driver, Driver::Mysql(_)) && self.server_deadline != Some(deadline) {
            query.text = Sql::join([MYSQL_DEADLINE.of(milliseconds(deadline)), query.text], "");
            self.server_deadline = Some(deadline);
        }
        within(deadline, ErrorKind::TimedOut, self.driver.run(query)).await
    }

    /// Ends what a rejected statement left open, and says whether the connection can go on. Finding
    /// the row at fault takes many statements, too many to connect anew for each.
    pub async fn recover(&mut self, deadline: Duration) -> bool {
        let reset = match *self.driver {
            Driver::Mysql(_) => {
                "ROLLBACK; UNLOCK TABLES; SET sql_mode = 0, time_zone = '+00:00', wait_timeout = DEFAULT"
            }
            // The server has rolled back by itself, unless the text began a transaction.
            Driver::Postgres(_) => "SELECT 1",
            Driver::Sqlite(_) => "SAVEPOINT open; ROLLBACK",
        };
        self.run::<()>(Sql::of(reset).into(), deadline).await.is_ok()
    }

    /// Says goodbye, which spares the server's log a complaint. Nothing depends on its success.
    pub async fn close(self) {
        let closing = async {
            match *self.driver {
                Driver::Postgres(connection) => connection.close().await,
                Driver::Mysql(connection) => connection.close().await,
                Driver::Sqlite(connection) => connection.close().await,
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, Box::pin(closing)).await;
    }
}

impl Driver {
    pub async fn run<T>(&mut self, Query { text, decode }: Query<T>) -> Result<Vec<T>> {
        let statements = raw_sql(AssertSqlSafe(text.into_string()));
        let mut rows = match self {
            Self::Postgres(connection) => {
                statements.fetch(connection).map_ok(DriverRow::Postgres).boxed()
            }
            Self::Mysql(connection) => {
                statements.fetch(connection).map_ok(DriverRow::Mysql).boxed()
            }
            Self::Sqlite(connection) => {
                statements.fetch(connection).map_ok(DriverRow::Sqlite).boxed()
            }
        };
        let mut decoded = Vec::new();
        while let Some(row) = rows.try_next().await? {
            decoded.push(decode(&Row::new(row))?);
        }
        Ok(decoded)
    }
}

/// At most what every server takes.
pub fn milliseconds(deadline: Duration) -> u128 {
    deadline.as_millis().min(i32::MAX as u128)
}

pub async fn within<T>(
    deadline: Duration,
    kind: ErrorKind,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    timeout(deadline, work).await.unwrap_or_else(|_| {
        let waited = humantime::format_duration(deadline);
        let error = StoreError::new(kind, format!("database: no answer within {waited}"));
        Err(error.with_remedy("check the network and the server's load"))
    })
}
