//! The outbox in its database. Each method is a whole operation; no transaction outlives a call.

mod backlog;
mod connection;
mod error;
mod insert;
mod lease;
mod migrate;
mod migration_plan;
mod read;
mod schema;
mod settle;
mod sql;
mod sweep;
mod wake;

use std::sync::Arc;

pub use error::{Fault, StoreError};
pub use insert::NewRow;
pub use lease::{Lease, Term};
pub use migrate::Migrated;
pub use migration_plan::script_for_new_table;
pub use read::Fetched;
pub use wake::Woken;

use crate::config::DatabaseSettings;
use connection::{Row, Session};
use sql::Sql;

type Result<T> = std::result::Result<T, StoreError>;

/// One connection to one outbox. It connects when first used, and again after any error.
pub struct Store {
    session: Session,
    sql: Option<Arc<Sql>>,
}

impl Store {
    pub fn new(settings: &DatabaseSettings) -> Self {
        Self { session: Session::new(settings.clone()), sql: None }
    }

    /// The words for this table, once its schema is known to be ours.
    async fn sql(&mut self) -> Result<Arc<Sql>> {
        match &self.sql {
            Some(sql) if self.session.is_connected() => Ok(sql.clone()),
            _ => {
                self.sql = None;
                let schema = schema::inspect(&mut self.session).await?;
                Ok(self.sql.insert(Arc::new(schema.into_current()?)).clone())
            }
        }
    }

    async fn query(&mut self, statement: impl FnOnce(&Sql) -> String) -> Result<Vec<Row>> {
        let sql = self.sql().await?;
        self.session.query(&statement(&sql)).await
    }

    pub async fn close(self) {
        self.session.close().await;
    }
}
