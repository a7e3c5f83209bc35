//! The table `<table>_relay_log` of an outbox or an inbox, which has one entry for each action of an operator.
//! It is not called `_audit`, since applications often have such a table of their own.

use std::time::Duration;

use super::schema::{CheckedSession, Shape};
use super::session::{Database, Priority, one};
use super::sql::{Sql, Table};
use super::{INBOX, OUTBOX, Result};
use crate::domain::audit::{Action, Actor, Choice, Outcome};
use crate::domain::row::Micros;

/// Each new entry deletes those that lie this far back.
const MAX_ENTRIES: i64 = 10_000;
const MAX_ERROR_CHARS: usize = 1000;

pub struct AuditLog {
    session: CheckedSession,
    table: Table,
    /// Inboxes that share a table share its audit. An entry without a queue concerns them all.
    queue: Option<String>,
}

#[derive(Clone, Copy)]
pub struct AuditRequest {
    /// An entry's id.
    pub before: Option<i64>,
    pub older_than: Option<Duration>,
    pub limit: u64,
}

/// An entry as it is stored. Its words stay text, since a later release may know more actions.
pub struct AuditRow {
    pub id: i64,
    pub began_at: Micros,
    pub queue: Option<String>,
    pub actor: String,
    pub via: String,
    pub action: String,
    /// A JSON object.
    pub choice: String,
    pub matched: Option<u64>,
    pub row_count: u64,
    pub outcome: String,
    pub error: Option<String>,
}

impl AuditLog {
    pub fn of_outbox(database: &Database) -> Self {
        Self::new(database, &OUTBOX, None)
    }

    /// Of one queue, or of the whole table.
    pub fn of_inbox(database: &Database, queue: Option<&str>) -> Self {
        Self::new(database, &INBOX, queue)
    }

    fn new(database: &Database, shape: &'static Shape, queue: Option<&str>) -> Self {
        let session = CheckedSession::new(database, Priority::Side, shape);
        let table = session.unchecked.table.sibling("relay_log");
        Self { session, table, queue: queue.map(Into::into) }
    }

    /// Fails unless the outbox or inbox has been migrated.
    pub async fn check_schema(&self) -> Result<()> {
        self.session.schema().await.map(drop)
    }

    /// Fails unless this user could record an action from its start to its end.
    pub async fn check_access(&self) -> Result<()> {
        let nothing = "DELETE FROM {table} WHERE 1 = 0; UPDATE {table} SET row_count = 0 WHERE 1 = 0; \
            INSERT INTO {table} SELECT * FROM {table} WHERE 1 = 0";
        self.session.query::<()>(self.table.fill(nothing)).await.map(drop)
    }

    /// Adds an unfinished entry, and gives its id.
    pub async fn begin(
        &self,
        actor: &Actor,
        action: Action,
        choice: &Choice,
        matched: Option<u64>,
    ) -> Result<i64> {
        let t = &self.table;
        let insert = sql!(
            "INSERT INTO {t} (began_at, queue, actor, via, action, choice, matched, outcome) \
             VALUES ({now}, {queue}, {actor}, '{via}', '{action}', {choice}, {matched}, '{outcome}')",
            t,
            now = t.now_micros,
            queue = self.queue.as_ref().map_or(Sql::of("NULL"), |queue| t.text(queue)),
            actor = t.text(&actor.name),
            via = <&str>::from(actor.via),
            action = <&str>::from(action),
            choice = t.text(serde_json::json!(choice).to_string()),
            matched = matched.map_or(Sql::of("NULL"), Sql::of),
            outcome = <&str>::from(Outcome::Unfinished),
        );
        let id: i64 = one(self.session.query(t.giving_id.of(insert)).await?)?;
        let trim = sql!("DELETE FROM {t} WHERE id <= {oldest}", t, oldest = id - MAX_ENTRIES);
        self.session.query::<()>(trim).await?;
        Ok(id)
    }

    /// Notes how far an action has come, or how it ended.
    pub async fn update(
        &self,
        id: i64,
        rows: u64,
        outcome: Outcome,
        error: Option<&str>,
    ) -> Result<()> {
        let t = &self.table;
        let storable = |text: &str| {
            t.text(String::from_iter(text.chars().filter(|it| *it != '\0').take(MAX_ERROR_CHARS)))
        };
        let update = sql!(
            "UPDATE {t} SET row_count = {rows}, outcome = '{outcome}', error = {error} WHERE id = {id}",
            t,
            rows,
            outcome = <&str>::from(outcome),
            error = error.map_or(Sql::of("NULL"), storable),
            id
        );
        self.session.query::<()>(update).await.map(drop)
    }

    /// Newest first.
    pub async fn read(&self, request: AuditRequest) -> Result<Vec<AuditRow>> {
        let AuditRequest { before, older_than, limit } = request;
        let began_before = match older_than {
            Some(age) => self.session.ago(age).await?,
            None => Micros::MAX,
        };
        let columns = columns!(AuditRow {
            id,
            began_at,
            queue,
            actor,
            via,
            action,
            choice,
            matched,
            row_count,
            outcome,
            error
        });
        let rest = sql!(
            "{t} WHERE id < {before} AND began_at < {began_before} AND {scope} ORDER BY id DESC LIMIT {limit}",
            began_before,
            t = self.table,
            before = before.unwrap_or(i64::MAX),
            scope = self.scope(),
            limit
        );
        self.session.query(columns.from(rest)).await
    }

    /// The time since this action last changed rows.
    pub async fn micros_since(&self, action: Action) -> Result<Option<Micros>> {
        let newest = sql!(
            "SELECT {now} - began_at FROM {t} WHERE action = '{action}' AND row_count > 0 AND {scope} ORDER BY id DESC LIMIT 1",
            now = self.table.now_micros,
            t = self.table,
            action = <&str>::from(action),
            scope = self.scope()
        );
        Ok(self.session.query(newest).await?.pop())
    }

    fn scope(&self) -> Sql {
        match &self.queue {
            Some(queue) => {
                sql!("(queue IS NULL OR {is_ours})", is_ours = self.table.equals("queue", queue))
            }
            None => Sql::of("1 = 1"),
        }
    }
}
