//! What the statements of delivery need on a table that is partitioned by time: a partition hint as a
//! condition, and on PostgreSQL a way to visit all partitions without planning for each every time.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::DateTime;

use super::OutboxTable;
use super::layout::Layout;
use crate::config::Dialect;
use crate::domain::partition_hint::{Hour, PartitionHint};
use crate::store::schema::{is_time, partitioning};
use crate::store::session::Query;
use crate::store::sql::{Sql, postgres};
use crate::store::{ErrorKind, Result};
use crate::sync::locked;

const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Clone)]
pub struct TimeColumn {
    name: String,
    is_date: bool,
    /// The whole of what the table is partitioned by.
    pub expression: String,
}

impl OutboxTable {
    /// `None` if the table is not partitioned by time.
    pub(in crate::store) async fn time_column(&self) -> Result<Option<TimeColumn>> {
        let schema = self.session.schema().await?;
        let Some(expression) = partitioning(&self.session.unchecked, &self.table).await? else {
            return Ok(None);
        };
        let mut words = expression.split(|c: char| !c.is_alphanumeric() && c != '_');
        let found = words.find_map(|word| {
            let kind = schema.columns.get(word).filter(|kind| is_time(kind))?;
            Some((word.to_owned(), kind == "date"))
        });
        Ok(found.map(|(name, is_date)| TimeColumn { name, is_date, expression }))
    }

    /// The table's layout, which knows its partitions.
    pub(super) async fn layout(&self) -> Result<Arc<Layout>> {
        let generation = self.session.unchecked.generation();
        let known = locked(&self.layout).clone();
        if let Some((_, layout)) = known.filter(|(seen_in, _)| *seen_in == generation) {
            return Ok(layout);
        }
        let layout =
            Arc::new(Layout { time_column: self.time_column().await?, ..self.table.clone() });
        *locked(&self.layout) = Some((generation, layout.clone()));
        Ok(layout)
    }

    /// Runs a write to these rows within the hint, or without it if any of them is not there.
    pub(super) async fn write_rows(
        &self,
        ids: &[i64],
        hint: &PartitionHint,
        statements: impl Fn(&Layout) -> Sql,
    ) -> Result<Vec<i64>> {
        let whole = self.layout().await?;
        let hinted = whole.within(hint);
        if hinted.is_narrowed() {
            let t = &*hinted;
            let are_any_outside = outbox_sql!(
                t,
                "(SELECT COUNT(*) FROM {table} {by_id} WHERE {ids}{hint}) < {rows}",
                ids = t.ids(ids.iter().copied()),
                rows = ids.len()
            );
            match self.query(Sql::join([t.abort_if.of(are_any_outside), statements(t)], "; ")).await
            {
                Err(error) if error.kind == ErrorKind::Aborted => {}
                result => return result,
            }
        }
        self.query(statements(&whole)).await
    }
}

impl Layout {
    pub fn is_partitioned(&self) -> bool {
        self.time_column.is_some()
    }

    pub fn is_narrowed(&self) -> bool {
        !self.hint.as_str().is_empty()
    }

    /// For statements that may miss the rows outside the hint.
    pub fn within(&self, hint: &PartitionHint) -> Cow<'_, Self> {
        let Some(column) = self.time_column.as_ref().filter(|_| hint.narrows()) else {
            return Cow::Borrowed(self);
        };
        let name = self.identifier(&column.name);
        // The next value of a date is a day later.
        let extra_hours = if column.is_date { 46 } else { 0 };
        let ranges = hint.ranges().iter().map(|hours| {
            let from = self.start_of(hours.start);
            let to = self.start_of(hours.end + extra_hours);
            sql!("({name} >= {from} AND {name} < {to})", name, from, to)
        });
        Cow::Owned(Self {
            hint: sql!(" AND ({any})", any = Sql::join(ranges, " OR ")),
            ..self.clone()
        })
    }

    fn start_of(&self, hour: Hour) -> Sql {
        let time =
            DateTime::from_timestamp_micros(hour * HOUR_MICROS).unwrap_or_default().naive_utc();
        self.value(format!("{time}{}", self.utc_suffix).as_bytes())
    }

    /// A row's hour.
    pub fn hour(&self) -> Sql {
        let Some(column) = &self.time_column else { return Sql::of("0") };
        let micros = self.micros.of(self.identifier(&column.name));
        sql!(
            "{micros} {divided_by} {HOUR_MICROS}",
            micros,
            divided_by = self.divided_by,
            HOUR_MICROS
        )
    }

    /// Adds each row's hour to a select list, at no cost for a table without partitions.
    pub fn with_hour<T: 'static>(&self, columns: Query<T>) -> Query<(T, Option<Hour>)> {
        if self.is_partitioned() {
            columns.and(columns! { hour: Hour = self.hour() }).map(|(row, it)| (row, Some(it.hour)))
        } else {
            columns.map(|row| (row, None))
        }
    }

    /// A statement that may visit every partition, with its arguments and their PostgreSQL types. There,
    /// planning it for hundreds of partitions takes ten times as long as running it, so the plan is kept.
    pub fn with_arguments<const N: usize>(
        &self,
        arguments: [(Sql, &'static str); N],
        statement: impl FnOnce([Sql; N]) -> Sql,
    ) -> Sql {
        if self.dialect != Dialect::Postgres || !self.is_partitioned() || self.is_narrowed() {
            return statement(arguments.map(|(value, _)| value));
        }
        let parameter =
            |place: usize| sql!("${number}::{kind}", number = place + 1, kind = arguments[place].1);
        let values = Sql::join(arguments.iter().map(|(value, _)| value), ", ");
        postgres::with_kept_plan(&statement(std::array::from_fn(parameter)), &values)
    }
}
