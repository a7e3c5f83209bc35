//! Tables of the application's own shape, whose rows are moved into the outbox.

mod check;
mod context;
mod facts;
mod mapping;
mod order;

use std::sync::Arc;
use std::time::{Duration, Instant};

use context::Context;
use facts::Facts;
pub use mapping::SourceKey;
use tokio::sync::{Mutex, OnceCell};

use super::error::without_values;
use super::outbox::OutboxTable;
use super::sequence::blame_sequence;
use super::session::{Database, Priority, Query, one};
use super::sql::Sql;
use super::{BacklogCounter, ErrorKind, Result, StoreError};
use crate::config::SourceSettings;
use crate::domain::backlog::{Backlog, SourceBacklog};
use crate::domain::bisection::Bisection;
use crate::domain::row::{Columns, Unreadable};
use crate::domain::source_order::Held;

/// How soon a new policy, index or type is noticed.
const FACTS_LIFETIME: Duration = Duration::from_secs(10);
const KEYS_PER_STATEMENT: usize = 1000;
const STILL_PENDING: &str =
    "it is still pending after done; check those two settings, and any trigger or policy";

pub struct SourceTable {
    pub settings: SourceSettings,
    outbox: OutboxTable,
    context: Context,
    /// Set once the server has shown that its zone is UTC.
    server_is_on_utc: OnceCell<()>,
    facts: Mutex<Option<(Instant, Arc<Facts>)>>,
    /// The first pending row, and since when it has been that.
    first: Mutex<Option<(SourceKey, Instant)>>,
}

impl SourceTable {
    pub fn new(database: &Database, settings: &SourceSettings) -> Self {
        let outbox = OutboxTable::new(database, Priority::Side);
        Self {
            settings: settings.clone(),
            context: Context::new(&outbox.table, settings),
            server_is_on_utc: OnceCell::new(),
            outbox,
            facts: Mutex::default(),
            first: Mutex::default(),
        }
    }

    async fn facts(&self) -> Result<Arc<Facts>> {
        let mut known = self.facts.lock().await;
        match known.as_ref().filter(|(at, _)| at.elapsed() < FACTS_LIFETIME) {
            Some((_, facts)) => Ok(facts.clone()),
            None => Ok(known.insert((Instant::now(), self.look_up().await?.into())).1.clone()),
        }
    }

    /// For every statement that has SQL from the settings.
    async fn query<T: 'static>(&self, query: impl Into<Query<T>>) -> Result<Vec<T>> {
        self.outbox.query(self.context.around(query.into())).await
    }

    pub fn named(&self, error: StoreError) -> StoreError {
        error.about(format!("source {}", self.settings.table))
    }

    /// The first pending rows, in order, without those set aside and those of the held ordering keys.
    pub async fn list(
        &self,
        aside: &[&SourceKey],
        held: &Held,
        limit: usize,
    ) -> Result<Vec<SourceKey>> {
        self.query(self.facts().await?.mapping.list(aside, held, limit)).await
    }

    /// Those of the rows whose ordering key cannot be computed, each with the error. One such row
    /// fails every statement that compares ordering keys.
    pub async fn without_ordering_key(
        &self,
        keys: Vec<SourceKey>,
    ) -> Result<Vec<(SourceKey, StoreError)>> {
        let mapping = &self.facts().await?.mapping;
        let mut found = Vec::new();
        let mut parts = Bisection::in_order(keys);
        while let Some(part) = parts.next(KEYS_PER_STATEMENT) {
            match self.query::<()>(mapping.ordering_keys_of(&part)).await {
                Err(error) if error.kind == ErrorKind::Rejected => {
                    let alone = parts.halve(part).into_iter().flatten();
                    found.extend(alone.map(|key| (key, error.clone().without_values())));
                }
                read => drop(read?),
            }
        }
        Ok(found)
    }

    /// Moves all of the rows that are still pending, or none, and gives their number. The error is
    /// `Rejected` if their values do not fit. It is `Aborted`, `Locked` or `TimedOut` if they are at
    /// fault in some way that may pass, and otherwise none of these.
    pub async fn take(&self, keys: &[SourceKey]) -> Result<u64> {
        let of_table = |mut error: StoreError| {
            error.kind = ErrorKind::Outage;
            error
        };
        let mapping = &self.facts().await.map_err(of_table)?.mapping;
        if keys.contains(&SourceKey::Null) {
            let is_gone = self
                .query::<()>(mapping.ordering_keys_of(&[SourceKey::Null]))
                .await
                .map_err(of_table)?
                .is_empty();
            if !is_gone {
                return Err(StoreError::new(
                    ErrorKind::Rejected,
                    "a row without a key cannot be marked done",
                ));
            }
        }
        let attempt = |keys: &[SourceKey]| self.query::<u64>(mapping.take(keys));
        let mut result = attempt(keys).await;
        // The application may have edited a row at that very moment.
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Aborted) {
            result = attempt(keys).await;
        }
        let mut error = match result {
            Ok(taken) => return one(taken),
            Err(error) => blame_sequence(error, &self.outbox.session.unchecked).await,
        };
        if error.kind == ErrorKind::SequenceBehind {
            return Err(error);
        }
        error.cause = without_values(&error.cause);
        match error.kind {
            ErrorKind::Aborted => error.cause = STILL_PENDING.into(),
            ErrorKind::Rejected | ErrorKind::AlreadyExists => error.kind = ErrorKind::Rejected,
            ErrorKind::Locked | ErrorKind::TimedOut => _ = attempt(&[]).await.map_err(of_table)?,
            // A full disk also spares a statement with no row, so these may well be sound.
            _ if error.is_answer() && attempt(&[]).await.is_ok() => error.kind = ErrorKind::Aborted,
            _ => {}
        }
        Err(error)
    }

    /// Reads pending rows as `take` would copy them. One whose values cannot be computed has the cause.
    pub async fn preview(&self, keys: Vec<SourceKey>) -> Result<Vec<Columns>> {
        let mapping = &self.facts().await?.mapping;
        let mut rows = Vec::new();
        let mut parts = Bisection::in_order(keys);
        while let Some(part) = parts.next(usize::MAX) {
            match self.query(mapping.preview(&part)).await {
                Err(error) if error.kind == ErrorKind::Rejected => {
                    rows.extend(parts.halve(part).into_iter().flatten().map(|key| {
                        let cause = format!("key {key}: {}", without_values(&error.cause));
                        let unreadable = Some(Unreadable { cause, is_invalid: true });
                        Columns { unreadable, deliver_at: Some(0), ..Columns::default() }
                    }))
                }
                read => rows.extend(read?),
            }
        }
        Ok(rows)
    }

    /// Empty if the row has none, or that cannot be computed.
    pub async fn ordering_key_of(&self, key: &SourceKey) -> Result<Vec<u8>> {
        match self
            .query(self.facts().await?.mapping.ordering_keys_of(std::slice::from_ref(key)))
            .await
        {
            Err(error) if error.kind == ErrorKind::Rejected => Ok(Vec::new()),
            rows => Ok(rows?.pop().unwrap_or_default()),
        }
    }

    /// The pending rows, and the age of the oldest if that is known.
    pub async fn count(&self) -> Result<(i64, Option<f64>)> {
        let mapping = &self.facts().await?.mapping;
        let table = &mapping.table;
        let age = match &mapping.made_at {
            Some(made_at) => sql!("{now} - MIN({made_at})", now = table.now_micros, made_at),
            None => Sql::of("NULL"),
        };
        let count = columns! { relay_rows: i64 = "COUNT(*)", relay_age: Option<i64> = age };
        let count = count.from(sql!("{table} WHERE {pending}", table, pending = mapping.pending));
        let count = one(self.query(count).await?)?;
        let age = match (count.relay_rows, count.relay_age) {
            (0, _) => Some(0.0),
            (_, Some(micros)) => Some(micros.max(0) as f64 / 1e6),
            (_, None) => self.time_in_first_place().await?,
        };
        Ok((count.relay_rows, age))
    }

    /// Where no column tells a row's age, the first row is at least as old as this.
    async fn time_in_first_place(&self) -> Result<Option<f64>> {
        let now_first = self.list(&[], &Held::default(), 1).await?.pop();
        let mut first = self.first.lock().await;
        if let Some((_, since)) = first.as_ref().filter(|(key, _)| Some(key) == now_first.as_ref())
        {
            return Ok(Some(since.elapsed().as_secs_f64()));
        }
        *first = now_first.map(|key| (key, Instant::now()));
        Ok(None)
    }
}

/// Counts an outbox together with its sources.
pub struct TotalBacklog {
    own: BacklogCounter,
    sources: Vec<SourceTable>,
}

impl TotalBacklog {
    pub fn new(database: &Database, sources: &[SourceSettings]) -> Self {
        let sources = sources.iter().map(|source| SourceTable::new(database, source)).collect();
        Self { own: BacklogCounter::new(database), sources }
    }

    /// A source that cannot be counted has its error in the result.
    pub async fn count(&self) -> Result<Backlog> {
        // The sources first: a row that moves meanwhile is then counted twice, rather than missed.
        let mut sources = Vec::new();
        for source in &self.sources {
            let table = source.settings.table.to_string();
            let count = source.count().await;
            let (pending, age) =
                count.as_ref().map_or((None, None), |(rows, age)| (Some(*rows), *age));
            sources.push(SourceBacklog {
                table,
                pending,
                oldest_pending_seconds: age,
                error: count.err().map(|it| it.to_string()),
            });
        }
        Ok(self.own.count().await?.with_sources(sources))
    }
}
