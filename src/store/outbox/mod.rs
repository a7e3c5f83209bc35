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
pub mod backlog;
pub mod fetch;
mod id_order;
pub mod list;
pub mod look;
mod mysql;
pub mod scope;
pub mod settle;
pub mod states;
pub mod sweep;
mod truncation;
pub mod wake;

use std::borrow::Cow;

use layout::{Layout, OUTBOX};

use super::schema::CheckedSession;
use super::session::{Database, NO_ID, Priority, Query};
use super::sql::{Sql, Table, unindexed};
use super::{ErrorKind, Result, StoreError};
use crate::domain::bisection::Bisection;
use crate::domain::progress::{NO_EFFECT, Unwritable};

/// Keeps each write short, and its id list within what MySQL plans as lookups.
const IDS_PER_WRITE: usize = 2000;
/// Of the halves that a search for rows at fault tries, this many may keep it waiting.
const MAX_WAITS: u32 = 16;

pub struct OutboxTable {
    pub(super) session: CheckedSession,
    pub(super) table: Layout,
    reader: tokio::sync::Mutex<list::Memory>,
    id_order: tokio::sync::Mutex<id_order::Memory>,
    truncation: tokio::sync::Mutex<truncation::Memory>,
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
            reader: Default::default(),
            id_order: Default::default(),
            truncation: Default::default(),
        }
    }

    /// For statements about pending rows only.
    fn scoped(&self) -> Cow<'_, Layout> {
        match self.session.unchecked.scope() {
            scope if scope.as_str().is_empty() => Cow::Borrowed(&self.table),
            scope => Cow::Owned(Layout { scope, ..self.table.clone() }),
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

    /// Changes only the relay's bookkeeping in these rows, so that they no longer meet `before`.
    /// Those that are locked, or refuse it, are found by halving and left out. Gives how many it changed.
    async fn update_each(
        &self,
        mut ids: Vec<i64>,
        assignments: Sql,
        before: Sql,
        is_durable: bool,
    ) -> Result<(usize, Option<Unwritable>)> {
        ids.sort_unstable();
        let t = &self.scoped();
        let assignments = sql!("{assignments}, update_time = update_time", assignments);
        let before = unindexed(before);
        let update = |ids: &[i64]| {
            let rows = Sql::join([&t.ids(ids.iter().copied()), &before], " AND ");
            let statements = Sql::join([t.update(&assignments, &rows), t.select_ids(&rows)], "; ");
            sql!(
                "{start}{transaction}",
                start = if is_durable { t.durably } else { "" },
                transaction = t.transaction.of(statements)
            )
        };
        let total = ids.len();
        let mut parts = Bisection::largest_first(ids);
        let mut waits = 0;
        let mut left_out = Vec::new();
        let mut cause = NO_EFFECT.to_owned();
        while let Some(part) = parts.next(IDS_PER_WRITE) {
            if waits >= MAX_WAITS {
                left_out.extend(part);
                continue;
            }
            match self.query::<i64>(update(&part)).await {
                Ok(unchanged) => left_out.extend(unchanged),
                Err(error) => {
                    let error = blame(error, self.query::<()>(update(&[NO_ID]))).await;
                    match error.kind {
                        ErrorKind::Locked | ErrorKind::TimedOut => waits += 1,
                        ErrorKind::Rejected => {}
                        _ => return Err(error),
                    }
                    cause = error.to_string();
                    left_out.extend(parts.halve(part).into_iter().flatten());
                }
            }
        }
        Ok((total.saturating_sub(left_out.len()), Unwritable::of(left_out.into_iter(), &cause)))
    }
}

/// Finds out whether a statement failed for its rows, which no error code tells for certain. If it
/// works with no row, the error is `Rejected`, `TimedOut` or `Locked`; and otherwise none of these.
async fn blame<T>(
    mut error: StoreError,
    with_no_row: impl Future<Output = Result<T>>,
) -> StoreError {
    if !matches!(error.kind, ErrorKind::Rejected | ErrorKind::Locked | ErrorKind::Crowded) {
        error.kind = match (with_no_row.await, error.kind) {
            (Ok(_), ErrorKind::TimedOut) => ErrorKind::TimedOut,
            (Ok(_), _) => ErrorKind::Rejected,
            (Err(_), ErrorKind::TimedOut) => ErrorKind::Outage,
            (Err(_), kind) => kind,
        };
    }
    // The cause goes to the log too, and a server quotes the value that it rejects.
    if error.kind == ErrorKind::Rejected { error.without_values() } else { error }
}
