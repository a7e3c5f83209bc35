//! Runs a plan: one process at a time, and without holding up the application.

use std::time::{Duration, Instant};

use super::plan::{Survey, plan, script};
use super::{Shape, columns, indexes, leaves, unseen_routines};
use crate::config::{DatabaseSettings, Dialect};
use crate::store::session::{Database, Priority, Session, one};
use crate::store::sql::{Sql, Table};
use crate::store::{ErrorKind, Result, StoreError};

/// Rebuilding a large MySQL table takes long, but not this long.
const STEP_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// How long to go on retrying behind open transactions.
const PATIENCE: Duration = Duration::from_secs(600);
/// Lets the inserts that queued behind a waiting `ALTER` through.
const PAUSE: Duration = Duration::from_millis(500);
const MAX_COLLISIONS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Migrated {
    Created,
    Adopted,
    Upgraded,
    Unchanged,
}

impl Shape {
    /// The SQL that `migrate` would run.
    pub async fn missing_script(&'static self, database: &Database) -> Result<String> {
        Ok(script(&self.plan(&Session::new(database, Priority::Side)).await?.1))
    }

    /// The suffixes of the routines that are gone, as after a restore from a dump without them.
    pub async fn lost_routines(&'static self, session: &Session) -> Result<Vec<&'static str>> {
        let all = Vec::from_iter(self.steps.iter().flat_map(|step| step.routines).copied());
        let mut lost = Vec::new();
        for suffix in unseen_routines(session, &all).await? {
            // MySQL also hides a routine on which the user has no right. Without its arguments, a call does nothing.
            let call = session.table.sibling(suffix).fill("CALL {table}()");
            if session.table.dialect != Dialect::Mysql
                || session.query::<()>(call).await.is_err_and(|error| error.is_unknown_to_mysql())
            {
                lost.push(suffix);
            }
        }
        Ok(lost)
    }

    pub async fn migrate(&'static self, settings: &DatabaseSettings) -> Result<Migrated> {
        // The lock lasts as long as its connection, and steps change the settings of theirs.
        let databases = [settings; 2].map(Database::creating);
        let [locking, session] = databases.each_ref().map(|it| Session::new(it, Priority::Side));
        lock(&locking, settings.timeout).await?;
        let mut blocked_since = None;
        let mut collisions = 0;
        let result = loop {
            match self.attempt(&session, settings.timeout).await {
                Err(error)
                    if error.kind == ErrorKind::AlreadyExists && collisions < MAX_COLLISIONS =>
                {
                    collisions += 1
                }
                Err(error) if error.kind == ErrorKind::Locked => {
                    let since = blocked_since.get_or_insert_with(|| {
                        tracing::info!("waiting for open transactions on the table to end");
                        Instant::now()
                    });
                    if since.elapsed() > PATIENCE {
                        let remedy = "end the long transactions on the table and migrate again";
                        break Err(error.with_remedy(remedy));
                    }
                }
                result => break result,
            }
            tokio::time::sleep(PAUSE).await;
        };
        futures_util::future::join_all(databases.iter().map(Database::close)).await;
        result
    }

    async fn attempt(&'static self, session: &Session, timeout: Duration) -> Result<Migrated> {
        // SQLite's DDL is transactional, and its write lock is the migration's lock.
        let is_sqlite = session.table.dialect == Dialect::Sqlite;
        if is_sqlite {
            session.query::<()>(Sql::of("BEGIN IMMEDIATE")).await?;
        }
        let (outcome, statements) = self.plan(session).await?;
        if outcome != Migrated::Created && !statements.is_empty() {
            refuse_during_a_rebuild(session).await?;
        }
        // Making a table takes no time. What follows may have to wait for the application.
        let mut first_deadline = (outcome == Migrated::Created).then_some(timeout);
        for statement in statements.into_iter().chain(is_sqlite.then(|| Sql::of("COMMIT"))) {
            session.run::<()>(statement, first_deadline.take().unwrap_or(STEP_TIMEOUT)).await?;
        }
        Ok(outcome)
    }

    async fn plan(&'static self, session: &Session) -> Result<(Migrated, Vec<Sql>)> {
        let schema = self.inspect(session).await?;
        let table = &session.table;
        if !schema.columns.is_empty() {
            (self.check)(&schema)?;
        }
        let outcome = match schema.first_missing_step().map(|step| step.version) {
            Some(1) if schema.columns.is_empty() || self.base.is_none() => Migrated::Created,
            Some(1) => Migrated::Adopted,
            Some(_) => Migrated::Upgraded,
            None => Migrated::Unchanged,
        };
        let mut survey = Survey { indexes: indexes(session).await?, ..Survey::default() };
        survey.leaves = leaves::find(session).await?;
        if let Some(base) = &self.base
            && schema.missing_marker(&self.steps[0]).is_none()
        {
            if outcome == Migrated::Adopted {
                let sign = table.fill(base.sign_of_adoption);
                survey.was_adopted = !session.run::<()>(sign, STEP_TIMEOUT).await?.is_empty();
            }
            // If the lease cannot be read, the statement that makes it finds out why.
            survey.lacks_lease = schema.lease_columns.is_empty()
                || !session
                    .query::<()>(table.fill("SELECT id FROM {lease}"))
                    .await
                    .is_ok_and(|it| !it.is_empty());
        }
        let done_steps = self.steps.iter().filter(|step| schema.has(step));
        for suffix in done_steps.flat_map(|step| step.side_tables) {
            if is_gone(session, &table.sibling(suffix)).await? {
                survey.lost_parts.push(suffix);
            }
        }
        if outcome != Migrated::Created {
            survey.lost_parts.extend(self.lost_routines(session).await?);
        }
        let statements = plan(&schema, &survey);
        let adds_something = outcome == Migrated::Unchanged
            && (self.extra_indexes.is_some() || !survey.lost_parts.is_empty())
            && !statements.is_empty();
        Ok((if adds_something { Migrated::Upgraded } else { outcome }, statements))
    }
}

/// MySQL's catalogue also leaves out a table on which the user has no right. Only a query tells the two apart.
async fn is_gone(session: &Session, table: &Table) -> Result<bool> {
    if !columns(session, table).await?.is_empty() {
        return Ok(false);
    }
    if table.dialect != Dialect::Mysql {
        return Ok(true);
    }
    let read = session.query::<()>(table.fill("SELECT 1 FROM {table} WHERE 1 = 0")).await;
    Ok(read.is_err_and(|error| error.is_unknown_to_mysql()))
}

/// Such a tool copies the columns that it saw at its start, so its swap would drop ours, with their values.
async fn refuse_during_a_rebuild(session: &Session) -> Result<()> {
    let table = &session.table;
    let copies = session.query::<String>(table.fill(table.catalogue.rebuilt_copy)).await?;
    copies.first().map_or(Ok(()), |copy| {
        Err(StoreError::setup(
            format!(
                "table {} is being rebuilt as {copy}, by pt-online-schema-change or gh-ost",
                table.name
            ),
            "migrate once that has ended, or drop the copy if the tool has left it behind",
        ))
    })
}

/// Waits for other migrations of this table.
async fn lock(session: &Session, deadline: Duration) -> Result<()> {
    let lock = session.table.catalogue.migration_lock;
    let mut has_waited = false;
    while !lock.is_empty() && !one::<bool>(session.run(session.table.fill(lock), deadline).await?)?
    {
        if !std::mem::replace(&mut has_waited, true) {
            tracing::info!("waiting for another migration of this table");
        }
        tokio::time::sleep(PAUSE / 5).await;
    }
    Ok(())
}
