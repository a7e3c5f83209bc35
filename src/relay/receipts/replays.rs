//! Runs one replay in the background, a portion at a time. The table has its whole state, so any leader can go on with it.

use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::time::{sleep, sleep_until};

use super::resender::{Fate, Resender};
use super::{Busy, Context, Reporter};
use crate::domain::receipts::throttle::Throttle;
use crate::store::{Amendment, ChainLookup, Editor, LockWaits, Match, Replays, StoreError};

const MAX_REST_AFTER_ERROR: Duration = Duration::from_secs(5);

struct Replayer<'a> {
    context: &'a Context<'a>,
    id: i64,
    table: Replays,
    chains: ChainLookup,
    editor: Editor,
    resender: Option<Resender<'a>>,
    /// No turn up to this one is left, and a read need not step over the deleted ones.
    done_until: Option<i64>,
    next_portion_at: Option<Instant>,
}

/// What became of a portion.
#[derive(Default)]
struct Progress {
    turns: Vec<i64>,
    skipped: usize,
    skip_cause: Option<String>,
    /// Why the other rows were not sent.
    trouble: Option<String>,
}

/// Ends when no row is left.
pub async fn replay<'a>(context: &'a Context<'a>, id: i64, busy: Busy<'a>) {
    let database = &context.outbox.database;
    let mut replayer = Replayer {
        context,
        id,
        table: Replays::new(database),
        chains: ChainLookup::new(database),
        editor: Editor::new(database),
        resender: None,
        done_until: None,
        next_portion_at: None,
    };
    let mut reporter =
        Reporter::new(context.outbox, "go on with a replay", format!(", number {id}"));
    let mut busy = Some(busy);
    let mut rest = context.tick() / 10;
    loop {
        if !context.may_publish() {
            busy = None;
            sleep(context.tick()).await;
            continue;
        }
        match reporter.observe(replayer.send_portion().await) {
            Some(false) => break,
            Some(true) => {
                busy.get_or_insert_with(|| context.busy());
                rest = context.tick() / 10;
            }
            None => {
                busy = None;
                sleep(rest).await;
                rest = MAX_REST_AFTER_ERROR.min(2 * rest);
            }
        }
    }
    if let Some(resender) = &mut replayer.resender {
        resender.close().await;
    }
}

impl Replayer<'_> {
    /// Says whether there was one.
    async fn send_portion(&mut self) -> Result<bool, String> {
        let in_words = |error: StoreError| error.to_string();
        if let Some(at) = self.next_portion_at {
            sleep_until(at.into()).await;
        }
        let Some(replay) = self.table.find(self.id).await.map_err(in_words)? else {
            return Ok(false);
        };
        if replay.stopped_at.is_some() {
            // Whoever stopped it may have been cut short.
            return self.table.stop(self.id).await.map(|_| false).map_err(in_words);
        }
        let throttle = Throttle::new(replay.plan.rate);
        // The last leader may have sent a portion just now.
        if self.next_portion_at.is_none() {
            self.next_portion_at = Some(Instant::now() + throttle.interval);
            return Ok(true);
        }
        let rows = self
            .table
            .next_rows(self.id, self.done_until, throttle.portion)
            .await
            .map_err(in_words)?;
        if rows.is_empty() {
            // A restore of the database may have brought back earlier turns.
            return Ok(self.done_until.take().is_some());
        }
        self.next_portion_at = Some(Instant::now() + throttle.interval);
        let progress = match &replay.plan.queue {
            Some(queue) => self.send_to(queue, &rows).await,
            None => self.make_due(&rows).await,
        };
        let Progress { turns, skipped, skip_cause, trouble } = progress.map_err(in_words)?;
        if !turns.is_empty() {
            self.table
                .note_progress(self.id, &turns, skipped, skip_cause.as_deref())
                .await
                .map_err(in_words)?;
        }
        if let Some(cause) = trouble {
            self.table.note_error(self.id, &cause).await.map_err(in_words)?;
            return Err(cause);
        }
        self.done_until = turns.last().copied();
        Ok(true)
    }

    async fn send_to(
        &mut self,
        queue: &str,
        rows: &[(i64, Match)],
    ) -> Result<Progress, StoreError> {
        let resends =
            self.chains.resends(&rows.iter().map(|(_, it)| it.row).collect_vec(), queue).await?;
        let resender = self.resender.get_or_insert_with(|| Resender::new(self.context, queue));
        let (fates, result) = resender.send(&resends).await;
        let mut progress = Progress { trouble: result.err(), ..Progress::default() };
        for ((turn, found), fate) in rows.iter().zip(fates) {
            let cause = match fate {
                Fate::Unsent => continue,
                Fate::Sent => None,
                Fate::Vanished => Some("it has been deleted, discarded or redirected".to_owned()),
                Fate::Expired => Some("its deadline has passed".to_owned()),
                Fate::Unsendable(cause) => Some(cause),
            };
            progress.turns.push(*turn);
            if let Some(cause) = cause {
                progress.skipped += 1;
                progress.skip_cause = Some(format!("row {}: {cause}", found.row.id));
            }
        }
        Ok(progress)
    }

    /// The pipeline then sends them like any other row.
    async fn make_due(&self, rows: &[(i64, Match)]) -> Result<Progress, StoreError> {
        let matches = rows.iter().map(|(_, it)| *it).sorted_by_key(|it| it.row.id).collect_vec();
        let amendment = Amendment::Replay { exchange: None, routing_key: None };
        let amended = self.editor.amend(&matches, &amendment, None, &LockWaits::default()).await?;
        let skipped = rows.len().saturating_sub(amended.changed as usize);
        let rejection = amended.rejected.first().map(|(id, cause)| format!("row {id}: {cause}"));
        let other_cause = match amended.expired + amended.of_unknown_age {
            0 => "rows had been delivered, replayed, discarded or deleted since they were chosen",
            _ => "the deadlines of rows have passed, or may have",
        };
        Ok(Progress {
            turns: rows.iter().map(|(turn, _)| *turn).collect(),
            skipped,
            skip_cause: rejection.or((skipped > 0).then(|| other_cause.to_owned())),
            trouble: None,
        })
    }
}
