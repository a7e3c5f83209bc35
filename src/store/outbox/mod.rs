//! The relay's statements on the outbox table, and what their handles share.

#[macro_use]
pub mod layout;

/// Declares a handle that needs nothing but the table.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident, $priority:ident) => {
        $(#[$doc])*
        #[derive(Clone)]
        pub struct $name(std::sync::Arc<$crate::store::outbox::OutboxTable>);

        impl $name {
            pub fn new(database: &$crate::store::Database) -> Self {
                let priority = $crate::store::session::Priority::$priority;
                Self($crate::store::outbox::OutboxTable::new(database, priority).into())
            }
        }

        impl std::ops::Deref for $name {
            type Target = $crate::store::outbox::OutboxTable;

            fn deref(&self) -> &Self::Target {
                &self.0
            }
        }
    };
}

pub mod adopt;
mod ages;
pub mod backlog;
pub mod fetch;
mod id_order;
pub mod list;
pub mod look;
mod mysql;
mod partitioned;
pub mod settle;
mod stamp;
pub mod states;
pub mod sweep;
mod truncation;
pub mod update;
pub mod wake;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use layout::{Layout, OUTBOX};

use super::schema::CheckedSession;
use super::session::{Database, Priority, Query};
use super::sql::{NO_ID, Table};
use super::{Result, StoreError, locks};
use crate::domain::partition_hint::PartitionHint;

pub struct OutboxTable {
    pub(super) session: CheckedSession,
    pub(super) table: Layout,
    /// `table` with what the catalogue says of its partitions, and the generation in which it said so.
    layout: Mutex<Option<(u64, Arc<Layout>)>>,
    last_list: Mutex<Option<Arc<list::LastStatement>>>,
    id_order: tokio::sync::Mutex<id_order::Memory>,
    truncation: tokio::sync::Mutex<truncation::Memory>,
    ages: ages::Memory,
}

/// PostgreSQL's row security filters reads and writes, and reports no error.
#[derive(Clone, Copy, Default)]
pub struct RowSecurity {
    /// No policy lets this user see a row.
    hides_all: bool,
    /// No policy lets this user change a row.
    pub forbids_updates: bool,
    /// The policies have conditions, which may hide some rows.
    pub may_hide_some: bool,
}

impl OutboxTable {
    pub(super) fn new(database: &Database, priority: Priority) -> Self {
        let session = CheckedSession::new(database, priority, &OUTBOX);
        Self {
            table: Layout::new(session.unchecked.table.clone()),
            session,
            layout: Default::default(),
            last_list: Default::default(),
            id_order: Default::default(),
            truncation: Default::default(),
            ages: Default::default(),
        }
    }

    pub(super) async fn query<T>(&self, query: impl Into<Query<T>>) -> Result<Vec<T>> {
        self.session.query(query).await
    }

    /// The value of `update_time` for a row that changes now.
    pub(super) async fn update_time(&self) -> Result<&'static str> {
        let [zoned, zoneless] = self.table.update_times;
        let schema = self.session.schema().await?;
        Ok(if schema.columns.get("update_time").is_some_and(|it| it == "datetime") {
            zoneless
        } else {
            zoned
        })
    }

    /// Fails if the table only looks empty.
    pub(super) async fn row_security(&self, table: &Table) -> Result<RowSecurity> {
        let columns = columns!(RowSecurity { hides_all, forbids_updates, may_hide_some });
        let policies =
            self.session.unchecked.ask_about(table, columns, table.catalogue.row_security).await?;
        match policies.first().copied().unwrap_or_default() {
            RowSecurity { hides_all: true, .. } => Err(StoreError::setup(
                format!("row security hides every row of table {} from this user", table.name),
                "add a row-level security policy that lets it select and update all rows, or give it BYPASSRLS",
            )),
            security => Ok(security),
        }
    }

    /// Those of these rows that someone else has locked.
    async fn locked_rows(&self, ids: Vec<i64>, hint: &PartitionHint) -> Result<BTreeSet<i64>> {
        let layout = self.layout().await?;
        let t = layout.within(hint);
        let rows = outbox_sql!(t, "{table} {by_id} WHERE {ids}{hint}", ids = t.ids(ids));
        let question = locks::query(&t, columns! { id: i64 }.map(|it| it.id), rows);
        Ok(locks::locked_ids(self.query(question).await?))
    }
}
