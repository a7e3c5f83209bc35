//! Makes parked rows ready again. A needless wake is harmless: the row is read and parked anew.

use itertools::Itertools;

use super::OutboxTable;
use super::layout::{HELD, Layout, MAKE_READY, destination_mark};
use crate::domain::change::DestinationId;
use crate::domain::progress::Unwritable;
use crate::domain::row::Key;
use crate::domain::window::Wakes;
use crate::store::Result;
use crate::store::sql::{Part, Sql};

const TIMERS_PER_ROUND: usize = 2000;

#[derive(Default)]
pub struct Woken {
    pub rows: usize,
    pub left_out: Option<Unwritable>,
    /// Destinations that may have more rows parked.
    pub unfinished: Vec<DestinationId>,
}

handle! {
    /// Wakes rows whose wait is over.
    ParkedRows, Delivery
}

impl ParkedRows {
    pub async fn wake(&self, wakes: &Wakes) -> Result<Woken> {
        let mut ids = self.held_rows(&wakes.keys, wakes.rows_per_key).await?;
        let waiting = columns! { id: i64, wake_at: i64 }.within(|columns| {
            let marks = wakes.destinations.iter().map(|(it, rows)| (destination_mark(*it), *rows));
            Sql::join(
                marks.map(|(mark, rows)| marked(&self.scoped(), columns, mark, mark, rows)),
                "; ",
            )
        });
        let waiting = self.query(waiting).await?;
        ids.extend(waiting.iter().map(|row| row.id));
        let found = waiting.iter().counts_by(|row| row.wake_at);
        let unfinished = (wakes.destinations.iter())
            .filter(|(it, asked)| found.get(&destination_mark(*it)) >= Some(asked))
            .map(|(destination, _)| *destination);
        Ok(Woken { unfinished: unfinished.collect(), ..self.make_ready(ids).await? })
    }

    /// Wakes some of the rows whose time has come.
    pub async fn wake_timers(&self) -> Result<Woken> {
        self.make_ready(self.due_timers(TIMERS_PER_ROUND).await?).await
    }
}

impl OutboxTable {
    /// Each key's first parked rows. Those behind a timer or a dead row would only be parked again.
    pub(in crate::store) async fn held_rows(
        &self,
        keys: &[Key],
        per_key: usize,
    ) -> Result<Vec<i64>> {
        let t = &self.scoped();
        let parked = columns! { id: i64, is_held: bool, nth_key: i64 }.within(|_| {
            let of_key = |(n, key): (usize, &Key)| {
                t.parked_of_key(
                    sql!("p.id AS id, wake_at = {HELD} AS is_held, {n} AS nth_key", HELD, n),
                    t.text(key),
                    per_key,
                )
            };
            Sql::join(keys.iter().enumerate().map(of_key), "; ")
        });
        let parked = self.query(parked).await?;
        let of_each_key = parked.chunk_by(|a, b| a.nth_key == b.nth_key);
        Ok(of_each_key
            .flat_map(|rows| rows.iter().map_while(|it| it.is_held.then_some(it.id)))
            .collect())
    }

    pub(super) async fn due_timers(&self, limit: usize) -> Result<Vec<i64>> {
        self.query(marked(&self.scoped(), "id", 1, &self.table.now_micros, limit)).await
    }

    pub(in crate::store) async fn make_ready(&self, ids: Vec<i64>) -> Result<Woken> {
        let is_parked = Sql::of("(wake_at <> 0 OR parked_key IS NOT NULL)");
        let (rows, left_out) = self.update_each(ids, Sql::of(MAKE_READY), is_parked, false).await?;
        Ok(Woken { rows, left_out, unfinished: Vec::new() })
    }
}

pub fn marked(t: &Layout, columns: impl Part, from: i64, to: impl Part, limit: usize) -> Sql {
    outbox_sql!(
        t,
        "SELECT {columns} FROM {table} {by_due} WHERE {pending} AND wake_at BETWEEN {from} AND {to}{scope} ORDER BY wake_at LIMIT {limit}",
        columns,
        from,
        to,
        limit
    )
}
