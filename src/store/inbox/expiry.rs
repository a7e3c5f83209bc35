//! What becomes of an inbox row at its deadline: it is skipped, with the cause.

use crate::domain::row::Micros;
use crate::store::sql::postgres::number_column;
use crate::store::sql::{Form, Sql, Table};
use crate::store::states::noting_expiry;

/// The workers' routine `take` writes the same.
const CAUSE: &str = "expired: its deadline passed before it was processed";

/// For an insert whose rows have deadlines. A row that has expired on its way is stored as skipped: no worker
/// gets it, and it still tells the inbox a repeat, and the next message of its key that its turn has come.
pub const COLUMNS: &str = ", expires_at, processed_at, skipped_at, last_error";

/// The values of `COLUMNS` for one row.
pub fn values(t: &Table, deadline: Option<Micros>) -> Sql {
    match deadline {
        None => Sql::of(", NULL, NULL, NULL, NULL"),
        Some(at) => {
            let has_passed = sql!("{at} <= {now}", at, now = t.now_micros);
            sql!(", {time}{rest}", time = t.time(deadline), rest = outcome(t, has_passed))
        }
    }
}

/// Adds `COLUMNS` to PostgreSQL's select list of whole columns, and gives the query.
pub fn with_columns(t: &Table, list: Sql, deadlines: impl Iterator<Item = Option<Micros>>) -> Sql {
    sql!(
        "SELECT batch.*{outcome} FROM (SELECT {list}, {times} AS expires_at) batch",
        outcome = outcome(t, Form("expires_at <= ?").of(t.now)),
        list,
        times = t.time_from_micros.of(number_column(deadlines)),
    )
}

fn outcome(t: &Table, has_passed: Sql) -> Sql {
    sql!(
        ", CASE WHEN {has_passed} THEN {now} END, CASE WHEN {has_passed} THEN {now} END, \
         CASE WHEN {has_passed} THEN '{CAUSE}' END",
        has_passed,
        now = t.now,
        CAUSE
    )
}

/// The assignments for a stored row.
pub fn skip(t: &Table) -> Sql {
    sql!(
        "processed_at = {now}, skipped_at = {now}, {cause}",
        now = t.now,
        cause = noting_expiry(CAUSE)
    )
}
