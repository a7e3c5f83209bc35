//! Watches one receiving queue, and sends it again what it has lost.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use tokio::time::{sleep, sleep_until};

use super::resender::{Fate, Resender};
use super::{Busy, Context, Reporter};
use crate::broker::{BrokerErrorKind, Client, NOT_FOUND};

use crate::domain::message::resend::Resend;
use crate::domain::receipts::evidence::{Evidence, Look};
use crate::domain::receipts::repair::{LostEntry, RepairPolicy, sendable, throttle_after};
use crate::domain::receipts::throttle::MAX_PORTION;
use crate::domain::row::Micros;
use crate::domain::walk::{Pace, Slice};

const ENTRIES_PER_MARK: usize = 2000;
/// After trouble. The broker logs an error for each question about a missing queue.
const MAX_REST_TICKS: u32 = 10;
/// Beyond these, a pass forgets which chains are blocked, and looks them up again.
const MAX_BLOCKED_CHAINS: usize = 100_000;
/// For reading entries that cannot go yet.
const SEARCHING: Pace = Pace::one_in(10).at_most(Duration::from_secs(60));

struct Repairer<'a> {
    context: &'a Context<'a>,
    queue: Arc<str>,
    policy: RepairPolicy,
    /// For looks at the queue.
    client: Option<Client>,
    resender: Resender<'a>,
    /// The position of an entry that the queue did not take. The next round begins behind it, since it may never be taken.
    failed_at: Option<i64>,
    /// At the last look the queue was empty, though a receipt was overdue.
    suspects_loss: bool,
}

/// Its errors are causes, in words.
type Outcome<T> = Result<T, String>;

pub async fn repair<'a>(context: &'a Context<'a>, queue: Arc<str>, busy: Busy<'a>) -> Infallible {
    let settings = context.outbox.settings;
    let policy = RepairPolicy::new(settings.relay.receipt_timeout, settings.retry.max_attempts);
    context.evidence.borrow_mut().insert(queue.clone(), Evidence::new(policy.timeout));
    // So that the series exists before the first repair.
    context.outbox.metrics.count_repairs(&queue, 0);
    let mut reporter =
        Reporter::new(context.outbox, "make repairs", format!(" for queue {queue:?}"));
    let resender = Resender::new(context, &queue);
    let mut repairer = Repairer {
        context,
        queue,
        policy,
        client: None,
        resender,
        failed_at: None,
        suspects_loss: false,
    };
    // Evidence ends with the run, so a drain that suspects a loss stays for as long as evidence takes to count.
    let drain_ends_at = Instant::now() + policy.timeout + 4 * context.tick();
    let mut busy = Some(busy);
    let mut rest_ticks = 1;
    loop {
        // A drain first reads the receipts that have come since the last run.
        let is_early = context.outbox.drain && !context.has_heard_all.get();
        let mut rest = context.tick();
        if !context.may_publish() {
            // An alarm or an outage that stops us stops the receipts too.
            repairer.with_evidence(Evidence::reset);
            busy.take();
        } else if is_early {
            busy.take_if(|_| context.has_listener_failed.get());
            rest /= 10;
        } else {
            let result = repairer.round().await;
            repairer.resender.close().await;
            rest_ticks = if result.is_ok() { 1 } else { MAX_REST_TICKS.min(2 * rest_ticks) };
            let searched_for = reporter.observe(result).unwrap_or_default();
            rest = SEARCHING.rest_after(searched_for).max(rest * rest_ticks);
            let suspects_loss = std::mem::take(&mut repairer.suspects_loss);
            busy.take_if(|_| !suspects_loss || Instant::now() >= drain_ends_at);
        }
        sleep(rest).await;
    }
}

impl Repairer<'_> {
    fn with_evidence<T>(&self, work: impl FnOnce(&mut Evidence) -> T) -> T {
        let mut all = self.context.evidence.borrow_mut();
        work(all.entry(self.queue.clone()).or_insert_with(|| Evidence::new(self.policy.timeout)))
    }

    /// Gives the time that it has spent on entries which had to wait.
    async fn round(&mut self) -> Outcome<Duration> {
        let outlook =
            self.context.ledger.outlook(&self.queue).await.map_err(|it| it.to_string())?;
        if outlook.first_awaited.is_none() && !outlook.has_lost {
            return Ok(Duration::ZERO);
        }
        // Without a look, receipts for later messages are still evidence.
        let looked = self.look(outlook.now).await?;
        let overdue_before = outlook.now - self.policy.timeout.as_micros() as Micros;
        let is_overdue = outlook.first_awaited.is_some_and(|first| first < overdue_before);
        self.suspects_loss = is_overdue && looked.as_ref().is_ok_and(|look| look.ready == 0);
        let is_listening = self.context.is_listening.get();
        let lost_before =
            self.with_evidence(|it| it.lost_before(Instant::now())).filter(|_| is_listening);
        let mut has_lost = outlook.has_lost;
        if let Some(lost_before) =
            lost_before.filter(|it| outlook.first_awaited.is_some_and(|first| first < *it))
        {
            self.mark_lost(lost_before).await?;
            has_lost = true;
        }
        let searched_for = if has_lost { self.send_lost().await? } else { Duration::ZERO };
        looked.map(|_| searched_for)
    }

    /// The outer error is that the queue is missing, so that no repair could reach it. That is no evidence, since
    /// the broker says the same of a classic queue whose node is down.
    async fn look(&mut self, at: Micros) -> Outcome<Outcome<Look>> {
        let asking = async {
            let client = match &mut self.client {
                Some(client) => client,
                None => {
                    self.client.insert(Client::connect(&self.context.outbox.settings.broker).await?)
                }
            };
            client.look_at(&self.queue).await
        };
        let state = match asking.await {
            Ok(state) => state,
            Err(error) if error.kind == BrokerErrorKind::Refused(NOT_FOUND) => {
                return Err(format!("{error}; declare it, or give up with `discard --awaiting`"));
            }
            Err(error) => {
                self.client = None;
                let error = match error.kind {
                    BrokerErrorKind::Refused(_) => {
                        error.with_remedy("grant this user configure permission on it")
                    }
                    _ => error,
                };
                return Ok(Err(format!("the queue's length is unknown: {error}")));
            }
        };
        let look = Look { at, ready: state.ready, consumers: state.consumers };
        if self.context.is_listening.get() {
            self.with_evidence(|it| it.looked(look, Instant::now()));
            if self.context.outbox.drain {
                self.with_evidence(|it| it.conclude_at_once(look));
            }
        }
        Ok(Ok(look))
    }

    /// All of them before any is sent, so that each key's go in one run.
    async fn mark_lost(&self, lost_before: Micros) -> Outcome<()> {
        let queue = &*self.queue;
        let mut all_lost = 0;
        let mut all_ended = 0;
        loop {
            let marking =
                self.context.ledger.mark_lost(queue, lost_before, self.policy, ENTRIES_PER_MARK);
            let [lost, ended] = marking.await.map_err(|it| it.to_string())?;
            all_lost += lost;
            all_ended += ended;
            if lost + ended < ENTRIES_PER_MARK {
                break;
            }
        }
        if all_lost > 0 {
            tracing::warn!(
                queue,
                rows = all_lost,
                "messages have left the queue with no receipt; sending them again"
            );
        }
        if all_ended > 0 {
            tracing::error!(
                queue,
                rows = all_ended,
                "repairs have ended with no receipt; `outbox-relay doctor` has the remedy"
            );
        }
        Ok(())
    }

    /// Goes once through the lost entries. Gives the time that it has spent on those which had to wait.
    async fn send_lost(&mut self) -> Outcome<Duration> {
        let behind_failure = match self.failed_at.take() {
            Some(position) => self.send_lost_after(Some(position)).await?,
            None => Duration::ZERO,
        };
        Ok(behind_failure + self.send_lost_after(None).await?)
    }

    async fn send_lost_after(&mut self, after: Option<i64>) -> Outcome<Duration> {
        let mut slice = Slice { after, rows: MAX_PORTION };
        let mut blocked = HashSet::new();
        let mut searched_for = Duration::ZERO;
        loop {
            if blocked.len() > MAX_BLOCKED_CHAINS {
                blocked.clear();
            }
            let started = Instant::now();
            let entries = self
                .context
                .ledger
                .lost_entries(&self.queue, slice, &blocked)
                .await
                .map_err(|it| it.to_string())?;
            let Some(last) = entries.last() else { return Ok(searched_for) };
            slice.after = Some(last.position);
            let entries = sendable(entries, &mut blocked);
            if entries.is_empty() {
                searched_for += started.elapsed();
            }
            let mut unsent = &entries[..];
            while let Some(first) = unsent.first() {
                let throttle = throttle_after(first.repairs);
                let (portion, rest) = unsent.split_at(throttle.portion.min(unsent.len()));
                let next_at = Instant::now() + throttle.interval;
                if !self.context.may_publish() {
                    return Ok(searched_for);
                }
                let is_complete = self.send(portion).await?;
                sleep_until(next_at.into()).await;
                // The rest may follow an entry that did not go, so it is read and judged again.
                if !is_complete {
                    slice.after = portion.last().map(|it| it.position);
                    blocked.clear();
                    break;
                }
                unsent = rest;
            }
        }
    }

    /// Says whether the entries after these may follow.
    async fn send(&mut self, entries: &[LostEntry]) -> Outcome<bool> {
        let resend = |entry: &LostEntry| Resend {
            row: entry.row,
            is_owed: true,
            predecessor: entry.predecessor.as_ref().map(|it| it.link.clone()),
        };
        let (fates, result) = self.resender.send(&entries.iter().map(resend).collect_vec()).await;
        let mut sent = Vec::new();
        let mut vanished = Vec::new();
        let mut expired = Vec::new();
        let mut unsendable = Vec::new();
        for (entry, fate) in entries.iter().zip(&fates) {
            match fate {
                Fate::Sent => sent.push(entry),
                Fate::Vanished => vanished.push(entry.row),
                Fate::Expired => expired.push(entry.row),
                Fate::Unsendable(cause) => unsendable.push((entry.row, cause.as_str())),
                Fate::Unsent => {}
            }
        }
        let first_unsent = entries.iter().zip(&fates).find(|(_, fate)| **fate == Fate::Unsent);
        self.failed_at = first_unsent.filter(|_| result.is_err()).map(|(entry, _)| entry.position);
        let queue = &*self.queue;
        self.context.outbox.metrics.count_repairs(queue, sent.len());
        if let Some(first) = vanished.first() {
            let rows = vanished.len();
            tracing::warn!(
                queue,
                rows,
                example_row = first.id,
                "giving up on lost messages whose rows were deleted or discarded"
            );
        }
        if let Some((row, cause)) = unsendable.first() {
            tracing::error!(
                queue,
                example_row = row.id,
                cause,
                "lost messages cannot be sent again"
            );
        }
        let ledger = self.context.ledger;
        let writing = async {
            ledger.note_repairs(queue, &sent, self.policy).await?;
            ledger.abandon(queue, vanished, None).await?;
            self.context.abandon_expired(queue, expired).await?;
            ledger.end_repairs(queue, &unsendable).await
        };
        writing.await.map_err(|it| it.to_string())?;
        result.map(|()| unsendable.is_empty())
    }
}
