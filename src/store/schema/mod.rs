//! What each kind of table should look like, and what it does look like.
//!
//! A table grows by numbered steps. A release refuses a table whose history has a higher positive
//! version than it knows. A step that only adds something therefore records its *negative* number,
//! and older releases go on working beside it.

mod leaves;
mod migrate;
mod plan;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use migrate::Migrated;

use super::session::{Database, Priority, Query, Session, one};
use super::sql::{Form, Table};
use super::{ErrorKind, Result, StoreError};
use crate::config::Dialect;
use crate::domain::row::Micros;

/// How soon a running relay notices that `migrate` has added a step.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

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
    /// A column that it adds. History can outlive a table that was restored from before the step.
    pub witness: &'static str,
    /// Lines of `COLUMN <definition>` and `INDEX <definition>`, which are added online if they are
    /// missing. Then statements that are safe to repeat, the last of which records the step.
    pub script: Script,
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

/// Stands in for a future step, in tests.
#[cfg(any(test, feature = "trial-step"))]
pub const TRIAL_STEP: Step =
    Step { version: 9999, name: "trial", witness: "trial", script: script!("trial", "9999_trial") };

/// A table as it is.
pub struct Schema {
    pub table: Table,
    /// Types by column name. Empty if there is no table.
    pub columns: BTreeMap<String, String>,
    recorded: Vec<i64>,
    seen_at: Instant,
    shape: &'static Shape,
}

impl Shape {
    pub async fn inspect(&'static self, session: &Session) -> Result<Schema> {
        let (table, history) = (session.table.clone(), session.table.history());
        let (columns, mut recorded) = (columns(session, &table).await?, Vec::new());
        if !self::columns(session, &history).await?.is_empty() {
            recorded = session.query(sql!("SELECT version FROM {history}", history)).await?;
        }
        let (name, known) = (&table.name, self.steps.last().map_or(0, |step| step.version));
        if let Some(version) = recorded.iter().max().filter(|version| **version > known) {
            let cause = format!(
                "table {name} has schema version {version}, and this release knows up to {known}"
            );
            return Err(StoreError::setup(cause, "upgrade outbox-relay"));
        }
        Ok(Schema { table, columns, recorded, seen_at: Instant::now(), shape: self })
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

impl Schema {
    fn is_recorded(&self, step: &Step) -> bool {
        self.recorded.contains(&step.version) || self.recorded.contains(&-step.version)
    }

    pub fn has(&self, step: &Step) -> bool {
        self.is_recorded(step) && self.columns.contains_key(step.witness)
    }

    pub fn missing_steps(&self) -> impl Iterator<Item = &'static Step> {
        self.shape.steps.iter().filter(|step| !self.has(step))
    }

    fn require(&self, step: &Step) -> Result<()> {
        const NOT_MIGRATED: &str = "is not migrated";
        let problem = match step.version {
            _ if self.has(step) => return Ok(()),
            _ if self.columns.is_empty() => "does not exist, or this user may not see it".into(),
            _ if self.is_recorded(step) => format!(
                "{NOT_MIGRATED}: its column {} is gone, as after a migration tool's changes",
                step.witness
            ),
            // Only a table that could be adopted has an excuse for looking different.
            1 if self.shape.base.is_none() => {
                (self.shape.check)(self).map(|()| NOT_MIGRATED.into())?
            }
            1 => NOT_MIGRATED.into(),
            _ => format!("lacks {step}"),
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

/// A session that runs nothing until it has seen that its table is ours. It looks again whenever
/// it may have come to another server.
pub struct CheckedSession {
    pub unchecked: Session,
    shape: &'static Shape,
    seen: Mutex<Option<(u64, Arc<Schema>)>>,
}

impl CheckedSession {
    pub fn new(database: &Database, priority: Priority, shape: &'static Shape) -> Self {
        Self { unchecked: Session::new(database, priority), shape, seen: Mutex::default() }
    }

    fn seen(&self) -> MutexGuard<'_, Option<(u64, Arc<Schema>)>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What needs a later step calls this first. It works as soon as `migrate` has run.
    pub async fn require(&self, step: &Step) -> Result<Arc<Schema>> {
        let (generation, seen) = (self.unchecked.generation(), self.seen().clone());
        let is_fresh = |it: &Schema| {
            it.missing_steps().next().is_none() || it.seen_at.elapsed() < RECHECK_INTERVAL
        };
        if let Some((_, schema)) =
            seen.filter(|(at, it)| *at == generation && it.has(step) && is_fresh(it))
        {
            return Ok(schema);
        }
        let schema = Arc::new(self.shape.inspect(&self.unchecked).await?);
        *self.seen() = Some((generation, schema.clone()));
        schema.require(step).map(|()| schema)
    }

    pub async fn schema(&self) -> Result<Arc<Schema>> {
        self.require(&self.shape.steps[0]).await
    }

    /// Names the steps that `migrate` would add.
    pub async fn missing_steps(&self) -> Result<Vec<String>> {
        Ok(self.schema().await?.missing_steps().map(ToString::to_string).collect())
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
        self.seen().take_if(|_| result.as_ref().is_err_and(|error| error.kind == ErrorKind::Setup));
        result
    }
}
