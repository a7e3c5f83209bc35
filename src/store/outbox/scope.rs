//! Keeps delivery to the few partitions that have pending rows.
//!
//! No statement of the relay's names the time that a table is partitioned by, so each would visit
//! every partition. The scope is the hours of that time in which pending rows lie. A row can be
//! inserted with any time, so one statement does look outside: now and then, and after every list that
//! has keyed rows, since an earlier row of their key may be there.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chrono::DateTime;
use itertools::Itertools;

use super::states::all_pending;
use super::{OutboxTable, mysql};
use crate::config::Dialect;
use crate::store::Result;
use crate::store::schema::{is_time, partitioning};
use crate::store::sql::{Form, Sql, Table, postgres};

const HOUR_MICROS: i64 = 3_600_000_000;
/// The year 9000 or so.
const MAX_HOUR: i64 = 62_000_000;
const MAX_RANGES: usize = 32;
const MIN_LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// How often hours that have emptied are dropped, at most.
const MIN_SURVEY_INTERVAL: Duration = Duration::from_secs(30);
const REST_PER_WORK: u32 = 20;
/// The relay writes these, and would move rows out of the scope.
const CHANGING: [&str; 5] =
    ["update_time", "deliver_at", "next_attempt_at", "dead_at", "discarded_at"];

#[derive(Default)]
pub struct Scope {
    /// `None` if the table is not partitioned by time.
    column: Option<TimeColumn>,
    generation: Option<u64>,
    hours: BTreeSet<i64>,
    next_look: Option<Instant>,
    next_survey: Option<Instant>,
}

pub struct TimeColumn {
    name: String,
    is_date: bool,
    /// The whole of what the table is partitioned by.
    pub expression: String,
}

impl OutboxTable {
    pub(in crate::store) async fn time_column(&self) -> Result<Option<TimeColumn>> {
        let schema = self.session.schema().await?;
        let Some(expression) = partitioning(&self.session.unchecked, &self.table).await? else {
            return Ok(None);
        };
        let mut words = expression.split(|c: char| !c.is_alphanumeric() && c != '_');
        let found = words.find_map(|word| {
            Some((
                word.to_owned(),
                schema.columns.get(word).filter(|kind| is_time(kind))? == "date",
            ))
        });
        Ok(found.map(|(name, is_date)| TimeColumn { name, is_date, expression }))
    }
}

impl Scope {
    /// Finds the hours of all pending rows, if that is due.
    pub async fn survey(&mut self, outbox: &OutboxTable) -> Result<()> {
        let session = &outbox.session.unchecked;
        let started = Instant::now();
        let generation = Some(session.generation());
        if self.generation != generation {
            let column =
                outbox.time_column().await?.filter(|it| !CHANGING.contains(&it.name.as_str()));
            *self = Self { column, generation, ..Self::default() };
            session.set_scope(Sql::default());
        }
        if self.column.is_none() || self.next_survey > Some(started) {
            return Ok(());
        }
        let found = self.hours_of(outbox, all_pending(&outbox.table)).await?;
        // The latest stay, since the next rows are likely to come there.
        self.hours = self.hours.iter().rev().take(2).copied().collect();
        self.add(outbox, found);
        self.next_survey =
            Some(Instant::now() + MIN_SURVEY_INTERVAL.max(started.elapsed() * REST_PER_WORK));
        Ok(())
    }

    /// Says whether the list just made has missed ready rows. A full list ends at `last_id`.
    pub async fn widen(
        &mut self,
        outbox: &OutboxTable,
        has_keys: bool,
        last_id: Option<i64>,
    ) -> Result<bool> {
        let t = &outbox.table;
        let started = Instant::now();
        if self.column.is_none() || (!has_keys && self.next_look > Some(started)) {
            return Ok(false);
        }
        let scope = outbox.session.unchecked.scope();
        if scope.as_str().is_empty() {
            return Ok(false);
        }
        let pending =
            if t.dialect == Dialect::Mysql { Sql::of(mysql::PENDING) } else { t.pending.clone() };
        let bound = last_id.map(|id| sql!("AND id <= {id}", id)).unwrap_or_default();
        let outside = sql!(
            "{pending} AND wake_at = 0 {bound} AND NOT COALESCE(true{scope}, false)",
            pending,
            bound,
            scope
        );
        // There is seldom one, so this only asks whether there is.
        let any = match &self.column {
            Some(column) if t.dialect == Dialect::Postgres => {
                let bounds = ranges(&self.hours, column).flat_map(|(from, to)| [from, to]);
                let arguments = sql!(
                    "{last_id}, '{{{bounds}}}'",
                    last_id = last_id.unwrap_or(i64::MAX),
                    bounds = Sql::join(bounds, ",")
                );
                let is_outside = Form("width_bucket(?, $2::bigint[]) % 2 = 0").of(column.hour(t));
                let any = outbox_sql!(
                    t,
                    "SELECT 1 FROM {table} WHERE {pending} AND wake_at = 0 AND id <= $1::bigint AND {is_outside} LIMIT 1",
                    is_outside
                );
                postgres::with_kept_plan(&any, &arguments)
            }
            _ => outbox_sql!(t, "SELECT 1 FROM {table} {by_due} WHERE {outside} LIMIT 1", outside),
        };
        let is_clear = outbox.query::<()>(any).await?.is_empty();
        self.next_look =
            Some(Instant::now() + MIN_LOOK_INTERVAL.max(started.elapsed() * REST_PER_WORK));
        let found = if is_clear { Vec::new() } else { self.hours_of(outbox, outside).await? };
        if found.is_empty() {
            return Ok(false);
        }
        // If the scope does not hold what it should, no scope at all is the safe one.
        let is_news = found.iter().any(|hour| !self.hours.contains(hour));
        self.add(outbox, if is_news { found } else { vec![0] });
        Ok(true)
    }

    async fn hours_of(&self, outbox: &OutboxTable, condition: Sql) -> Result<Vec<i64>> {
        let (t, Some(column)) = (&outbox.table, &self.column) else { return Ok(Vec::new()) };
        let hour = column.hour(t);
        outbox
            .query(outbox_sql!(
                t,
                "SELECT DISTINCT {hour} FROM {table} {by_due} WHERE {condition}",
                hour,
                condition
            ))
            .await
    }

    fn add(&mut self, outbox: &OutboxTable, hours: Vec<i64>) {
        let Some(column) = &self.column else { return };
        self.hours.extend(hours);
        outbox.session.unchecked.set_scope(condition(&outbox.table, column, &self.hours));
    }
}

impl TimeColumn {
    /// Counted from 1970.
    fn hour(&self, t: &Table) -> Sql {
        let divided = if t.dialect == Dialect::Mysql { "DIV" } else { "/" };
        sql!(
            "{micros} {divided} {HOUR_MICROS}",
            micros = t.micros.of(t.identifier(&self.name)),
            divided,
            HOUR_MICROS
        )
    }
}

/// Each from its first hour to the first that it leaves out. If there are too many, the nearest are joined.
fn ranges(hours: &BTreeSet<i64>, column: &TimeColumn) -> impl Iterator<Item = (i64, i64)> {
    // With the hour or day that follows, so that its first row need not wait for a look outside.
    let span = if column.is_date { 48 } else { 2 };
    let gaps = hours.iter().tuple_windows().map(|(a, b)| b - a - span);
    let bridged = gaps.sorted().rev().nth(MAX_RANGES - 1).unwrap_or(0).max(0);
    let ranges = hours.iter().map(move |hour| (*hour, hour + span));
    ranges.coalesce(move |a, b| if b.0 - a.1 <= bridged { Ok((a.0, b.1)) } else { Err((a, b)) })
}

/// Empty, for no limit, if some row's time is NULL or out of range.
fn condition(t: &Table, column: &TimeColumn, hours: &BTreeSet<i64>) -> Sql {
    if hours.iter().any(|hour| !(1..MAX_HOUR).contains(hour)) {
        return Sql::default();
    }
    let time = |hour: i64| {
        let time =
            DateTime::from_timestamp_micros(hour * HOUR_MICROS).unwrap_or_default().naive_utc();
        t.value(
            format!("{time}{}", if t.dialect == Dialect::Postgres { "+00" } else { "" }).as_bytes(),
        )
    };
    let ranges = ranges(hours, column);
    let column = t.identifier(&column.name);
    let ranges = ranges.map(|(first, last)| {
        sql!(
            "({column} >= {from} AND {column} < {to})",
            column,
            from = time(first),
            to = time(last)
        )
    });
    sql!(
        " AND ({any})",
        any = if hours.is_empty() { Sql::of("false") } else { Sql::join(ranges, " OR ") }
    )
}
