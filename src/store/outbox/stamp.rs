//! Gives an `inserted_at` to rows that have none. A derived message id depends on it, so it must survive a crash.

use itertools::Itertools;

use super::OutboxTable;
use super::layout::Layout;
use super::update::Bookkeeping;
use crate::config::Dialect;
use crate::domain::failure::FailureKind;
use crate::domain::message::routes::Route;
use crate::domain::message::timing::DELAY_HEADER;
use crate::domain::message::unstamped::{Dating, UNKNOWN_AGE, Unstamped};
use crate::domain::partition_hint::PartitionHint;
use crate::domain::trouble::Unwritable;
use crate::domain::window::ROWS_PER_UPDATE;
use crate::store::Result;
use crate::store::sql::{Form, Sql, by_id};

#[derive(Default)]
pub(super) struct Stamped {
    /// The rows that are locked, or refuse the write.
    pub left_out: Option<Unwritable>,
    /// The rows that were made dead, since they may be past their route's deadline.
    pub of_unknown_age: Vec<i64>,
}

impl OutboxTable {
    /// `ids` is sorted.
    pub(super) async fn stamp(
        &self,
        ids: &[i64],
        hint: &PartitionHint,
        routes: &[Route],
    ) -> Result<Stamped> {
        let t = &self.table;
        let mut stamped = Stamped::default();
        for ids in ids.chunks(ROWS_PER_UPDATE) {
            // A deadline is written with the stamp, since afterwards nothing tells that the stamp is not the insert's.
            let datings = self.datings(ids, routes).await?;
            let stamp = outbox_sql!(t, "inserted_at = {now}");
            let assignments =
                Sql::join([stamp].into_iter().chain(assignments_for(t, &datings)), ", ");
            let has_none = outbox_sql!(t, "{stamp} = 0");
            let stamping = Bookkeeping::new(self, assignments, has_none, hint.clone()).durable();
            let updated = stamping.update_all(ids.iter().copied().collect()).await?;
            let died =
                datings.iter().filter(|(id, it)| it.is_age_unknown && updated.ids.contains(id));
            stamped.of_unknown_age.extend(died.map(|(id, _)| id));
            stamped.left_out =
                stamped.left_out.into_iter().chain(updated.left_out).reduce(Unwritable::and);
        }
        Ok(stamped)
    }

    /// What each row's route makes of its missing stamp. It asks nothing unless a route has a deadline.
    async fn datings(&self, ids: &[i64], routes: &[Route]) -> Result<Vec<(i64, Dating)>> {
        if routes.iter().all(|route| route.expires_after.is_none()) {
            return Ok(Vec::new());
        }
        let t = &self.table;
        let schema = self.session.schema().await?;
        let created_at = match schema.columns.get("create_time").map(String::as_str) {
            Some("date") => Sql::of("NULL"),
            Some("datetime") if t.dialect == Dialect::Mysql => {
                t.checked_micros.of(t.zoneless_in_utc.of("create_time"))
            }
            _ => t.checked_micros.of("create_time"),
        };
        let facts = columns!(Unstamped {
            created_at = created_at,
            deliver_at = &t.schedule,
            names_a_delay = sql!(
                "{headers} LIKE '%\"{DELAY_HEADER}\"%'",
                headers = t.as_text.of("headers"),
                DELAY_HEADER
            ),
            needs_no_deadline = Form("? OR dead_at IS NOT NULL OR discarded_at IS NOT NULL").of(has_deadline(t)),
            read_at = t.now_micros,
        });
        let rows = outbox_sql!(t, "{table} {by_id} WHERE {ids}", ids = t.ids(ids.iter().copied()));
        let rows =
            self.query(columns! { id: i64 }.and(t.destination()).and(facts).from(rows)).await?;
        let datings = rows
            .into_iter()
            .map(|((row, destination), facts)| (row.id, facts.dating(&destination, routes)));
        Ok(datings.sorted_by_key(|(id, _)| *id).collect())
    }
}

/// As the builder sees it: a time before 1970 is none, and what is no time makes the row invalid.
fn has_deadline(t: &Layout) -> Sql {
    Form("(expires_at IS NOT NULL AND COALESCE(?, 1) > 0)").of(t.checked_micros.of("expires_at"))
}

/// The assignments that the datings call for. The application may have moved a timer since they were read, so each
/// applies only to a row that is still due.
fn assignments_for(t: &Layout, datings: &[(i64, Dating)]) -> Vec<Sql> {
    let is_among = |is_chosen: fn(&Dating) -> bool| {
        let ids = datings.iter().filter(|it| is_chosen(&it.1)).map(|it| it.0).collect_vec();
        (!ids.is_empty())
            .then(|| outbox_sql!(t, "{ids} AND {schedule} <= {now_micros}", ids = t.ids(ids)))
    };
    let mut assignments = Vec::new();
    if let Some(is_dated) = is_among(|it| it.expires_at.is_some()) {
        let deadlines = datings.iter().filter_map(|(id, it)| Some((*id, it.expires_at?)));
        // A timer fires now, or it could be moved beyond the deadline that it gets here.
        assignments.push(outbox_sql!(
            t,
            "expires_at = CASE WHEN {is_dated} AND NOT {has_deadline} THEN {deadline} ELSE expires_at END, \
             fired_at = CASE WHEN {is_dated} AND {must_fire} THEN {now} ELSE fired_at END",
            is_dated,
            has_deadline = has_deadline(t),
            deadline = by_id(&deadlines.collect_vec(), &|at| t.time(Some(*at))),
            must_fire = t.must_fire(),
        ));
    }
    if let Some(is_unknown) = is_among(|it| it.is_age_unknown) {
        assignments.push(outbox_sql!(
            t,
            "dead_at = CASE WHEN {is_unknown} THEN {now} ELSE dead_at END, \
             last_error = CASE WHEN {is_unknown} THEN {cause} ELSE last_error END",
            is_unknown,
            cause = t.text(FailureKind::Invalid.because(UNKNOWN_AGE).last_error()),
        ));
    }
    assignments
}
