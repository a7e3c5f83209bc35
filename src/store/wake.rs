//! Makes parked rows ready again. A needless wake is harmless: the row is read and parked anew.

use itertools::Itertools;

use super::sql::{Index, Sql, mark, ticket_mark};
use super::{Fault, Result, Store};
use crate::domain::change::Ticket;
use crate::domain::window::Wakes;

const TIMERS_PER_ROUND: usize = 2000;
/// Keeps each write short, and its id list within what MySQL plans as lookups.
const IDS_PER_WRITE: usize = 2000;
const MAX_LOCK_WAITS: u32 = 16;

pub struct Woken {
    pub rows: usize,
    pub has_more_timers: bool,
    /// Destinations that may have more rows parked.
    pub unfinished: Vec<Ticket>,
}

impl Store {
    /// Wakes what was asked for, and if `timers` is set, rows whose time has come.
    pub async fn wake(&mut self, wakes: &Wakes, timers: bool) -> Result<Woken> {
        let mut ids = if timers { self.due_timers(TIMERS_PER_ROUND).await? } else { Vec::new() };
        let has_more_timers = ids.len() == TIMERS_PER_ROUND;
        if !wakes.keys.is_empty() {
            let of_key = |sql: &Sql, (n, key)| {
                sql.parked_of_key(
                    &format!("{n}, id, wake_at"),
                    &sql.text_literal(key),
                    wakes.rows_per_key,
                )
            };
            let rows = self
                .query(|sql| wakes.keys.iter().enumerate().map(|key| of_key(sql, key)).join("; "))
                .await?;
            // Held rows behind a timer or a dead row would only be parked again.
            for of_one_key in rows.chunk_by(|a, b| a.int(0) == b.int(0)) {
                ids.extend(
                    of_one_key
                        .iter()
                        .take_while(|row| row.int(2) == mark::HELD)
                        .map(|row| row.int(1)),
                );
            }
        }
        let mut unfinished = Vec::new();
        if !wakes.tickets.is_empty() {
            let of_ticket = |sql: &Sql, (ticket, rows): &(Ticket, usize)| {
                marked(sql, &ticket_mark(*ticket), &ticket_mark(*ticket), *rows)
            };
            let rows = self
                .query(|sql| wakes.tickets.iter().map(|ticket| of_ticket(sql, ticket)).join("; "))
                .await?;
            let found = rows.iter().counts_by(|row| row.int(1));
            unfinished.extend(
                wakes
                    .tickets
                    .iter()
                    .filter(|(ticket, asked)| found.get(&ticket_mark(*ticket)) >= Some(asked))
                    .map(|(ticket, _)| *ticket),
            );
            ids.extend(rows.iter().map(|row| row.int(0)));
        }
        let rows = ids.len();
        self.make_ready(ids).await?;
        Ok(Woken { rows, has_more_timers, unfinished })
    }

    pub(super) async fn due_timers(&mut self, limit: usize) -> Result<Vec<i64>> {
        let rows = self.query(|sql| marked(sql, &1, &sql.now_micros(), limit)).await?;
        Ok(rows.iter().map(|row| row.int(0)).collect())
    }

    pub(super) async fn make_ready(&mut self, mut ids: Vec<i64>) -> Result<()> {
        ids.sort_unstable();
        let mut batches: Vec<&[i64]> = ids.chunks(IDS_PER_WRITE).rev().collect();
        let mut lock_waits = 0;
        while let Some(ids) = batches.pop() {
            let ready = |sql: &Sql| {
                sql.update(
                    "wake_at = 0, parked_key = NULL, update_time = update_time",
                    &sql.id_in(ids.iter().copied()),
                )
            };
            match self.query(ready).await {
                // A row that someone else has locked is found by halving, and left to a later round.
                Err(error) if error.fault == Fault::Locked && lock_waits < MAX_LOCK_WAITS => {
                    lock_waits += 1;
                    if ids.len() > 1 {
                        batches.extend(ids.chunks(ids.len().div_ceil(2)));
                    }
                }
                result => drop(result?),
            }
        }
        Ok(())
    }
}

fn marked(
    sql: &Sql,
    from: &dyn std::fmt::Display,
    to: &dyn std::fmt::Display,
    limit: usize,
) -> String {
    format!(
        "SELECT id, wake_at FROM {} {} WHERE {} AND wake_at BETWEEN {from} AND {to} ORDER BY wake_at LIMIT {limit}",
        sql.table,
        sql.using(Index::Due),
        sql.pending(),
    )
}
