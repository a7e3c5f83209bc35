//! An outbox row's state, from its public columns, so that it is right with no relay running.

use super::layout::{DISCARDED, FIRST_DESTINATION, Layout, ROUTING_KEY, STATE_COLUMNS};
use super::mysql;
use crate::config::Dialect;
use crate::store::schema::Schema;
use crate::store::sql::{Sql, unindexed};
use crate::store::states::{States, TableView};

/// `pending`, spelled so that each database finds those rows through the index.
pub fn all_pending(t: &Layout) -> Sql {
    match t.dialect {
        Dialect::Mysql => mysql::pending(t, "wake_at <= -1"),
        Dialect::Postgres | Dialect::Sqlite => t.pending.clone(),
    }
}

fn has_failed(t: &Layout) -> Sql {
    outbox_sql!(t, "(return_message = {no} OR last_error IS NOT NULL)")
}

fn is_postponed(t: &Layout) -> Sql {
    let retry = t.micros.of("next_attempt_at");
    outbox_sql!(t, "(next_attempt_at IS NOT NULL AND {retry} > {now_micros})", retry)
}

/// Of an unsent or returned row: it waits neither for a time nor for a troubled destination.
pub fn is_due(t: &Layout) -> Sql {
    let failed = unindexed(has_failed(t));
    let is_postponed = is_postponed(t);
    sql!(
        "(wake_at NOT BETWEEN {FIRST_DESTINATION} AND -1 OR NOT {failed}) AND NOT {is_postponed}",
        FIRST_DESTINATION,
        failed,
        is_postponed
    )
}

pub fn states(t: &Layout, finds_held: bool) -> States {
    let is_scheduled = outbox_sql!(t, "(deliver_at IS NOT NULL AND {schedule} > {now_micros})");
    let has_failed = has_failed(t);
    States {
        table: t.table.clone(),
        finds_held,
        name: outbox_sql!(
            t,
            "CASE WHEN NOT {is_pending} THEN 'delivered' WHEN discarded_at IS NOT NULL THEN 'discarded' WHEN dead_at IS NOT NULL THEN 'dead' \
             WHEN {is_scheduled} THEN 'scheduled' {held} WHEN ack <> {no} THEN 'returned' ELSE 'unsent' END",
            is_scheduled,
            held = if finds_held { "WHEN first_id < id THEN 'held'" } else { "" },
        ),
        is_blocker: sql!(
            "octet_length(ordering_key) > 0 AND (dead_at IS NOT NULL OR {has_failed} OR {is_scheduled} OR {is_postponed})",
            has_failed,
            is_scheduled,
            is_postponed = is_postponed(t)
        ),
        has_failed,
        key: t.join_key.of("ordering_key"),
        sources: [
            (outbox_sql!(t, "{table} r {by_id}"), Sql::of("1 = 1")),
            (outbox_sql!(t, "{table} r {by_due}"), all_pending(t)),
            live(t),
        ],
    }
}

fn live(t: &Layout) -> (Sql, Sql) {
    let below = DISCARDED - 1;
    let above = DISCARDED + 1;
    if t.dialect == Dialect::Mysql {
        let marks = sql!("wake_at <= {below} OR wake_at BETWEEN {above} AND -1", below, above);
        let is_live = sql!("{ranges} AND discarded_at IS NULL", ranges = mysql::pending(t, marks));
        return (outbox_sql!(t, "{table} r {by_due}"), is_live);
    }
    let part = outbox_sql!(
        t,
        "SELECT {STATE_COLUMNS} FROM {table} {by_due} WHERE {pending} AND wake_at",
        STATE_COLUMNS
    );
    let both = sql!("({part} <= {below} UNION ALL {part} >= {above}) r", part, below, above);
    (both, Sql::of("discarded_at IS NULL"))
}

/// An adopted column may keep only the day.
pub fn keeps_delivery_times(schema: &Schema) -> bool {
    schema.table.dialect == Dialect::Sqlite
        || schema.columns.get("update_time").is_none_or(|it| it != "date")
}

pub fn view(schema: &Schema) -> TableView {
    let t = &Layout::new(schema.table.clone());
    let updated = match keeps_delivery_times(schema) {
        true => t.micros.of(schema.as_instant("update_time")),
        false => Sql::of("0"),
    };
    TableView {
        states: [false, true].map(|finds_held| states(t, finds_held)),
        scope: Sql::of("1 = 1"),
        stamp: t.stamp.clone(),
        queue: "NULL",
        routing_key: ROUTING_KEY,
        deliver_at: t.schedule.clone(),
        done_at: outbox_sql!(t, "CASE WHEN {is_pending} THEN 0 ELSE {updated} END", updated),
        dead_at: t.micros.of("dead_at"),
        given_up_at: t.micros.of("discarded_at"),
        by_message: "by_message",
        by_key: "by_key",
    }
}
