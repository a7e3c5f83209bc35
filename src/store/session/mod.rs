//! Runs one job's statements.
//!
//! Statements travel as plain text, several per round trip. They rely on no state of a PostgreSQL
//! session, so a pooler in transaction mode works.

#[macro_use]
mod row;
mod connection;
mod connector;
mod database;
mod dial;
mod file;
mod hosts;
mod neighbours;
mod pool;
mod role;
mod trust;
mod tunnel;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub use database::{Database, Priority};
pub use hosts::STALE_PRIMARY_REMEDY;
pub use row::{Id, Query};

use self::connector::Place;
use super::sql::{Sql, Table};
use super::{ErrorKind, Result, StoreError};
use crate::config::Dialect;

/// Statements that merely happen to run at a rebuild may finish.
const REBUILD_GRACE: Duration = Duration::from_millis(500);

pub struct Session {
    pub table: Table,
    database: Database,
    priority: Priority,
    has_failed: AtomicBool,
}

impl Session {
    pub fn new(database: &Database, priority: Priority) -> Self {
        let settings = &database.connector().settings;
        let table = Table::new(settings.url.dialect(), &settings.table);
        Self { table, database: database.clone(), priority, has_failed: false.into() }
    }

    /// What was learnt of the server holds for as long as this stays the same.
    pub fn generation(&self) -> u64 {
        self.database.state().generation
    }

    /// The deadline of one statement.
    pub fn timeout(&self) -> Duration {
        self.database.connector().deadline
    }

    /// Runs statements with the relay's isolation level and deadline, and gives all their rows.
    pub async fn query<T>(&self, query: impl Into<Query<T>>) -> Result<Vec<T>> {
        let mut query = query.into();
        let deadline = self.database.connector().deadline;
        if query.text.as_str().is_empty() {
            return Ok(Vec::new());
        }
        let prelude = self.table.prelude.of(connection::milliseconds(deadline));
        query.text = Sql::join([prelude, query.text], "");
        self.run(query, deadline).await
    }

    /// The zone in which the application's sessions start, unless that is UTC.
    pub async fn server_time_zone(&self) -> Result<Option<String>> {
        let question = columns! { name: String, is_utc: bool }
            .within(|_| Sql::of(self.table.catalogue.time_zone));
        let connector = self.database.connector();
        let answer = match (&connector.place, self.table.dialect) {
            // The driver sets its sessions to UTC, and PostgreSQL does not tell them what it would have chosen.
            (Place::Servers(hosts), Dialect::Postgres) => {
                let mut connection =
                    Box::pin(hosts.connect_in_server_zone(connector.deadline)).await?;
                let answer = connection.run(question, connector.deadline).await;
                connection.close().await;
                answer?
            }
            _ => self.query(question).await?,
        };
        Ok(answer.into_iter().find(|it| !it.is_utc).map(|it| it.name))
    }

    /// Asks the catalogue about the table.
    pub async fn ask<T: 'static>(
        &self,
        columns: Query<T>,
        question: &'static str,
    ) -> Result<Vec<T>> {
        self.ask_about(&self.table, columns, question).await
    }

    pub async fn ask_about<T: 'static>(
        &self,
        table: &Table,
        columns: Query<T>,
        question: &'static str,
    ) -> Result<Vec<T>> {
        self.query(columns.within(|_| table.fill(question))).await
    }

    /// Runs statements exactly as given.
    pub async fn run<T>(&self, query: impl Into<Query<T>>, deadline: Duration) -> Result<Vec<T>> {
        let rebuilt = self.database.state().rebuilt.clone();
        let overdue = async {
            rebuilt.cancelled().await;
            tokio::time::sleep(REBUILD_GRACE).await;
        };
        tokio::select! {
            biased;
            result = self.run_on_loan(query.into(), deadline) => result,
            () = overdue, if self.priority == Priority::Delivery => {
                Err(StoreError::new(ErrorKind::TimedOut, "database: no answer while the outbox was stalled"))
            }
        }
    }

    async fn run_on_loan<T>(&self, query: Query<T>, deadline: Duration) -> Result<Vec<T>> {
        let mut loan = self.database.borrow(self.priority).await?;
        let result = self.database.connector().run(loan.connection(), query, deadline).await;
        let failed_before = self.has_failed.swap(result.is_err(), Relaxed);
        if let Err(error) = &result {
            // Unless it goes on, an error from the server may be one row's.
            let may_be_sound =
                matches!(error.kind, ErrorKind::Rejected | ErrorKind::Locked | ErrorKind::Aborted)
                    || (error.is_answer() && !failed_before && !self.database.reconnects_on_errors);
            if !(may_be_sound && loan.connection().recover(deadline).await) {
                // Whatever broke this one has likely broken the idle ones too.
                if error.kind != ErrorKind::Setup {
                    self.database.forget_idle();
                }
                return result;
            }
        }
        self.database.give_back(loan);
        result
    }
}

/// The last row of statements that always give one.
pub fn one<T>(mut rows: Vec<T>) -> Result<T> {
    rows.pop().ok_or_else(|| StoreError::new(ErrorKind::Outage, "database: an answer has no row"))
}
