//! Gives an `inserted_at` to rows that have none. A derived message id depends on it, so it must survive a crash.

use itertools::Itertools;

use super::OutboxTable;
use super::layout::{Layout, ROUTING_KEY};
use super::update::Bookkeeping;
use crate::domain::failure::FailureKind;
use crate::domain::message::Destination;
use crate::domain::message::routes::Route;
use crate::domain::message::timing::DELAY_HEADER;
use crate::domain::message::unstamped::{Dating, UNKNOWN_AGE, Unstamped};
use crate::domain::partition_hint::PartitionHint;
use crate::domain::trouble::Unwritable;
use crate::domain::window::ROWS_PER_UPDATE;
use crate::store::Result;
use crate::store::sql::{Sql, by_id};

impl OutboxTable {
    /// `ids` is sorted. Reports the rows that are locked, or refuse the write.
    pub(super) async fn stamp(
        &self,
        ids: &[i64],
        hint: &PartitionHint,
        routes: &[Route],
    ) -> Result<Option<Unwritable>> {
        let t = &self.table;
        let mut left_out = None;
        for ids in ids.chunks(ROWS_PER_UPDATE) {
            // In the same write, since afterwards nothing tells that the stamp is not the insert's.
            let datings = self.datings(ids, routes).await?;
            let stamp = outbox_sql!(t, "inserted_at = {now}");
            let assignments = Sql::join([stamp].into_iter().chain(record(t, &datings)), ", ");
            let has_none = outbox_sql!(t, "{stamp} = 0");
            let stamping = Bookkeeping::new(self, assignments, has_none, hint.clone()).durable();
            let updated = stamping.update_all(ids.iter().copied().collect()).await?;
            left_out = left_out.into_iter().chain(updated.left_out).reduce(Unwritable::and);
        }
        Ok(left_out)
    }

    /// What each row's route makes of its missing stamp. It asks nothing unless a route has a deadline.
    async fn datings(&self, ids: &[i64], routes: &[Route]) -> Result<Vec<(i64, Dating)>> {
        if routes.iter().all(|route| route.expires_after.is_none()) {
            return Ok(Vec::new());
        }
        let t = &self.table;
        let schema = self.session.schema().await?;
        let created = match schema.columns.get("create_time").is_some_and(|it| it == "datetime") {
            true => t.zoneless_in_utc.of("create_time"),
            false => Sql::of("create_time"),
        };
        let destination = columns!(Destination {
            exchange = t.stored_bytes.of("exchange"),
            routing_key = t.stored_bytes.of(ROUTING_KEY),
        });
        let facts = columns!(Unstamped {
            created_at = t.checked_micros.of(created),
            deliver_at = &t.schedule,
            names_a_delay = sql!(
                "{headers} LIKE '%{DELAY_HEADER}%'",
                headers = t.as_text.of("headers"),
                DELAY_HEADER
            ),
            needs_no_deadline = "expires_at IS NOT NULL OR dead_at IS NOT NULL OR discarded_at IS NOT NULL",
            read_at = t.now_micros,
        });
        let rows = outbox_sql!(t, "{table} {by_id} WHERE {ids}", ids = t.ids(ids.iter().copied()));
        let rows = self.query(columns! { id: i64 }.and(destination).and(facts).from(rows)).await?;
        let datings = rows
            .into_iter()
            .map(|((row, destination), facts)| (row.id, facts.dating(&destination, routes)));
        Ok(datings.sorted_by_key(|(id, _)| *id).collect())
    }
}

/// The assignments that the datings call for.
fn record(t: &Layout, datings: &[(i64, Dating)]) -> Vec<Sql> {
    let deadline = |dating: &Dating| match dating {
        Dating::ExpiresAt(at) => sql!("COALESCE(expires_at, {at})", at = t.time(Some(*at))),
        Dating::Unneeded | Dating::Unknown => Sql::of("expires_at"),
    };
    let mut assignments = Vec::new();
    if datings.iter().any(|(_, dating)| matches!(dating, Dating::ExpiresAt(_))) {
        assignments.push(sql!("expires_at = {at}", at = by_id(datings, &deadline)));
    }
    let unknown = datings.iter().filter(|it| it.1 == Dating::Unknown).map(|it| it.0).collect_vec();
    if !unknown.is_empty() {
        assignments.push(outbox_sql!(
            t,
            "dead_at = CASE WHEN {is_unknown} THEN {now} ELSE dead_at END, \
             last_error = CASE WHEN {is_unknown} THEN {cause} ELSE last_error END",
            is_unknown = t.ids(unknown),
            cause = t.text(FailureKind::Invalid.because(UNKNOWN_AGE).last_error()),
        ));
    }
    assignments
}
