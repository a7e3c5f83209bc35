//! Replays that run in the background. `_replays` has one row for each, and `_resends` the rows that it has yet to send.

use itertools::Itertools;

use super::row_of_entry;
use crate::domain::filter::State;
use crate::domain::row::Micros;
use crate::store::Result;
use crate::store::session::{Query, one};
use crate::store::sql::{Form, Sql};
use crate::store::states::Match;

/// Each new replay deletes the ended ones that lie this far back.
const MAX_KEPT: i64 = 100;
const ROWS_PER_DELETE: i64 = 5000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplayPlan {
    /// Delivered rows go to this queue alone, and stay as they are. Without it, each row is replayed as usual in its turn.
    pub queue: Option<String>,
    /// Rows a second.
    pub rate: Option<u32>,
}

#[derive(Clone)]
pub struct ReplaySummary {
    pub id: i64,
    pub began_at: Micros,
    pub actor: String,
    pub plan: ReplayPlan,
    pub row_count: u64,
    pub sent: u64,
    /// Rows that had changed or could not be sent, and the latest cause.
    pub skipped: u64,
    pub skip_cause: Option<String>,
    /// Why it does not get on.
    pub error: Option<String>,
    pub stopped_at: Option<Micros>,
    pub has_rows_left: bool,
}

handle! {
    /// Starts, serves and stops replays.
    Replays, Side
}

impl Replays {
    /// Adds a replay with no rows yet, and gives its id.
    pub async fn begin(&self, plan: &ReplayPlan, actor: &str) -> Result<i64> {
        let tables = self.receipt_tables();
        let t = &tables.replays;
        let insert = sql!(
            "INSERT INTO {t} (began_at, actor, queue, rate) VALUES ({now}, {actor}, {queue}, {rate})",
            t,
            now = t.now_micros,
            actor = t.text(actor),
            queue = plan.queue.as_ref().map_or(Sql::of("NULL"), |queue| t.text(queue)),
            rate = plan.rate.map_or(Sql::of("NULL"), |rate| Sql::of(u64::from(rate)))
        );
        let id: i64 = one(self.query(t.strictly.of(t.giving_id.of(insert))).await?)?;
        let ended = self.query(self.summaries(Form("id <= ?").of(id - MAX_KEPT))).await?;
        let ended = t.ids(ended.iter().rev().filter(|it| !it.has_rows_left).map(|it| it.id));
        self.query::<()>(sql!("DELETE FROM {t} WHERE {ended}", t, ended)).await?;
        Ok(id)
    }

    /// Puts rows in the order in which their keys went out. That is the order of their ids, unless the catalogue speaks against those.
    pub async fn put_in_order(&self, rows: &mut [Match]) -> Result<()> {
        if self.id_disorder().await?.is_some() {
            rows.sort_by_key(|it| (it.row.inserted_at, it.row.id));
        }
        Ok(())
    }

    /// `first_turn` is the number of rows that it has been given before.
    pub async fn add_rows(&self, id: i64, first_turn: usize, rows: &[Match]) -> Result<()> {
        let tables = self.receipt_tables();
        let values = (first_turn..).zip(rows).map(|(turn, found)| {
            sql!(
                "({id}, {turn}, {row}, {stamp}, '{state}')",
                id,
                turn,
                row = found.row.id,
                stamp = found.row.inserted_at,
                state = <&str>::from(found.state)
            )
        });
        let statements = sql!(
            "INSERT INTO {resends} (replay_id, turn, id, row_stamp, chosen_as) VALUES {values}; \
             UPDATE {replays} SET row_count = {total} WHERE id = {id}",
            resends = tables.resends,
            values = Sql::join(values, ", "),
            replays = tables.replays,
            total = first_turn + rows.len(),
            id
        );
        self.query::<()>(self.table.transaction.of(statements)).await.map(drop)
    }

    /// Newest first.
    pub async fn list(&self) -> Result<Vec<ReplaySummary>> {
        self.query(self.summaries(Sql::of("1 = 1"))).await
    }

    pub async fn find(&self, id: i64) -> Result<Option<ReplaySummary>> {
        Ok(self.query(self.summaries(Form("id = ?").of(id))).await?.pop())
    }

    fn summaries(&self, condition: Sql) -> Query<ReplaySummary> {
        let tables = self.receipt_tables();
        let has_rows_left = sql!(
            "(SELECT turn FROM {resends} WHERE replay_id = p.id ORDER BY turn LIMIT 1) IS NOT NULL",
            resends = tables.resends
        );
        let summary = columns!(ReplaySummary {
            id, began_at, actor, row_count, sent, skipped, skip_cause, error, stopped_at,
            has_rows_left = has_rows_left;
            plan: ReplayPlan::default()
        });
        let rest = sql!("{t} p WHERE {condition} ORDER BY id DESC", t = tables.replays, condition);
        summary
            .and(columns!(ReplayPlan { queue, rate }))
            .from(rest)
            .map(|(it, plan)| ReplaySummary { plan, ..it })
    }

    /// The next rows with their turns, as they were when they were chosen.
    pub async fn next_rows(
        &self,
        id: i64,
        after: Option<i64>,
        limit: usize,
    ) -> Result<Vec<(i64, Match)>> {
        let rest = sql!(
            "{t} WHERE replay_id = {id} AND turn > {after} ORDER BY turn LIMIT {limit}",
            t = self.receipt_tables().resends,
            id,
            after = after.unwrap_or(-1),
            limit
        );
        let rows = row_of_entry().and(columns! { turn: i64, chosen_as: State }).from(rest);
        self.query(
            rows.map(|(row, it)| (it.turn, Match { row, state: it.chosen_as, held_by: None })),
        )
        .await
    }

    /// The rows with these turns are done. `skipped` of them were not sent.
    pub async fn note_progress(
        &self,
        id: i64,
        turns: &[i64],
        skipped: usize,
        skip_cause: Option<&str>,
    ) -> Result<()> {
        let tables = self.receipt_tables();
        let statements = sql!(
            "DELETE FROM {resends} WHERE replay_id = {id} AND turn IN ({turns}); \
             UPDATE {replays} SET sent = sent + {sent}, skipped = skipped + {skipped}, \
             skip_cause = COALESCE({cause}, skip_cause), error = NULL WHERE id = {id}",
            resends = tables.resends,
            id,
            turns = Sql::join(turns.iter().sorted(), ","),
            replays = tables.replays,
            sent = turns.len() - skipped,
            skipped,
            cause = tables.cause(skip_cause)
        );
        self.query::<()>(self.table.transaction.of(statements)).await.map(drop)
    }

    pub async fn note_error(&self, id: i64, error: &str) -> Result<()> {
        let tables = self.receipt_tables();
        let update = sql!(
            "UPDATE {t} SET error = {error} WHERE id = {id}",
            t = tables.replays,
            error = tables.cause(Some(error)),
            id
        );
        self.query::<()>(update).await.map(drop)
    }

    /// Marks it as stopped, and lets go of the rows that it has not sent. Gives their number.
    pub async fn stop(&self, id: i64) -> Result<u64> {
        let tables = self.receipt_tables();
        let t = &tables.resends;
        let mark = sql!(
            "UPDATE {replays} SET stopped_at = COALESCE(stopped_at, {now}), error = NULL WHERE id = {id}",
            replays = tables.replays,
            now = t.now_micros,
            id
        );
        self.query::<()>(mark).await?;
        let mut dropped = 0;
        while let Some((first, _)) = self.next_rows(id, None, 1).await?.pop() {
            let delete = sql!(
                "DELETE FROM {t} WHERE replay_id = {id} AND turn < {end}",
                t,
                id,
                end = first + ROWS_PER_DELETE
            );
            dropped += one::<u64>(self.query(t.counting.of(delete)).await?)?;
        }
        Ok(dropped)
    }
}
