//! An operator's filter as SQL.

use std::time::Duration;

use crate::domain::filter::{Filter, Moment, Order};
use crate::domain::receipts::EntryState;
use crate::store::receipts::ReceiptTables;
use crate::store::sql::{Form, OR_EMPTY, Sql, unindexed};
use crate::store::states::TableView;

/// Longer names and errors are cut, so that a page has a bounded size.
pub const MAX_TEXT_CHARS: usize = 2000;

/// `last_error` as lists show it. Failing rows are grouped by this, so that a group's text selects that group.
pub fn listed_error(view: &TableView) -> Sql {
    view.table().abridged(OR_EMPTY.of("last_error"), MAX_TEXT_CHARS)
}

/// The rows that count among the failures.
pub fn is_failing(view: &TableView) -> Sql {
    Form("(? OR dead_at IS NOT NULL)").of(&view.states(false).has_failed)
}

pub fn direction(order: Order) -> &'static str {
    if order == Order::NewestFirst { "DESC" } else { "ASC" }
}

pub fn follows(id: &'static str, order: Order, after: Option<i64>) -> Sql {
    let side = if order == Order::NewestFirst { "<" } else { ">" };
    after.map_or(Sql::of("1 = 1"), |after| sql!("{id} {side} {after}", id, side, after))
}

/// All but the state, and what a lookup asks for.
pub fn conditions(view: &TableView, filter: &Filter) -> Sql {
    let t = view.table();
    let equals = |column, value: &Option<String>| Some(t.equals(column, value.as_ref()?));
    let age = |side: &'static str, limit: Option<Duration>| {
        Some(sql!(
            "{now} - {stamp} {side} {limit}",
            now = t.now_micros,
            stamp = view.stamp,
            side,
            limit = limit?.as_micros()
        ))
    };
    let has_error = |text: &String| {
        let [whole, part] =
            [OR_EMPTY.of("last_error"), t.text(text)].map(|it| t.exact.of(Form("lower(?)").of(it)));
        sql!("{position}({whole}, {part}) > 0", position = t.position, whole, part)
    };
    let fails_with = |text: &String| {
        sql!(
            "{is_failing} AND ({as_stored} OR {as_listed})",
            is_failing = unindexed(is_failing(view)),
            as_stored = t.equals("last_error", text),
            as_listed = t.equals(listed_error(view), text)
        )
    };
    let micros = |moment| match moment {
        Moment::At(instant) => Sql::of(instant.timestamp_micros()),
        Moment::Ago(age) => {
            sql!("{now} - {age}", now = t.now_micros, age = age.as_micros().min(i64::MAX as u128))
        }
    };
    // Most tables keep whole seconds. Such a time may lie anywhere in its second, and to miss a row is the worse error.
    let delivered_after = |moment| {
        sql!(
            "{done_at} > 0 AND {done_at} + CASE WHEN {done_at} % 1000000 = 0 THEN 999999 ELSE 0 END >= {limit}",
            done_at = Form("(?)").of(&view.done_at),
            limit = micros(moment)
        )
    };
    let delivered_before = |moment| {
        sql!(
            "({done_at}) BETWEEN 1 AND {limit} - 1",
            done_at = view.done_at,
            limit = micros(moment)
        )
    };
    let owed_by = |queue: &Option<String>, states: &[EntryState]| {
        Some(ReceiptTables::of(t).is_owed_by(queue.as_ref()?, states))
    };
    let conditions = [
        Some(view.scope.clone()),
        equals("exchange", &filter.exchange),
        equals(view.routing_key, &filter.routing_key),
        equals("ordering_key", &filter.ordering_key),
        age(">", filter.older_than),
        age("<", filter.newer_than),
        filter.delivered_after.map(delivered_after),
        filter.delivered_before.map(delivered_before),
        owed_by(&filter.awaiting, &EntryState::OPEN),
        owed_by(&filter.unrepaired, &[EntryState::Unrepaired]),
        filter.error.as_ref().map(has_error),
        filter.exact_error.as_ref().map(fails_with),
    ];
    Sql::join(conditions.into_iter().flatten(), " AND ")
}
