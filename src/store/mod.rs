//! The outbox and the inbox in their databases. Each method is a whole operation; no transaction outlives a call.

mod amend;
mod backlog;
mod browse;
mod connection;
mod diagnosis;
mod error;
mod fetch;
mod inbox;
mod insert;
mod lease;
mod list;
mod migrate;
mod migration_plan;
#[cfg(test)]
mod plan_tests;
mod purge;
mod schema;
mod settle;
mod sql;
mod states;
mod sweep;
mod wake;

use std::collections::VecDeque;
use std::sync::Arc;

pub use amend::Amendment;
pub use browse::{Grouping, Match, Summary};
pub use diagnosis::ServerFacts;
pub use error::{Fault, StoreError};
pub use fetch::Fetched;
pub use inbox::InboxStore;
pub use insert::NewRow;
pub use lease::{Lease, Offer, Report, Term};
pub use list::{ListRequest, Listing};
pub use migrate::Migrated;
pub use migration_plan::{script_for_new_inbox, script_for_new_outbox};
pub use purge::Purge;
pub use wake::Woken;

use crate::config::DatabaseSettings;
use connection::{Row, Session};
use sql::Sql;

/// Keeps each write short, and its id list within what MySQL plans as lookups.
const IDS_PER_WRITE: usize = 2000;
const MAX_LOCK_WAITS: u32 = 16;

type Result<T> = std::result::Result<T, StoreError>;

/// One connection to one outbox. It connects when first used, and again after any error.
pub struct Store {
    session: Session,
    sql: Option<Arc<Sql>>,
    last_list: Option<(ListRequest, String)>,
}

impl Store {
    pub fn new(settings: &DatabaseSettings) -> Self {
        Self { session: Session::new(settings.clone()), sql: None, last_list: None }
    }

    /// Gives each statement at most this long.
    pub fn impatient(mut self, deadline: std::time::Duration) -> Self {
        self.session.deadline = self.session.deadline.min(deadline);
        self
    }

    /// The words for this table, once its schema is known to be ours.
    async fn sql(&mut self) -> Result<Arc<Sql>> {
        match &self.sql {
            Some(sql) if self.session.is_connected() => Ok(sql.clone()),
            _ => {
                (self.sql, self.last_list) = (None, None);
                let schema = schema::inspect(&mut self.session).await?;
                Ok(self.sql.insert(Arc::new(schema.into_current()?)).clone())
            }
        }
    }

    async fn query(&mut self, statement: impl FnOnce(&Sql) -> String) -> Result<Vec<Row>> {
        self.query_as(statement, Ok).await
    }

    async fn query_as<T>(
        &mut self,
        statement: impl FnOnce(&Sql) -> String,
        decode: impl Fn(Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        let sql = self.sql().await?;
        self.session.query_as(&statement(&sql), decode).await
    }

    /// Changes only the relay's bookkeeping in these rows. Those that someone else has locked are
    /// found by halving, and left out.
    async fn update_unlocked(
        &mut self,
        mut ids: Vec<i64>,
        assignments: impl Fn(&Sql) -> String,
    ) -> Result<()> {
        ids.sort_unstable();
        let mut batches: VecDeque<&[i64]> = ids.chunks(IDS_PER_WRITE).collect();
        let mut lock_waits = 0;
        while let Some(ids) = batches.pop_front().filter(|_| lock_waits < MAX_LOCK_WAITS) {
            let update = |sql: &Sql| {
                sql.update(
                    &format!("{}, update_time = update_time", assignments(sql)),
                    &sql.id_in(ids.iter().copied()),
                )
            };
            match self.query(update).await {
                Err(error) if error.fault == Fault::Locked => {
                    lock_waits += 1;
                    batches.extend(
                        ids.chunks(ids.len().div_ceil(2)).filter(|half| half.len() < ids.len()),
                    );
                }
                result => drop(result?),
            }
        }
        Ok(())
    }

    pub async fn close(self) {
        self.session.close().await;
    }
}

#[cfg(test)]
impl Store {
    async fn migrated(rig: &testkit::Rig) -> Self {
        let mut store = Self::new(&DatabaseSettings::of(rig));
        store.migrate().await.unwrap();
        store
    }
}

#[cfg(test)]
impl DatabaseSettings {
    fn of(rig: &testkit::Rig) -> Self {
        let (url, table) = (rig.database_url.parse().unwrap(), rig.name.parse().unwrap());
        Self { url, table, password_file: None, timeout: testkit::DEADLINE }
    }
}
