//! An operator's filter as SQL.

use std::time::Duration;

use crate::domain::filter::{Filter, Order};
use crate::store::sql::{Form, OR_EMPTY, Sql};
use crate::store::states::TableView;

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
    let conditions = [
        Some(view.scope.clone()),
        equals("exchange", &filter.exchange),
        equals(view.routing_key, &filter.routing_key),
        equals("ordering_key", &filter.ordering_key),
        age(">", filter.older_than),
        age("<", filter.newer_than),
        filter.error.as_ref().map(has_error),
    ];
    Sql::join(conditions.into_iter().flatten(), " AND ")
}
