//! An operator's changes to rows. They are safe beside a running relay.

use std::time::Duration;

use itertools::Itertools;
use uuid::Uuid;

use super::amend::{Amended, AmendingUpdate, Amendment, LockWaits, update_patiently};
use crate::domain::failure::FailureKind;
use crate::domain::filter::State;
use crate::domain::insert_order::must_move_too;
use crate::domain::row::{Key, Micros, RowRef};
use crate::domain::window::WakeRequest;
use crate::store::outbox::layout::{Layout, MAKE_READY, ROUTING_KEY};
use crate::store::outbox::states::states;
use crate::store::sql::{Sql, unindexed};
use crate::store::states::Match;
use crate::store::{ErrorKind, Result, lease};

const KEYS_PER_WAKE: usize = 100;
const ROWS_PER_MOVE: usize = 500;
/// As in `Syntax::a_moment_before`.
const STAMP_STEP: Micros = 1000;

pub struct NewRow {
    /// Text columns by name.
    pub texts: Vec<(&'static str, String)>,
    pub content_bytes: Option<Vec<u8>>,
    pub delay: Option<Duration>,
    /// From when it is due.
    pub expires_after: Option<Duration>,
}

handle! {
    /// Inserts, replays and discards rows.
    Editor, Side
}

impl Editor {
    /// Inserts a row as an application would, and gives its id.
    pub async fn insert(&self, row: &NewRow) -> Result<i64> {
        let t = &self.table;
        let (columns, values): (Vec<_>, Vec<_>) = (row.texts.iter())
            .map(|(column, text)| (*column, t.text(text)))
            .chain(row.content_bytes.iter().map(|bytes| ("content_bytes", t.blob(bytes))))
            .chain(row.delay.map(|delay| ("deliver_at", (t.after)(delay))))
            .chain(
                row.expires_after
                    .map(|it| ("expires_at", (t.after)(it + row.delay.unwrap_or_default()))),
            )
            .chain([("ack", Sql::of(t.no))])
            .unzip();
        let columns = Sql::join(columns, ", ");
        let values = Sql::join(values, ", ");
        let insert =
            outbox_sql!(t, "INSERT INTO {table} ({columns}) VALUES ({values})", columns, values);
        // A trigger that diverts the row, as into a partition, leaves no id to give.
        Ok(self
            .query::<Option<i64>>(t.strictly.of(t.giving_id.of(insert)))
            .await?
            .pop()
            .flatten()
            .unwrap_or(0))
    }

    /// Replays or discards a batch of rows. `outbox_id` is given for a redirect.
    pub async fn amend(
        &self,
        rows: &[Match],
        amendment: &Amendment,
        outbox_id: Option<Uuid>,
        lock_waits: &LockWaits,
    ) -> Result<Amended> {
        let t = &self.table;
        let time = self.update_time().await?;
        let assignments = |rows: &[Match]| {
            let mut assignments = match amendment {
                Amendment::Discard => vec![t.discard()],
                Amendment::Replay { exchange, routing_key } => {
                    let mut all = destination(t, exchange, routing_key);
                    all.push(schedule(t, rows, amendment));
                    all.push(fresh_attempts(t));
                    all
                }
            };
            assignments
                .extend(outbox_id.map(|outbox_id| new_identity(t, &identities(rows), outbox_id)));
            assignments.push(sql!("update_time = {time}", time));
            Sql::join(assignments, ", ")
        };
        let condition = |rows: &[Match]| {
            let mut conditions =
                vec![t.is_one_of(&identities(rows)), states(t, false).is_as_found(rows)];
            if let Amendment::Discard = amendment {
                conditions.push(t.is_live.clone());
            }
            if amendment.redirects() {
                // A redirect suspends publishing. If that has run out, a ready row may be on its way.
                conditions.push(outbox_sql!(
                    t,
                    "NOT (wake_at + 0 = 0 AND dead_at IS NULL AND {is_live} AND {publishes})",
                    publishes = lease::is_publishing(t)
                ));
            }
            Sql::join(conditions, " AND ")
        };
        let update = AmendingUpdate {
            session: &self.session,
            amendment,
            assignments: &assignments,
            condition: &condition,
            lock_waits,
        };
        let amended = update.apply(rows).await?;
        if let Amendment::Discard = amendment {
            self.free_keys(rows).await?;
        }
        Ok(amended)
    }

    /// Goes before a redirect, which moves its rows' stamps back. It does the same for each earlier row of
    /// their keys that they would pass. That reads every waiting row, so only if the catalogue speaks against the ids.
    pub async fn keep_stamps_in_order(
        &self,
        is_chosen: impl Fn(i64) -> bool,
        outbox_id: Uuid,
    ) -> Result<()> {
        let t = &self.table;
        if self.id_disorder().await?.is_none() {
            return Ok(());
        }
        let others = must_move_too(self.live_keyed_rows().await?, is_chosen, STAMP_STEP);
        for rows in others.chunks(ROWS_PER_MOVE) {
            let rows = rows.iter().copied().sorted_by_key(|row| row.id).collect_vec();
            let update = t.update(new_identity(t, &rows, outbox_id), t.is_one_of(&rows));
            update_patiently(&self.session, update, &LockWaits::default()).await?;
        }
        Ok(())
    }

    /// Wakes the next row of each key, and the relay takes it from there. The sweep would too, later.
    async fn free_keys(&self, rows: &[Match]) -> Result<()> {
        let ids = self.table.ids(rows.iter().map(|found| found.row.id).sorted());
        let keys = outbox_sql!(
            self.table,
            "SELECT ordering_key FROM {table} WHERE {ids} AND octet_length(ordering_key) > 0",
            ids
        );
        let keys = match self.query::<Vec<u8>>(keys).await {
            // A key cannot be read. The sweep needs none, and frees them all.
            Err(error) if error.kind == ErrorKind::Rejected => Vec::new(),
            keys => keys?.into_iter().map(Key::from).unique().collect(),
        };
        for keys in keys.chunks(KEYS_PER_WAKE) {
            let request =
                WakeRequest { keys: keys.to_vec(), rows_per_key: 1, ..WakeRequest::default() };
            let held = self.find_wakeable(&request).await?.held;
            self.make_ready(held.into_iter().map(|row| row.id)).await?;
        }
        Ok(())
    }
}

fn identities(rows: &[Match]) -> Vec<RowRef> {
    rows.iter().map(|found| found.row).collect()
}

fn destination(t: &Layout, exchange: &Option<String>, routing_key: &Option<String>) -> Vec<Sql> {
    // MySQL assigns from left to right, so the routing key is worked out from the old exchange.
    let kept = exchange.as_ref().map(|_| Sql::of(ROUTING_KEY));
    let routing_key = routing_key
        .as_ref()
        .map(|key| t.text(key))
        .or(kept)
        .map(|key| sql!("routing_key = {key}", key));
    let exchange = exchange.as_ref().map(|name| sql!("exchange = {name}", name = t.text(name)));
    routing_key.into_iter().chain(exchange).collect()
}

/// To replay a row that waits for its time is to send it now. Any other keeps its `deliver_at`, as does
/// one that is redirected, unless that is no time and made the row invalid. A row that is sent now counts
/// as fired, or its header `x-delay` would schedule it again.
fn schedule(t: &Layout, rows: &[Match], amendment: &Amendment) -> Sql {
    let is_sent_now = |it: &&Match| it.state == State::Scheduled && !amendment.redirects();
    sql!(
        "deliver_at = CASE WHEN {if_a_time} IS NOT NULL AND NOT {sent_now} THEN deliver_at END, \
         fired_at = CASE WHEN {sent_now} THEN {now} ELSE fired_at END",
        now = t.now,
        if_a_time = t.checked_micros.of("deliver_at"),
        sent_now = unindexed(t.ids(rows.iter().filter(is_sent_now).map(|it| it.row.id))),
    )
}

fn fresh_attempts(t: &Layout) -> Sql {
    // A row that was refused keeps its error, by which it travels alone.
    let [refused, fatal] =
        [FailureKind::Refused, FailureKind::EndedConnection].map(FailureKind::prefix);
    outbox_sql!(
        t,
        "ack = CASE WHEN {is_pending} THEN ack ELSE {no} END, attempts = 0, next_attempt_at = NULL, \
         dead_at = NULL, discarded_at = NULL, {MAKE_READY}, \
         last_error = CASE WHEN last_error LIKE '{refused}%' OR last_error LIKE '{fatal}%' THEN last_error END",
        MAKE_READY,
        refused,
        fatal,
    )
}

/// A late answer for the old destination must not be written as the new one's. Results are written
/// by id and stamp, so a new stamp turns it away. The message id, which was derived from the old
/// stamp, is kept in its column. The new stamp is earlier, so that where stamps tell the order, the
/// row stays ahead of those that it holds back.
fn new_identity(t: &Layout, rows: &[RowRef], outbox_id: Uuid) -> Sql {
    outbox_sql!(
        t,
        "{message_id}, inserted_at = CASE WHEN {stamp} > 0 THEN {earlier} ELSE inserted_at END",
        message_id = t.store_message_ids(rows, outbox_id),
        earlier = t.a_moment_before.of("inserted_at"),
    )
}
