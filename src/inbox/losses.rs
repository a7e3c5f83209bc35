//! Watches for acked messages that the database no longer has, and reports them.

use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::Inbox;
use crate::domain::row::Micros;
use crate::domain::tally::{Loss, Reading, Tally};
use crate::store::{ErrorKind, StoreError, Tallies};
use crate::telemetry::Condition;

/// The server logs each refusal, so a missing grant is not asked about every second.
const REFUSED_PAUSE: Duration = Duration::from_secs(10);

pub struct LossWatch<'a> {
    inbox: &'a Inbox<'a>,
    table: Tallies,
    /// `None` without the grant on its table. Messages are stored all the same.
    tally: Option<Tally>,
    next_try: Instant,
    /// Reported by this instance, but not yet in the table, where `status` and `doctor` find them.
    unrecorded: Vec<Loss>,
    condition: Condition,
}

impl<'a> LossWatch<'a> {
    pub fn new(inbox: &'a Inbox<'a>) -> Self {
        Self {
            inbox,
            table: Tallies::new(&inbox.database, &inbox.settings.queue),
            tally: None,
            next_try: Instant::now(),
            unrecorded: Vec::new(),
            condition: Condition::new(
                "count what is stored, which would show a loss in the database",
            ),
        }
    }

    /// For a batch to add itself to.
    pub fn table(&self) -> Option<&Tallies> {
        self.tally.as_ref().map(|_| &self.table)
    }

    /// Goes before subscribing, after a failed batch, and into each quiet spell.
    pub async fn check(&mut self) -> Result<(), StoreError> {
        if Instant::now() < self.next_try {
            return Ok(());
        }
        match self.table.read().await {
            Ok(reading) => {
                self.condition.succeeded();
                self.compare(reading);
            }
            Err(error) if error.kind == ErrorKind::Setup => {
                self.condition.failed(&error);
                self.tally = None;
                self.next_try = Instant::now() + REFUSED_PAUSE;
                return Ok(());
            }
            Err(error) => return Err(error),
        }
        while let Some(loss) = self.unrecorded.last().filter(|_| self.tally.is_some()) {
            self.table.record(*loss).await?;
            self.unrecorded.pop();
        }
        Ok(())
    }

    /// Takes what a batch has read and added. Under steady traffic, this is the only check.
    pub async fn note_batch(&mut self, read: Option<(Reading, Micros)>, messages: u64) {
        if let Some((before, now)) = read {
            self.compare(before);
            self.tally.get_or_insert_default().add(before, messages, now);
        }
        if read.is_none() || !self.unrecorded.is_empty() {
            // The batch is stored, and must be acked whatever comes of this.
            if let Err(error) = self.check().await {
                self.condition.failed(&error);
            }
        }
    }

    fn compare(&mut self, reading: Reading) {
        if let Some(loss) = self.tally.get_or_insert_default().compare(reading) {
            tracing::error!("{loss}; {}", Loss::REMEDY);
            self.inbox.metrics.lost.inc_by(loss.messages);
            self.unrecorded.push(loss);
        }
    }

    pub async fn leave(self) {
        if self.tally.is_some() && self.inbox.health.get().database_up {
            let deadline = self.inbox.settings.shutdown_timeout / 10;
            if !matches!(timeout(deadline, self.table.leave()).await, Ok(Ok(()))) {
                tracing::debug!("cannot remove this instance's tally, which does no harm");
            }
        }
    }
}
