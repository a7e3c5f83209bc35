//! Finds parked rows that no longer have a reason to be: lost wakes, edits from outside, and deadlines that have passed.

use itertools::Itertools;

use super::layout::{
    DEAD, DISCARDED, FIRST_DESTINATION, HELD, LAST_DESTINATION, Layout, RETRY_EPOCH,
    as_destination_mark,
};
use crate::config::Dialect;
use crate::domain::change::DestinationMark;
use crate::domain::walk::Slice;
use crate::store::Result;
use crate::store::session::{Id, Query};
use crate::store::sql::{Form, Sql, indicator};
use crate::store::states::is_expired;

/// A place in the index of parked rows.
#[derive(Clone)]
pub struct SweepCursor {
    parked_key: String,
    id: i64,
}

/// What a slice of parked rows has shown.
pub struct Swept {
    /// Rows that have no reason to be parked as they are.
    pub stale: Vec<i64>,
    /// The marks under which rows wait for a circuit breaker.
    pub marks: Vec<DestinationMark>,
    /// `None` after the last slice.
    pub next: Option<SweepCursor>,
}

pub struct SweptRow {
    parked_key: String,
    id: Id,
    wake_at: i64,
    is_stale: bool,
}

/// A quick look for one kind of edit. It reads only the rows that such an edit can concern, and
/// sends back only those that were edited, or have expired.
#[derive(Clone, Copy, Debug, strum::VariantArray)]
pub enum SpotCheck {
    Dead,
    Scheduled,
    Retries,
    Discarded,
    /// The first parked row of each key, which has no reason to be held, or may be finished by now.
    Keys,
}

handle! {
    /// Wakes rows that nothing else would.
    Sweeper, Side
}

impl Sweeper {
    /// Up to so many rows that have been edited.
    pub async fn spot_check(&self, check: SpotCheck, limit: usize) -> Result<Vec<i64>> {
        self.query(edited(&self.table, check, limit)).await
    }

    pub async fn sweep(&self, slice: &Slice<SweepCursor>) -> Result<Swept> {
        let rows = self.query(statement(&self.table, slice)).await?;
        Ok(Swept {
            stale: rows.iter().filter(|row| row.is_stale).map(|row| row.id.0).collect(),
            marks: rows
                .iter()
                .filter_map(|row| as_destination_mark(row.wake_at))
                .unique()
                .collect(),
            next: (rows.into_iter().nth(slice.rows - 1))
                .map(|last| SweepCursor { parked_key: last.parked_key, id: last.id.0 }),
        })
    }
}

fn edited(t: &Layout, check: SpotCheck, limit: usize) -> Sql {
    let marked = |is_edited: Sql| {
        outbox_sql!(
            t,
            "SELECT id FROM {table} {by_due} WHERE {pending} AND {is_edited} ORDER BY wake_at LIMIT {limit}",
            is_edited,
            limit
        )
    };
    let first_of_key = |side: &'static str| {
        outbox_sql!(
            t,
            "SELECT first_id FROM (SELECT MIN(id) AS first_id FROM {table} {by_parked} WHERE parked_key {side} {no_key} GROUP BY parked_key) k \
             WHERE (SELECT {is_done_waiting} FROM {table} r WHERE r.id = first_id) = 1 LIMIT {limit}",
            side,
            limit,
            is_done_waiting = indicator(outbox_sql!(t, "wake_at = {HELD} OR NOT {is_live}", HELD)),
        )
    };
    let is_expired = is_expired(t);
    match check {
        SpotCheck::Dead => marked(sql!(
            "wake_at BETWEEN {DEAD} AND {DEAD} AND (dead_at IS NULL OR discarded_at IS NOT NULL OR {is_expired})",
            DEAD,
            is_expired
        )),
        SpotCheck::Scheduled => marked(outbox_sql!(
            t,
            "wake_at > 0 AND (wake_at <> {own_mark} OR {is_expired})",
            is_expired
        )),
        SpotCheck::Retries => marked(outbox_sql!(
            t,
            "wake_at >= {RETRY_EPOCH} AND wake_at < {FIRST_DESTINATION} AND (wake_at <> {own_mark} OR {is_expired})",
            RETRY_EPOCH,
            FIRST_DESTINATION,
            is_expired
        )),
        SpotCheck::Discarded => {
            marked(Form("wake_at BETWEEN ? AND ? AND discarded_at IS NULL").of(DISCARDED))
        }
        // Unkeyed and discarded rows lie between these.
        SpotCheck::Keys => Sql::join(["<", ">"].map(first_of_key), "; "),
    }
}

pub fn statement(t: &Layout, slice: &Slice<SweepCursor>) -> Query<SweptRow> {
    let is_stale = outbox_sql!(
        t,
        "CASE WHEN NOT {is_pending} OR parked_key <> {own_key} THEN true \
         WHEN discarded_at IS NULL AND {is_expired} THEN true \
         WHEN dead_at IS NOT NULL OR discarded_at IS NOT NULL THEN wake_at <> {own_mark} \
         WHEN wake_at = {HELD} THEN COALESCE(({first_parked}), r.id) >= r.id \
         WHEN wake_at BETWEEN {FIRST_DESTINATION} AND {LAST_DESTINATION} THEN false \
         ELSE wake_at <> {own_mark} END",
        HELD,
        FIRST_DESTINATION,
        LAST_DESTINATION,
        own_key = t.own_key,
        is_expired = is_expired(t),
        first_parked = t.parked_of_key("p.id", "r.ordering_key", 1),
    );
    let after = slice.after.as_ref().map(|SweepCursor { parked_key, id }| {
        match (t.dialect, parked_key.parse::<i64>()) {
            (Dialect::Postgres, Ok(key)) => sql!("AND (parked_key, id) > ({key}, {id})", key, id),
            // MySQL makes no index range of a row comparison.
            (Dialect::Mysql, Ok(key)) => {
                sql!("AND (parked_key > {key} OR (parked_key = {key} AND id > {id}))", key, id)
            }
            _ => sql!("AND (parked_key, id) > ({key}, {id})", key = t.text(parked_key), id),
        }
    });
    columns!(SweptRow { parked_key, id, wake_at, is_stale = is_stale }).from(outbox_sql!(
        t,
        "{table} r {by_parked} WHERE parked_key IS NOT NULL {after} ORDER BY parked_key, id LIMIT {limit}",
        after = after.unwrap_or_default(),
        limit = slice.rows
    ))
}
