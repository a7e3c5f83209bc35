//! Replays, redirects, discards, retries or skips the rows of a selection, and says what became of them.

use std::collections::BTreeSet;

use super::audit::{Intent, Progress, recorded};
use super::change_report::ChangeReport;
use super::pause::{recall, while_suspended};
use super::{AdminError, Selection, Target, replays};
use crate::domain::audit::{Action, Actor};
use crate::domain::filter::State;
use crate::store::{
    Amendment, Database, Editor, InboxRows, Leases, LockWaits, Match, Receipts, ReplayPlan,
    StoreError,
};

const ROWS_PER_WRITE: usize = 500;

pub struct Change<'a> {
    pub target: &'a Target,
    pub database: &'a Database,
    pub selection: &'a Selection,
    pub amendment: &'a Amendment,
    /// For a replay that the leader is to run in the background.
    pub plan: Option<&'a ReplayPlan>,
}

impl Change<'_> {
    pub fn action(&self) -> Action {
        match (self.amendment, self.target.outbox()) {
            _ if self.amendment.redirects() => Action::Redirect,
            (Amendment::Replay { .. }, Some(_)) => Action::Replay,
            (Amendment::Replay { .. }, None) => Action::Retry,
            (Amendment::Discard, Some(_)) => Action::Discard,
            (Amendment::Discard, None) => Action::Skip,
        }
    }

    /// What can be said without changing anything.
    pub fn dry_run(&self) -> ChangeReport {
        ChangeReport::new(self, true).with_note(self)
    }

    /// Calls `advance` with each batch's size. Rows that were delivered, discarded or revived since they were
    /// chosen are left alone.
    pub async fn apply(
        &self,
        actor: &Actor,
        advance: impl Fn(u64),
    ) -> Result<ChangeReport, AdminError> {
        let mut choice = self.selection.choice();
        if let Amendment::Replay { exchange, routing_key } = self.amendment {
            choice = choice
                .with("set_exchange", exchange.as_ref())
                .with("set_routing_key", routing_key.as_ref());
        }
        if let Some(ReplayPlan { queue, rate }) = self.plan {
            choice = choice.with("to_queue", queue.as_ref()).with("rate", *rate);
        }
        let intent =
            Intent { actor, action: self.action(), choice, matched: Some(self.selection.rows()) };
        let mut report = ChangeReport::new(self, false);
        let work = async |progress| match self.plan {
            Some(_) if self.selection.rows() == 0 => Ok(()),
            Some(plan) => {
                let starting =
                    replays::start(self.database, plan, self.selection, actor, &progress, advance);
                report.replay_id = Some(starting.await?);
                report.changed = report.matched;
                Ok(())
            }
            None => self.change_rows(&mut report, progress, advance).await,
        };
        match recorded(&self.target.audit_log(self.database), intent, work).await {
            // The audit has it as failed. The caller is better served by the whole report.
            Err(AdminError::Rejected(_))
                if report.changed > 0 && !report.has_too_many_rejections() => {}
            result => result?,
        }
        if report.changed > 0
            && self.plan.is_none()
            && matches!(self.amendment, Amendment::Replay { .. })
        {
            match self.count_postponed(&mut report).await {
                Ok(()) => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot tell whether some of the rows stay held")
                }
            }
        }
        Ok(report.with_note(self))
    }

    async fn change_rows(
        &self,
        report: &mut ChangeReport,
        progress: Progress,
        advance: impl Fn(u64),
    ) -> Result<(), AdminError> {
        // The leader may have read any row that waits, and would send it to its old destination.
        let must_suspend = self.amendment.redirects()
            && self.selection.matches().iter().any(|it| it.state.is_waiting());
        let writing = self.write_batches(report, &progress, advance);
        let mut result = if must_suspend {
            while_suspended(self.database, writing).await
        } else {
            writing.await
        };
        // Also if it stopped halfway, or repeats one that did.
        let may_be_read = self.selection.matches().iter().any(|it| it.state != State::Delivered);
        if may_be_read && matches!(self.amendment, Amendment::Discard) {
            result = result.and(match self.target.outbox() {
                Some(_) => recall(self.database).await,
                None => InboxRows::new(self.database, self.target.queue()).wake().await,
            });
        }
        let ChangeReport { changed, matched, .. } = *report;
        result.map_err(|error| {
            error.about(format!("stopped after changing {changed} of {matched} rows"))
        })?;
        let rejection =
            report.rejection().map(|cause| format!("changed {changed} of {matched} rows; {cause}"));
        rejection.map_or(Ok(()), |cause| Err(AdminError::Rejected(cause)))
    }

    async fn write_batches(
        &self,
        report: &mut ChangeReport,
        progress: &Progress,
        advance: impl Fn(u64),
    ) -> Result<(), StoreError> {
        let editor = Editor::new(self.database);
        let inbox = InboxRows::new(self.database, self.target.queue());
        let lock_waits = LockWaits::default();
        let mut outbox_id = None;
        if self.amendment.redirects() {
            let id = *outbox_id.insert(Leases::new(self.database).read().await?.outbox_id);
            editor.keep_stamps_in_order(|row| self.selection.contains(row), id).await?;
        }
        // A replay rises, so that each key keeps its order. A discard falls, or it would free rows that
        // it has yet to reach.
        let falls = matches!(self.amendment, Amendment::Discard);
        let mut batches = Vec::from_iter(self.selection.matches().chunks(ROWS_PER_WRITE));
        if falls {
            batches.reverse();
        }
        for batch in batches {
            let mut rows = batch.to_vec();
            if falls {
                rows.reverse();
            }
            if falls {
                let given_up = self.give_up_on_receipts(&rows).await?;
                progress.add(given_up);
                report.changed += given_up;
                report.receipts_given_up += given_up;
            }
            let amended = match self.target.outbox() {
                Some(_) => editor.amend(&rows, self.amendment, outbox_id, &lock_waits).await?,
                None => inbox.amend(&rows, self.amendment, &lock_waits).await?,
            };
            progress.add(amended.changed);
            advance(rows.len() as u64);
            report.add(amended);
            if report.has_too_many_rejections() {
                break;
            }
        }
        Ok(())
    }

    /// That is all that a discard can mean for a delivered row. Gives the number of rows that lacked one.
    async fn give_up_on_receipts(&self, rows: &[Match]) -> Result<u64, StoreError> {
        let delivered =
            Vec::from_iter(rows.iter().filter(|it| it.state == State::Delivered).map(|it| it.row));
        if delivered.is_empty() {
            return Ok(0);
        }
        let receipts = Receipts::new(self.database);
        match receipts.are_in_use().await? {
            true => receipts.give_up(&delivered, self.selection.owing_queue.as_deref()).await,
            false => Ok(0),
        }
    }

    /// Finds the chosen rows that do not go now after all.
    async fn count_postponed(&self, report: &mut ChangeReport) -> Result<(), StoreError> {
        let matches = self.selection.matches();
        let (Some(first), Some(last)) = (matches.first(), matches.last()) else { return Ok(()) };
        let browser = self.target.browser(self.database).await?;
        let mut postponed = browser.find_postponed(first.row.id, last.row.id).await?;
        postponed.retain(|it| self.selection.contains(it.row.id));
        let stuck = postponed.iter().filter(|it| it.state != State::Held);
        let stuck = BTreeSet::from_iter(stuck.map(|it| it.row.id));
        // Any other blocker that was chosen too is on its way, and the rows behind it follow.
        let stays = |blocker: &i64| stuck.contains(blocker) || !self.selection.contains(*blocker);
        let blockers = Vec::from_iter(postponed.iter().filter_map(|it| it.held_by).filter(stays));
        report.scheduled =
            postponed.iter().filter(|it| it.state == State::Scheduled).count() as u64;
        report.held = blockers.len() as u64;
        report.first_blocker = blockers.first().copied();
        Ok(())
    }
}
