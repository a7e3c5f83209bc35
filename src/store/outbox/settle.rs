//! Writes results back to their rows.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use uuid::Uuid;

use super::layout::{DEAD, HELD, Layout, MAKE_READY, RETRY_EPOCH, destination_mark};
use super::{NO_ID, OutboxTable};
use crate::config::OnConfirm;
use crate::domain::change::{Change, Fate, Until};
use crate::domain::failure::{Failure, FailureKind};
use crate::domain::message::timing::Deadline;
use crate::domain::partition_hint::PartitionHint;
use crate::domain::retry::jittered;
use crate::domain::row::RowRef;
use crate::domain::window::Batch;
use crate::store::batch::{BatchStatement, Tried};
use crate::store::sql::{Sql, by_id};
use crate::store::states::{deadline, noting_expiry};
use crate::store::{Result, Term};

const COUNT_ATTEMPT: &str =
    "attempts = CASE WHEN attempts = 2147483647 THEN attempts ELSE COALESCE(attempts, 0) + 1 END";

const EXPIRED: &str = "its deadline passed before it could be sent";

handle! {
    /// Writes what became of rows.
    Settler, Delivery
}

/// How results are written.
pub struct WriteOptions {
    pub term: Term,
    pub on_confirm: OnConfirm,
    /// The outbox's id, if a delivered row is to keep the message id that is derived from it.
    pub stores_ids_of: Option<Uuid>,
}

struct Settlement<'a> {
    table: &'a OutboxTable,
    options: &'a WriteOptions,
    hint: &'a PartitionHint,
    batch: &'a Batch,
}

impl Settler {
    /// Writes a batch's changes in one transaction.
    pub async fn settle(
        &self,
        batch: &Batch,
        options: &WriteOptions,
        hint: &PartitionHint,
    ) -> Result<Tried<(), i64>> {
        let settlement = Settlement { table: self, options, hint, batch };
        Ok(settlement.attempt(&batch.attempt).await?.map(drop))
    }
}

impl BatchStatement for Settlement<'_> {
    type Row = (RowRef, Change);
    /// The rows that were read back, and found as they had been.
    type Output = Vec<i64>;

    async fn run(&self, changes: &[(RowRef, Change)]) -> Result<Vec<i64>> {
        let ids = changes.iter().map(|(row, _)| row.id).sorted_unstable().collect_vec();
        let no_row = [(RowRef { id: NO_ID, inserted_at: 0 }, Change::Delivered)];
        let changes = if changes.is_empty() { &no_row } else { changes };
        let update_time = self.table.update_time().await?;
        let write = |t: &Layout| statements(t, changes, self.batch, self.options, update_time);
        self.table.write_rows(&ids, self.hint, write).await
    }

    async fn locked(&self, changes: &[(RowRef, Change)]) -> Result<BTreeSet<i64>> {
        let ids = changes.iter().map(|(row, _)| row.id).sorted_unstable().collect();
        self.table.locked_rows(ids, self.hint).await
    }

    fn unchanged(output: &Vec<i64>) -> BTreeSet<i64> {
        output.iter().copied().collect()
    }
}

/// They give the rows on which the write had no effect. Of the delivered ones they read back just one,
/// unless the batch asks for all. The changes are some or all of the batch's.
pub fn statements(
    t: &Layout,
    changes: &[(RowRef, Change)],
    batch @ Batch { reads_all_back, awaited, .. }: &Batch,
    WriteOptions { term, on_confirm, stores_ids_of }: &WriteOptions,
    update_time: &'static str,
) -> Sql {
    // A cause names the routing key, which may differ in every row.
    let groups = changes.iter().into_group_map_by(|(row, change)| {
        let may_delete = *on_confirm == OnConfirm::Delete && !awaited.contains(&row.id);
        (change.without_detail(), may_delete && *change == Change::Delivered)
    });
    let mut statements = Vec::new();
    for ((change, deletes), mut group) in groups {
        group.sort_unstable_by_key(|(row, _)| *row);
        let rows = group.iter().map(|(row, _)| *row).collect_vec();
        // Assigning the column to itself keeps MySQL from moving it.
        let time = if matches!(
            change,
            Change::SetAside | Change::Scheduled { .. } | Change::Fired | Change::Held
        ) {
            "update_time"
        } else {
            update_time
        };
        let mut assignments =
            sql!("{state}, update_time = {time}", state = state(t, &change, &group), time);
        if let Some(defaults) = default_deadlines(t, &change, &rows, batch) {
            assignments = Sql::join([assignments, defaults], ", ");
        }
        if change.failure().is_some() {
            let causes = group
                .iter()
                .map(|(row, it)| (row.id, it.failure().map_or("", Failure::last_error)));
            let cause = t.text_by_id(&causes.collect_vec());
            assignments = sql!("{assignments}, last_error = {cause}", assignments, cause);
        }
        if let Some(outbox_id) = stores_ids_of.filter(|_| change == Change::Delivered) {
            assignments = Sql::join([assignments, t.store_message_ids(&rows, outbox_id)], ", ");
        }
        // Record a confirm even if this leader has lost the lease: the broker has the message either way.
        // Any other result may be out of date, and is written only while the lease is still this term's.
        let (condition, unchanged) = if change == Change::Delivered {
            let read_back = t.is_one_of(if *reads_all_back { &rows } else { &rows[..1] });
            (t.is_one_of(&rows), outbox_sql!(t, "{read_back} AND {is_pending}", read_back))
        } else {
            let conditions = [t.is_one_of(&rows), t.is_pending.clone(), term.is_current(t)];
            let current = Sql::join(
                conditions.into_iter().chain(still_applies(t, &change, &rows, batch)),
                " AND ",
            );
            let ready = sql!("wake_at + 0 = 0 AND {current}", current);
            // If the answer to a commit is lost, its repeat must not count the attempt again.
            (if matches!(change, Change::Failed { .. }) { ready.clone() } else { current }, ready)
        };
        statements.push(if deletes {
            t.delete(condition)
        } else {
            t.update(assignments, condition)
        });
        statements.push(t.select_ids(unchanged));
    }
    // If a crash undid the firing, a timer whose message has gone could be cancelled.
    let fires = changes.iter().any(|(_, change)| *change == Change::Fired);
    let start = if fires { t.durably } else { "" };
    sql!("{start}{transaction}", start, transaction = t.transaction.of(Sql::join(statements, "; ")))
}

/// For a change that rests on times which the application may have moved since the read. A row that no
/// longer meets it stays ready, and is read again.
fn still_applies(t: &Layout, change: &Change, rows: &[RowRef], batch: &Batch) -> Option<Sql> {
    match change {
        Change::Scheduled { .. } => Some(Sql::of("deliver_at IS NULL")),
        Change::Fired => Some(t.must_fire()),
        Change::Expired => {
            let as_read =
                rows.iter().filter_map(|row| Some((row.id, batch.deadlines.get(&row.id)?.at)));
            let as_read = by_id(&as_read.collect_vec(), &|at| Sql::of(at));
            Some(sql!("discarded_at IS NULL AND {now} <= {as_read}", now = deadline(t), as_read))
        }
        _ => None,
    }
}

/// Writes the deadlines that come from a route, so that the sweep and operators see them too.
fn default_deadlines(t: &Layout, change: &Change, rows: &[RowRef], batch: &Batch) -> Option<Sql> {
    // A deadline that may have passed would be believed at the next read, unless the row dies of that doubt.
    let dies_of_doubt = change.failure().is_some_and(|it| it.kind == FailureKind::UnknownAge);
    let is_to_write = |it: &&Deadline| it.is_default && (dies_of_doubt || !it.may_have_passed);
    let default_of = |row: &RowRef| Some(batch.deadlines.get(&row.id).filter(is_to_write)?.at);
    rows.iter().find_map(default_of)?;
    let defaults = rows.iter().map(|row| (row.id, default_of(row))).collect_vec();
    Some(sql!(
        "expires_at = CASE WHEN {own} = 0 THEN COALESCE({at}, expires_at) ELSE expires_at END",
        own = t.checked_micros.of("expires_at"),
        at = by_id(&defaults, &|at| t.time(*at))
    ))
}

/// `change` stands for those of the group, which is sorted by id.
fn state(t: &Layout, change: &Change, group: &[&(RowRef, Change)]) -> Sql {
    let dead = || {
        outbox_sql!(t, "dead_at = {now}, next_attempt_at = NULL, {parked}", parked = t.park(DEAD))
    };
    let retry = |delay: Duration| {
        let time = (t.after)(jittered(delay, fastrand::f64()));
        let mark = sql!("{RETRY_EPOCH} + {micros}", RETRY_EPOCH, micros = t.micros.of(&time));
        sql!("next_attempt_at = {time}, {parked}", time, parked = t.park(mark))
    };
    match change {
        Change::Delivered => outbox_sql!(
            t,
            "ack = {yes}, return_message = {yes}, {MAKE_READY}, next_attempt_at = NULL, last_error = NULL, dead_at = NULL",
            MAKE_READY
        ),
        Change::SetAside => t.park(&t.own_mark),
        Change::Scheduled { .. } => {
            let times = group.iter().filter_map(|(row, change)| match change {
                Change::Scheduled { at } => Some((row.id, *at)),
                _ => None,
            });
            let at = by_id(&times.collect_vec(), &|at| Sql::of(at));
            sql!(
                "deliver_at = {time}, {parked}",
                time = t.time_from_micros.of(&at),
                parked = t.park(&at)
            )
        }
        Change::Fired => outbox_sql!(t, "fired_at = {now}, {MAKE_READY}", MAKE_READY),
        Change::Expired => {
            let cause = sql!("{prefix}{EXPIRED}", prefix = FailureKind::Expired.prefix(), EXPIRED);
            Sql::join([t.discard(), noting_expiry(cause)], ", ")
        }
        Change::Held => t.park(HELD),
        Change::Waiting { until: Until::Woken(destination), .. } => {
            t.park(destination_mark(*destination))
        }
        Change::Waiting { until: Until::Elapsed(delay), .. } => retry(*delay),
        Change::Invalid { .. } => dead(),
        Change::Failed { fate, failure } => {
            let flags = (failure.kind == FailureKind::Returned)
                .then(|| outbox_sql!(t, "ack = {yes}, return_message = {no}"));
            let fate = match fate {
                Fate::Retry(delay) => retry(*delay),
                Fate::Dead(_) => dead(),
                Fate::Discarded => t.discard(),
            };
            Sql::join(flags.into_iter().chain([Sql::of(COUNT_ATTEMPT), fate]), ", ")
        }
    }
}
