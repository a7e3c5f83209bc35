//! MySQL has no partial index. Its index on `(wake_at, ack, return_message, id)` holds the delivered
//! rows too, and these spellings go round them.

use super::layout::Layout;
use crate::store::sql::{Part, Sql};

/// `pending`, as ranges. Each needs a value of `ack`, and gaps between them, or they are merged.
pub const PENDING: &str = "(ack IS NULL OR ack = 0 OR (ack = 1 AND return_message = 0) OR ((ack <= -1 OR ack >= 2) AND return_message = 0))";
const ODD_FLAGS: &str = "((ack IS NULL OR ack = 0) AND (return_message <= -1 OR return_message >= 2)) OR ((ack <= -1 OR ack >= 2) AND return_message = 0)";

/// The pending rows, but of those with a negative `wake_at` only the ones in `marks`.
pub fn pending(t: &Layout, marks: impl Part) -> Sql {
    outbox_sql!(
        t,
        "({marks} OR wake_at >= 1 OR (wake_at = 0 AND {PENDING})) AND {pending}",
        marks,
        PENDING
    )
}

/// Ready rows in no order.
pub fn any_ready(t: &Layout, columns: &Sql, limit: usize) -> Sql {
    outbox_sql!(
        t,
        "SELECT {columns} FROM {table} r {by_due} WHERE wake_at = 0 AND {PENDING}{hint} LIMIT {limit}",
        columns,
        PENDING,
        limit
    )
}

/// The lowest parked row of the key of `r`, which is one of `lowest_ready`, with one lookup for each key.
///
/// Until InnoDB has purged them, a lookup steps over the entries of all the key's rows that have been woken.
/// One for each row would take the square of their number. This reads the ready rows twice instead, if any has a key.
pub fn first_parked_by_key(t: &Layout, limit: usize) -> Sql {
    let key = sql!("{key} AS ready_key", key = t.exact.of("ordering_key"));
    // `HAVING` and `LIMIT` make the server work the table out once, and not merge it into each row's query.
    sql!(
        "SELECT first_id FROM (SELECT {ready_key} AS join_key, ({first}) AS first_id \
         FROM (SELECT DISTINCT ready_key FROM ({ready}) keyed) ready_keys HAVING first_id IS NOT NULL LIMIT {all}) firsts \
         WHERE join_key = {own_key}",
        ready_key = t.join_key.of("ready_key"),
        first = t.parked_of_key("p.id", "ready_key", 1),
        ready = lowest_ready(t, &key, limit),
        all = i64::MAX,
        own_key = t.join_key.of("r.ordering_key"),
    )
}

/// The index is in id order only within one pair of flags. The usual pair is read directly, and the
/// rest are merged first, so this gives up to twice the limit.
pub fn lowest_ready(t: &Layout, columns: &Sql, limit: usize) -> Sql {
    let in_order = |(ack, returned): (&'static str, &'static str)| {
        sql!(
            "ack {ack} AND return_message {returned} ORDER BY wake_at, ack, return_message, id",
            ack,
            returned
        )
    };
    let select = |columns: &Sql, rest: Sql| {
        outbox_sql!(
            t,
            "(SELECT {columns} FROM {table} r {by_due} WHERE wake_at = 0{hint} AND {rest} LIMIT {limit})",
            columns,
            rest,
            limit
        )
    };
    let null = "IS NULL";
    let zero = "= 0";
    let one = "= 1";
    let unusual =
        [(zero, zero), (zero, null), (null, one), (null, zero), (null, null), (one, zero)];
    let unusual =
        unusual.map(in_order).into_iter().chain([sql!("({ODD_FLAGS}) ORDER BY id", ODD_FLAGS)]);
    outbox_sql!(
        t,
        "{usual} UNION ALL (SELECT {columns} FROM ({unusual} ORDER BY id LIMIT {limit}) ready STRAIGHT_JOIN {table} r ON r.id = ready.id{hint})",
        columns,
        limit,
        usual = select(columns, in_order((zero, one))),
        unusual = Sql::join(unusual.map(|rest| select(&Sql::of("id"), rest)), " UNION ALL "),
    )
}
