//! Changes only the relay's own columns of some rows, as a wake or a stamp does.

use std::collections::BTreeSet;
use std::marker::PhantomData;

use super::OutboxTable;
use crate::domain::isolator::{Attempt, Identified};
use crate::domain::partition_hint::PartitionHint;
use crate::domain::trouble::Unwritable;
use crate::domain::window::ROWS_PER_UPDATE;
use crate::store::Result;
use crate::store::batch::BatchStatement;
use crate::store::sql::{Sql, unindexed};

pub struct Bookkeeping<'a, Row> {
    table: &'a OutboxTable,
    assignments: Sql,
    /// Rows that meet this need the change, and no longer meet it afterwards.
    needs_change: Sql,
    hint: PartitionHint,
    is_durable: bool,
    row: PhantomData<fn(Row)>,
}

pub struct Updated {
    pub ids: BTreeSet<i64>,
    pub left_out: Option<Unwritable>,
}

impl<'a, Row> Bookkeeping<'a, Row> {
    pub fn new(
        table: &'a OutboxTable,
        assignments: Sql,
        needs_change: Sql,
        hint: PartitionHint,
    ) -> Self {
        // Assigning the column to itself keeps MySQL from moving it.
        let assignments = sql!("{assignments}, update_time = update_time", assignments);
        let needs_change = unindexed(needs_change);
        Self { table, assignments, needs_change, hint, is_durable: false, row: PhantomData }
    }

    /// The commit must survive a crash or a failover.
    pub fn durable(self) -> Self {
        Self { is_durable: true, ..self }
    }
}

impl Bookkeeping<'_, i64> {
    /// Changes all of the rows that are not locked and do not refuse it.
    pub async fn update_all(&self, ids: BTreeSet<i64>) -> Result<Updated> {
        let mut attempt = Attempt::new(ids.iter().copied().collect());
        attempt.checks_locks = true;
        let (_, suspects) = self.isolate(attempt, ROWS_PER_UPDATE).await?;
        let left_out = BTreeSet::from_iter(suspects.iter().flat_map(|it| it.rows.iter().copied()));
        Ok(Updated {
            ids: &ids - &left_out,
            left_out: suspects
                .first()
                .and_then(|first| Unwritable::of(left_out.into_iter(), &first.reason.cause)),
        })
    }
}

impl<Row: Identified<Id = i64> + Sync> BatchStatement for Bookkeeping<'_, Row> {
    type Row = Row;
    /// The rows that still need the change.
    type Output = Vec<i64>;

    async fn run(&self, rows: &[Row]) -> Result<Vec<i64>> {
        let ids = Vec::from_iter(rows.iter().map(Row::id));
        let statements = |t: &super::Layout| {
            let rows = Sql::join([&t.ids(ids.iter().copied()), &self.needs_change], " AND ");
            let statements =
                Sql::join([t.update(&self.assignments, &rows), t.select_ids(&rows)], "; ");
            let start = if self.is_durable { t.durably } else { "" };
            sql!("{start}{transaction}", start, transaction = t.transaction.of(statements))
        };
        self.table.write_rows(&ids, &self.hint, statements).await
    }

    async fn locked(&self, rows: &[Row]) -> Result<BTreeSet<i64>> {
        self.table.locked_rows(rows.iter().map(Row::id).collect(), &self.hint).await
    }

    fn unchanged(output: &Vec<i64>) -> BTreeSet<i64> {
        output.iter().copied().collect()
    }
}
