//! One term as leader: its jobs, the renewals of its lease, and its end.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Instance, MAX_RENEWAL_INTERVAL, TermEnd};
use crate::domain::row::Micros;
use crate::domain::trouble::Trouble;
use crate::relay::balancer::Slot;
use crate::relay::maintenance::{backlog, sweep};
use crate::relay::pipeline::{Pipeline, Signals};
use crate::relay::receipts::{self, Readiness, ReceiptSignals};
use crate::relay::sources::Sources;
use crate::retention::retain;
use crate::store::{Lease, Ledger, OldRows, Term};

impl Instance<'_> {
    /// Serves one term.
    pub(super) async fn lead(
        &mut self,
        lease: &Lease,
        asked_at: Instant,
        stop: &CancellationToken,
    ) -> TermEnd {
        let outbox = self.outbox;
        let health = &self.outbox.health;
        tracing::info!(epoch = lease.term.epoch, instance = self.name, "leading");
        health.update(|it| it.term.leads = true);
        let slot = outbox.balancer.take_slot(&outbox.settings.name);
        let wind_down = stop.child_token();
        let permit = watch::Sender::new(lease.allows_publishing().then(|| asked_at + self.lasts));
        let (found_marks, marks) = mpsc::unbounded_channel();
        let swept = watch::Sender::default();
        let has_backlog = watch::Sender::default();
        let count = watch::Sender::default();
        let recall = watch::Sender::default();
        let inherited = self.known_stall.take();
        health.update(|it| it.trouble = Trouble { stall: inherited.clone(), ..Trouble::default() });
        let sources = Sources::new(outbox);
        let ledger = Arc::new(Ledger::new(&outbox.database, outbox.settings.relay.on_confirm));
        if lease.owed_changed_at.is_some() {
            ledger.note_use();
        }
        let owed_changed_at = watch::Sender::new(lease.owed_changed_at);
        let receipt_signals = ReceiptSignals {
            permit: permit.subscribe(),
            owed_changed_at: owed_changed_at.subscribe(),
            readiness: watch::Sender::new(Readiness::at_start(
                outbox,
                lease.owed_changed_at.is_some(),
            )),
        };
        let signals = Signals {
            receipts: receipt_signals.readiness.subscribe(),
            sources: sources.states.subscribe(),
            has_backlog: has_backlog.clone(),
            permit: permit.subscribe(),
            recall: recall.subscribe(),
            count: count.subscribe(),
            marks,
            swept: swept.subscribe(),
            wind_down: wind_down.clone(),
        };
        let report_failing =
            |is_failing| health.update(|it| it.term.retention_failing = is_failing);
        let sweep_signals =
            sweep::SweepSignals { has_backlog: has_backlog.subscribe(), swept, marks: found_marks };
        let old_rows = OldRows::of_outbox(&outbox.database);
        let unfinished = tokio::select! {
            unfinished = Pipeline::new(outbox, lease, inherited, ledger.clone(), signals).run() => unfinished,
            never = self.keep_lease(lease, slot, &permit, &recall, &owed_changed_at, &wind_down) => match never {},
            never = receipts::serve(outbox, lease.outbox_id, &ledger, receipt_signals) => match never {},
            never = sweep::sweep(outbox, sweep_signals) => match never {},
            never = sources.take_over( permit.subscribe()) => match never {},
            never = sweep::spot_check(outbox) => match never {},
            never = backlog::refresh(outbox, count) => match never {},
            never = retain(old_rows, outbox.settings.retention, report_failing) => match never {},
        };
        if health.get().trouble.stall.is_some() {
            self.backoff.term_ended_stalled(Instant::now());
        } else {
            self.backoff.term_ended_well();
        }
        health.update(|it| (it.term, it.trouble) = Default::default());
        self.release(&lease.term).await;
        if wind_down.is_cancelled() { TermEnd::WoundDown } else { TermEnd::Drained(unfinished) }
    }

    async fn release(&mut self, term: &Term) {
        // The server may have closed the kept connection. The second try opens a new one.
        let releasing = async {
            match self.leases.release(term).await {
                Err(_) => self.leases.release(term).await,
                released => released,
            }
        };
        let deadline = self.outbox.settings.relay.shutdown_timeout / 10;
        let cause = match timeout(deadline, releasing).await {
            Ok(Ok(_)) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "no answer in time".to_owned(),
        };
        tracing::warn!(cause, "cannot give up the lease; a standby takes over when it runs out");
    }

    /// An outage only suspends the term. It ends when another instance has begun one.
    async fn keep_lease(
        &mut self,
        Lease { term, recalled_at, .. }: &Lease,
        mut slot: Slot<'_>,
        permit: &watch::Sender<Option<Instant>>,
        recall: &watch::Sender<()>,
        owed_changed_at: &watch::Sender<Option<Micros>>,
        wind_down: &CancellationToken,
    ) -> Infallible {
        let health = &self.outbox.health;
        let mut renewed_at = Instant::now();
        let mut last_recall = *recalled_at;
        loop {
            let asked_at = Instant::now();
            let result = self.leases.renew(term, self.lasts, &self.report()).await;
            // An answer that was lost may have held a recall, and `discard` takes the renewal as seen.
            if result.as_ref().map_or(true, |lease| {
                std::mem::replace(&mut last_recall, lease.recalled_at) != lease.recalled_at
            }) {
                recall.send_replace(());
            }
            let Some(lease) = self.observe(result).await else {
                health.update(|it| it.term.leads = renewed_at.elapsed() < self.lasts);
                continue;
            };
            health.update(|it| it.term.leads = lease.term == *term);
            if lease.term != *term {
                tracing::warn!(leader = lease.term.holder, "lost the lease");
                wind_down.cancel();
                return std::future::pending().await;
            }
            renewed_at = asked_at;
            owed_changed_at.send_if_modified(|known| {
                std::mem::replace(known, lease.owed_changed_at) != *known
            });
            permit.send_replace(lease.allows_publishing().then(|| asked_at + self.lasts));
            match lease.offer.filter(|_| !wind_down.is_cancelled()) {
                Some(_) if !self.report().has_broker => {
                    tracing::info!("yielding to a standby that has a broker connection");
                    wind_down.cancel();
                }
                Some(_) if health.get().trouble.wants_takeover => {
                    tracing::warn!("yielding to a standby, since this instance stays stalled");
                    wind_down.cancel();
                }
                Some(offer) if slot.give_up_for(offer.load) => {
                    tracing::info!("yielding to a standby that leads fewer outboxes");
                    wind_down.cancel();
                }
                _ => {}
            }
            sleep(MAX_RENEWAL_INTERVAL.min(self.lasts / 4)).await;
        }
    }
}
