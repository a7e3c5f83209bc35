//! What each kind of table should look like, and what it does look like.
//!
//! A table grows by numbered steps, and a binary works only on a table that has all of its steps. It also
//! refuses a table whose history has a higher positive version than it knows. A step that only adds
//! something records its *negative* number, so that instances can be replaced after `migrate` has run.

mod leaves;
mod migrate;
mod plan;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use migrate::Migrated;

use super::session::{Database, Priority, Query, Session, one};
use super::sql::{Form, Sql, Table};
use super::{ErrorKind, Result, StoreError};
use crate::config::Dialect;
use crate::domain::row::Micros;
use crate::sync::locked;

/// A file in `migrations/`, in each dialect.
pub type Script = fn(Dialect) -> &'static str;

macro_rules! script {
    ($folder:literal, $file:literal) => {
        |dialect| match dialect {
            $crate::config::Dialect::Postgres => script!(@read $folder "postgres" $file),
            $crate::config::Dialect::Mysql => script!(@read $folder "mysql" $file),
            $crate::config::Dialect::Sqlite => script!(@read $folder "sqlite" $file),
        }
    };
    (@read $($part:literal)+) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/migrations" $(, "/", $part)+, ".sql"))
    };
}

/// A kind of table.
pub struct Shape {
    /// What errors call it, and what they advise if it is not there.
    pub noun: &'static str,
    pub remedy: &'static str,
    pub steps: &'static [Step],
    /// Refuses to migrate a table that is not of this kind.
    pub check: fn(&Schema) -> Result<()>,
    /// If the first step builds on a table that an application may already have.
    pub base: Option<Base>,
    /// Lines of `INDEX <definition>` that are wanted too. No step records them.
    pub extra_indexes: Option<Script>,
}

#[derive(Clone)]
pub struct Step {
    pub version: i64,
    pub name: &'static str,
    pub marker: Marker,
    /// The suffixes of the tables that it adds and that delivery can do without. Their own statements fail
    /// if they are gone, and `migrate` makes them again.
    pub side_tables: &'static [&'static str],
    /// The suffixes of the routines that it installs, on a server. `migrate` makes those again too.
    pub routines: &'static [&'static str],
    /// Lines of `COLUMN <definition>`, `LEASE COLUMN <definition>` and `INDEX <definition>`, which are added
    /// online if they are missing, and of `IF EXISTING <statement>`, which a new table does without, and which
    /// run again if the lease is lost. Then statements that are safe to repeat, the last of which records the step.
    pub script: Script,
}

/// A column whose presence shows that a step is really there. The history alone does not, since it can
/// outlive a table that was restored from before the step.
#[derive(Clone, Copy)]
pub enum Marker {
    Column(&'static str),
    LeaseColumn(&'static str),
    /// The step only adds side tables.
    None,
}

#[derive(Clone, Copy)]
pub struct Base {
    /// Makes it, with the first step's columns at `{additions}`.
    pub create: Script,
    /// Runs once, within the first step, on a table that was there before.
    pub adopt: Script,
    /// Finds a row if that has been done, even though the history is lost.
    pub sign_of_adoption: &'static str,
}

/// A table as it is.
pub struct Schema {
    pub table: Table,
    /// Types by column name. Empty if there is no table.
    pub columns: BTreeMap<String, String>,
    /// The same for its table of leases, which MySQL hides from a user who has no right on it.
    lease_columns: BTreeMap<String, String>,
    recorded: Vec<i64>,
    shape: &'static Shape,
}

impl Shape {
    pub async fn inspect(&'static self, session: &Session) -> Result<Schema> {
        let table = session.table.clone();
        let history = table.history();
        let lease_columns = columns(session, &table.sibling("lease")).await?;
        let columns = columns(session, &table).await?;
        let mut recorded = Vec::new();
        if !self::columns(session, &history).await?.is_empty() {
            recorded = session.query(sql!("SELECT version FROM {history}", history)).await?;
        }
        let name = &table.name;
        let known = self.steps.last().map_or(0, |step| step.version);
        if let Some(version) = recorded.iter().max().filter(|version| **version > known) {
            let cause = format!(
                "table {name} has schema version {version}, and this release knows up to {known}"
            );
            return Err(StoreError::setup(cause, "upgrade outbox-relay"));
        }
        Ok(Schema { table, columns, lease_columns, recorded, shape: self })
    }
}

/// Of a type as `columns` names it.
pub fn is_time(kind: &str) -> bool {
    kind.starts_with("date") || kind.starts_with("timestamp")
}

pub struct IndexHead {
    pub name: String,
    /// Its first column.
    pub head: String,
    /// Its other columns, with commas.
    pub tail: String,
    pub is_unique: bool,
    pub only_where: String,
}

pub async fn index_heads(session: &Session, table: &Table) -> Result<Vec<IndexHead>> {
    let columns = columns!(IndexHead { name, head, tail, is_unique, only_where });
    session.ask_about(table, columns, table.catalogue.index_heads).await
}

/// Whether each is valid, which an interrupted concurrent build is not.
pub async fn indexes(session: &Session) -> Result<BTreeMap<String, bool>> {
    let columns = columns! { name: String, is_valid: bool }.map(|it| (it.name, it.is_valid));
    Ok(session.ask(columns, session.table.catalogue.indexes).await?.into_iter().collect())
}

/// The columns that the database fills with rising numbers.
pub async fn counters(session: &Session, table: &Table) -> Result<Vec<String>> {
    session.query(table.fill(table.catalogue.counters)).await
}

/// Fails for a table that ignores rollbacks, or that a crash empties.
pub async fn require_safe_storage(session: &Session, table: &Table) -> Result<()> {
    let columns = columns! { unsafe_storage: Option<String> };
    let found = session.ask_about(table, columns, table.catalogue.storage).await?.pop();
    let Some(storage) = found.and_then(|it| it.unsafe_storage) else { return Ok(()) };
    let (harm, change) = match table.dialect {
        Dialect::Postgres => ("a crash empties it", "SET LOGGED"),
        _ => (
            "that engine is not transactional: it keeps rows that were rolled back",
            "ENGINE = InnoDB",
        ),
    };
    let name = &table.name;
    Err(StoreError::setup(
        format!("table {name} is {storage}, and {harm}"),
        &format!("ALTER TABLE {name} {change}"),
    ))
}

/// The expression that splits the table, if it is partitioned.
pub async fn partitioning(session: &Session, table: &Table) -> Result<Option<String>> {
    Ok(session.query(table.fill(table.catalogue.partitioning)).await?.pop())
}

pub async fn columns(session: &Session, table: &Table) -> Result<BTreeMap<String, String>> {
    let query = columns! { name: String, kind: String };
    let columns = session.ask_about(table, query, table.catalogue.columns).await?;
    Ok(columns.iter().map(|it| (it.name.to_lowercase(), it.kind.to_lowercase())).collect())
}

/// Those of the routines that this user cannot see.
async fn unseen_routines(
    session: &Session,
    suffixes: &[&'static str],
) -> Result<Vec<&'static str>> {
    let table = &session.table;
    if table.catalogue.routines.is_empty() || suffixes.is_empty() {
        return Ok(Vec::new());
    }
    let names: Vec<String> = session.query(table.fill(table.catalogue.routines)).await?;
    let is_unseen = |suffix: &&str| !names.contains(&table.name.sibling(suffix).name);
    Ok(suffixes.iter().copied().filter(is_unseen).collect())
}

impl Schema {
    /// One of an outbox's own time columns, which in an adopted table may have no zone.
    pub fn as_instant(&self, column: &'static str) -> Sql {
        match self.columns.get(column).map(String::as_str) {
            Some("datetime") => self.table.zoneless_in_utc.of(column),
            _ => Sql::of(column),
        }
    }

    /// Whether `migrate` has ever run this step, whatever has become of its columns.
    pub fn has_had_step(&self, version: i64) -> bool {
        self.recorded.contains(&version) || self.recorded.contains(&-version)
    }

    fn is_recorded(&self, step: &Step) -> bool {
        self.has_had_step(step.version)
    }

    /// The marker of a step, if it is known to be missing.
    fn missing_marker(&self, step: &Step) -> Option<&'static str> {
        match step.marker {
            Marker::Column(name) => Some(name).filter(|_| !self.columns.contains_key(name)),
            Marker::LeaseColumn(name) => Some(name).filter(|_| {
                !self.lease_columns.is_empty() && !self.lease_columns.contains_key(name)
            }),
            Marker::None => None,
        }
    }

    fn has(&self, step: &Step) -> bool {
        !self.columns.is_empty() && self.is_recorded(step) && self.missing_marker(step).is_none()
    }

    pub fn first_missing_step(&self) -> Option<&'static Step> {
        self.shape.steps.iter().find(|step| !self.has(step))
    }

    fn require_all_steps(&self) -> Result<()> {
        const NOT_MIGRATED: &str = "is not migrated";
        let Some(step) = self.first_missing_step() else { return Ok(()) };
        let problem = match (self.missing_marker(step), step.version) {
            _ if self.columns.is_empty() => "does not exist, or this user may not see it".into(),
            (Some(column), _) if self.is_recorded(step) => format!(
                "{NOT_MIGRATED}: its column {column} is gone, as after a migration tool's changes"
            ),
            // Only a table that could be adopted has an excuse for looking different.
            (_, 1) if self.shape.base.is_none() => {
                (self.shape.check)(self).map(|()| NOT_MIGRATED.into())?
            }
            (_, 1) => NOT_MIGRATED.into(),
            _ => format!("{NOT_MIGRATED}: it lacks {step}"),
        };
        let Shape { noun, remedy, .. } = self.shape;
        Err(StoreError::setup(format!("{noun} {} {problem}", self.table.name), remedy))
    }
}

impl std::fmt::Display for Step {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "schema step {} ({})", self.version, self.name)
    }
}

/// A session that runs nothing until it has seen that its table is ours, and has every step. It looks
/// again whenever it may have come to another server.
pub struct CheckedSession {
    pub unchecked: Session,
    shape: &'static Shape,
    seen: Mutex<Option<(u64, Arc<Schema>)>>,
}

impl CheckedSession {
    pub fn new(database: &Database, priority: Priority, shape: &'static Shape) -> Self {
        Self { unchecked: Session::new(database, priority), shape, seen: Mutex::default() }
    }

    pub async fn schema(&self) -> Result<Arc<Schema>> {
        let generation = self.unchecked.generation();
        let seen = locked(&self.seen).clone();
        if let Some((_, schema)) = seen.filter(|(seen_in, _)| *seen_in == generation) {
            return Ok(schema);
        }
        let schema = Arc::new(self.shape.inspect(&self.unchecked).await?);
        schema.require_all_steps()?;
        *locked(&self.seen) = Some((generation, schema.clone()));
        Ok(schema)
    }

    /// So long ago, on the database's clock.
    pub async fn ago(&self, age: Duration) -> Result<Micros> {
        let now: Micros =
            one(self.query(Form("SELECT ?").of(&self.unchecked.table.now_micros)).await?)?;
        Ok(now.saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX)))
    }

    pub async fn query<T>(&self, query: impl Into<Query<T>>) -> Result<Vec<T>> {
        self.schema().await?;
        let result = self.unchecked.query(query).await;
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Setup) {
            *locked(&self.seen) = None;
        }
        result
    }
}
