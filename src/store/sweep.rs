//! Finds parked rows that no longer have a reason to be: lost wakes, and edits from outside.

use super::sql::{Index, Sql, indicator, list, mark, ticket_mark};
use super::{Result, Store};
use crate::config::Dialect;
use crate::domain::change::Ticket;

pub(super) const ROWS_PER_SLICE: usize = 2000;

/// The last row looked at.
pub struct SweepCursor {
    /// Digits, a sign or hex, as `Sql::key_hash` makes them.
    parked_key: String,
    id: i64,
}

impl Store {
    /// Checks the next slice of parked rows, and gives how many it woke. The cursor is `None` before
    /// the first slice and after the last.
    pub async fn sweep(
        &mut self,
        cursor: &mut Option<SweepCursor>,
        tickets: &[Ticket],
    ) -> Result<usize> {
        let rows = self.query(|sql| slice(sql, cursor.as_ref(), tickets)).await?;
        let stale: Vec<i64> = rows.iter().filter(|row| row.flag(2)).map(|row| row.int(1)).collect();
        let woken = stale.len();
        // Moved on first, so that a row locked by someone else cannot stop the sweep.
        *cursor = rows.get(ROWS_PER_SLICE - 1).map(|last| SweepCursor {
            parked_key: last.text(0).replace(|c: char| !c.is_ascii_hexdigit() && c != '-', ""),
            id: last.int(1),
        });
        self.make_ready(stale).await?;
        Ok(woken)
    }
}

fn slice(sql: &Sql, cursor: Option<&SweepCursor>, tickets: &[Ticket]) -> String {
    let own_mark = sql.own_mark();
    let is_stale = format!(
        "CASE WHEN {delivered} = 0 OR parked_key <> {own_key} THEN 1 \
         WHEN {own_mark} < 0 THEN {wrong_mark} \
         WHEN wake_at > 0 THEN {late_timer} \
         WHEN wake_at = {held} THEN {unblocked} \
         ELSE {orphaned} END",
        delivered = indicator(&sql.pending()),
        own_key = sql.own_parked_key(),
        wrong_mark = indicator(&format!("wake_at <> {own_mark}")),
        late_timer = indicator(&format!("wake_at > {own_mark}")),
        held = mark::HELD,
        unblocked = indicator(&format!(
            "COALESCE(({}), r.id) >= r.id",
            sql.parked_of_key("p.id", "r.ordering_key", 1)
        )),
        orphaned = indicator(&format!(
            "wake_at NOT IN ({})",
            list(tickets.iter().copied().map(ticket_mark).chain([mark::HELD]))
        )),
    );
    let after = match cursor {
        None => String::new(),
        // MySQL makes no index range of a row comparison.
        Some(SweepCursor { parked_key, id }) if sql.dialect == Dialect::Mysql => format!(
            "AND (parked_key > '{parked_key}' OR (parked_key = '{parked_key}' AND id > {id}))"
        ),
        Some(SweepCursor { parked_key, id }) => {
            format!("AND (parked_key, id) > ('{parked_key}', {id})")
        }
    };
    format!(
        "SELECT parked_key, id, {is_stale} FROM {} r {} WHERE parked_key IS NOT NULL {after} ORDER BY parked_key, id LIMIT {ROWS_PER_SLICE}",
        sql.table,
        sql.using(Index::Parked),
    )
}
