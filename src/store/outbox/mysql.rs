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
