//! Finds parked rows, and makes them ready again.

use std::collections::BTreeSet;

use itertools::Itertools;

use super::layout::{HELD, Layout, MAKE_READY, RETRY_EPOCH, destination_mark};
use super::update::{Bookkeeping, Updated};
use super::{NO_ID, OutboxTable};
use crate::domain::isolator::Attempt;
use crate::domain::partition_hint::{Hour, PartitionHint};
use crate::domain::window::{ParkedRow, WakeRequest, Wakeable};
use crate::store::Result;
use crate::store::batch::{BatchStatement, Tried};
use crate::store::session::Id;
use crate::store::sql::{Part, Sql};

/// Which part of a request a row answers. Keys and destinations follow, in the request's order.
const SCHEDULED: usize = 0;
const RETRIES: usize = 1;
const FIRST_KEY: usize = 2;

handle! {
    /// Wakes rows whose wait is over.
    ParkedRows, Delivery
}

impl ParkedRows {
    pub async fn wake(&self, attempt: &Attempt<ParkedRow>) -> Result<Tried<Vec<i64>, i64>> {
        let hint = PartitionHint::covering(attempt.rows.iter().map(|row| row.hour));
        if !attempt.rows.iter().any(|row| row.is_timer) {
            return self.waking(Sql::of(MAKE_READY), hint).attempt(attempt).await;
        }
        let t = &self.table;
        let firing = outbox_sql!(
            t,
            "{MAKE_READY}, fired_at = CASE WHEN {must_fire} THEN {now} ELSE fired_at END",
            MAKE_READY,
            must_fire = t.must_fire()
        );
        // If a crash undid this, a timer whose message has gone could be cancelled.
        self.waking(firing, hint).durable().attempt(attempt).await
    }
}

impl OutboxTable {
    pub async fn find_wakeable(&self, request: &WakeRequest) -> Result<Wakeable> {
        let layout = self.layout().await?;
        let columns = columns! { id: Id, hour: Hour, is_held: bool, part: u64 };
        let rows = self.query(columns.within(|_| statements(&layout, request))).await?;
        let mut parts = rows
            .into_iter()
            .filter(|row| row.id.0 != NO_ID)
            .into_group_map_by(|row| row.part as usize);
        let mut take = |part: usize, limit: usize, only_held: bool| -> Vec<ParkedRow> {
            let rows = parts.remove(&part).unwrap_or_default().into_iter();
            // A key's rows behind a timer, a dead row or one that cannot be woken would only be parked again.
            rows.take_while(|row| {
                !only_held || (row.is_held && !request.leave_out.contains(&row.id.0))
            })
            .map(|row| ParkedRow { id: row.id.0, hour: row.hour, is_timer: part == SCHEDULED })
            .filter(|row| !request.leave_out.contains(&row.id))
            .take(limit)
            .collect()
        };
        let first_destination = FIRST_KEY + request.keys.len();
        Ok(Wakeable {
            scheduled: take(SCHEDULED, request.scheduled, false),
            retries: take(RETRIES, request.retries, false),
            held: (FIRST_KEY..first_destination)
                .flat_map(|part| take(part, usize::MAX, true))
                .collect(),
            waiting: (request.destinations.iter().zip(first_destination..))
                .map(|((_, rows), part)| take(part, *rows, false))
                .collect(),
        })
    }

    fn waking<Row>(&self, assignments: Sql, hint: PartitionHint) -> Bookkeeping<'_, Row> {
        Bookkeeping::new(
            self,
            assignments,
            Sql::of("(wake_at <> 0 OR parked_key IS NOT NULL)"),
            hint,
        )
    }

    /// For the sweep and for commands, which come again to rows that they could not wake.
    pub async fn make_ready(&self, ids: impl IntoIterator<Item = i64>) -> Result<Updated> {
        self.waking(Sql::of(MAKE_READY), PartitionHint::default())
            .update_all(BTreeSet::from_iter(ids))
            .await
    }
}

/// One `SELECT` for each part of the request.
pub fn statements(t: &Layout, request: &WakeRequest) -> Sql {
    let with_left_out = |rows: usize| rows + request.leave_out.len();
    let mut statements = Vec::new();
    for (part, rows, epoch) in
        [(SCHEDULED, request.scheduled, 0), (RETRIES, request.retries, RETRY_EPOCH)]
    {
        if rows > 0 {
            statements.push(due_timers(t, part, epoch, with_left_out(rows)));
        }
    }
    for (key, part) in request.keys.iter().zip(FIRST_KEY..) {
        let arguments = [(Sql::of(part), "bigint"), (t.text(key), "text")];
        statements.push(t.with_arguments(arguments, |[part, key]| {
            t.parked_of_key(columns(t, part), key, request.rows_per_key)
        }));
    }
    for ((mark, rows), part) in request.destinations.iter().zip(FIRST_KEY + request.keys.len()..) {
        let arguments =
            [Sql::of(part), Sql::of(destination_mark(*mark)), Sql::of(with_left_out(*rows))];
        statements.push(
            t.with_arguments(arguments.map(|it| (it, "bigint")), |[part, mark, limit]| {
                marked(t, columns(t, part), &mark, &mark, limit)
            }),
        );
    }
    Sql::join(statements, "; ")
}

/// `epoch` is the `wake_at` that stands for 1970.
fn due_timers(t: &Layout, part: usize, epoch: i64, limit: usize) -> Sql {
    let now = sql!("{epoch} + {now}", epoch, now = t.now_micros);
    t.with_arguments([(Sql::of(limit), "bigint")], |[limit]| {
        marked(t, columns(t, part), epoch + 1, now, limit)
    })
}

fn columns(t: &Layout, part: impl Part) -> Sql {
    sql!(
        "id AS id, {hour} AS hour, wake_at = {HELD} AS is_held, {part} AS part",
        hour = t.hour(),
        HELD,
        part
    )
}

fn marked(t: &Layout, columns: Sql, from: impl Part, to: impl Part, limit: Sql) -> Sql {
    outbox_sql!(
        t,
        "SELECT {columns} FROM {table} {by_due} WHERE {pending} AND wake_at BETWEEN {from} AND {to} ORDER BY wake_at LIMIT {limit}",
        columns,
        from,
        to,
        limit
    )
}
