//! Tables of the application's own shape, whose rows are moved into the outbox.

mod check;
mod context;
mod facts;
mod mapping;
mod order;
mod take;

use std::sync::Arc;
use std::time::{Duration, Instant};

use context::Context;
use facts::Facts;
use tokio::sync::{Mutex, OnceCell};

use super::batch::{BatchRead, BatchStatement};
use super::outbox::OutboxTable;
use super::session::{Database, Priority, Query, one};
use super::sql::Sql;
use super::{BacklogCounter, ErrorKind, Result, StoreError};
use crate::config::SourceSettings;
use crate::domain::backlog::{Backlog, SourceBacklog};
use crate::domain::isolator::{Attempt, Isolator, Order, Suspects, Symptom};
use crate::domain::row::{Columns, Unreadable};
use crate::domain::source::{Held, OrderingKeys, SourceKey, SourceRow};

/// How soon a new policy, index or type is noticed.
const FACTS_LIFETIME: Duration = Duration::from_secs(10);
const KEYS_PER_STATEMENT: usize = 1000;
/// How far to search for a row whose ordering key cannot be computed.
const SEARCH_ROWS: usize = 1_000_000;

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
        aside: &[SourceKey],
        held: &Held,
        limit: usize,
    ) -> Result<Vec<SourceKey>> {
        self.query(self.facts().await?.mapping.list(aside, held, limit)).await
    }

    /// A row whose key cannot be computed is left out.
    pub async fn ordering_keys(&self, rows: Vec<SourceRow>) -> Result<OrderingKeys> {
        let (keys, failed) = self.read_ordering_keys(rows).await?;
        // Any other row without a key could pass an earlier one that is set aside.
        match failed.into_iter().find(|it| it.reason.symptom != Symptom::Rejected) {
            Some(suspects) => Err(StoreError::new(ErrorKind::Outage, &*suspects.reason.cause)),
            None => Ok(keys),
        }
    }

    /// One such row fails every statement that compares ordering keys.
    pub async fn rows_with_bad_ordering_keys(
        &self,
        aside: &[SourceKey],
    ) -> Result<Vec<Suspects<SourceRow>>> {
        let keys = self
            .list(aside, &Held::default(), SEARCH_ROWS)
            .await
            .map_err(StoreError::without_values)?;
        let (_, mut failed) = self.read_ordering_keys(SourceRow::listed(keys)).await?;
        failed.retain(|it| it.reason.symptom == Symptom::Rejected);
        Ok(failed)
    }

    async fn read_ordering_keys(
        &self,
        rows: Vec<SourceRow>,
    ) -> Result<(OrderingKeys, Vec<Suspects<SourceRow>>)> {
        let mapping = &self.facts().await?.mapping;
        let read = BatchRead::new(|rows: &[SourceRow]| {
            self.query(mapping.ordering_keys_of(&SourceRow::keys(rows)))
        });
        let (keys, failed) = read.isolate(Attempt::new(rows), KEYS_PER_STATEMENT).await?;
        Ok((keys.into_iter().flatten().collect(), failed))
    }

    /// Reads pending rows as `take` would copy them, in order. One whose values cannot be computed has the cause.
    pub async fn preview(&self, keys: Vec<SourceKey>) -> Result<Vec<Columns>> {
        let mapping = &self.facts().await?.mapping;
        let read = BatchRead::new(|rows: &[SourceRow]| {
            self.query(mapping.preview(&SourceRow::keys(rows)))
        });
        let mut isolator = Isolator::new(Order::AsGiven);
        isolator.push(Attempt::new(SourceRow::listed(keys)));
        let mut previews = Vec::new();
        while let Some(attempt) = isolator.next(usize::MAX) {
            let suspects = match read.attempt(&attempt).await? {
                Ok(rows) => {
                    previews.extend(rows);
                    continue;
                }
                Err(fault) => isolator.failed(attempt, fault, Instant::now()),
            };
            let Some(Suspects { rows, reason, .. }) = suspects else { continue };
            previews.extend(rows.iter().map(|row| {
                let cause = format!("key {}: {}", row.key, reason.cause);
                let unreadable =
                    Unreadable { cause, is_invalid: reason.symptom == Symptom::Rejected };
                Columns { unreadable: Some(unreadable), ..Columns::default() }
            }));
        }
        Ok(previews)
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
