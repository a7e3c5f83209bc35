//! Waiting for the lease, and offering to take it from a leader that does worse.

use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Instance;
use crate::config::OnConfirm;
use crate::domain::stall::{Stage, Wait};
use crate::domain::trouble::Trouble;
use crate::relay::Outbox;
use crate::store::{Lease, Offer, ReadyRows, Report, SourceTable, StoreError};
use crate::telemetry::Condition;

const MAX_STANDBY_POLL: Duration = Duration::from_millis(250);

impl Instance<'_> {
    /// Gives the lease once it is ours, and when we asked. `None` if another leader did the draining.
    pub(super) async fn stand_by(&mut self) -> Option<(Lease, Instant)> {
        let mut known_leader = String::new();
        let mut watching = Condition::new("look for due rows");
        let rows = ReadyRows::new(&self.database);
        loop {
            let asked_at = Instant::now();
            let result = self.try_to_lead().await;
            let lease = self.observe(result).await;
            self.report_unled();
            let Some(lease) = lease else { continue };
            if lease.is_live && lease.term.holder == self.name {
                return Some((lease, asked_at));
            }
            if lease.is_live && lease.term.holder != known_leader {
                tracing::info!(leader = lease.term.holder, "standing by");
                known_leader = lease.term.holder.clone();
            }
            if self.outbox.drain
                && lease.is_live
                && (lease.paused
                    || watching.observe(self.has_work(&rows, &lease).await) == Some(false))
            {
                return None;
            }
            sleep(MAX_STANDBY_POLL.min(self.lasts / 16)).await;
        }
    }

    async fn has_work(&self, rows: &ReadyRows, lease: &Lease) -> Result<bool, StoreError> {
        let settings = self.outbox.settings;
        // The sources first, since rows move from there. Those that the leader has set aside never will.
        let mut pending = 0;
        for source in &settings.sources {
            pending += SourceTable::new(&self.database, source).count().await?.0 as usize;
        }
        let aside = lease.report.trouble.unwritable.as_ref().map_or(0, |it| it.rows);
        let may_be_held = aside > 0 && settings.sources.iter().any(|source| source.hold_key);
        Ok((pending > aside && !may_be_held)
            || rows.has_due_rows(settings.relay.compensate_after).await?)
    }

    /// With no leader, nobody else would say that the outbox stands still.
    fn report_unled(&self) {
        let Outbox { settings, health, .. } = self.outbox;
        let wait = self.unled_since.map(|since| Wait {
            stage: Stage::Lease,
            since,
            timeout: settings.relay.stall_timeout,
            cause: self.outbox.lease_error.get().map(|error| error.cause).unwrap_or_default(),
        });
        let stall = wait.and_then(|wait| wait.as_stall(Instant::now()));
        health.update(|it| it.trouble = Trouble { stall, ..Trouble::default() });
    }

    async fn try_to_lead(&mut self) -> Result<Lease, StoreError> {
        let lease = self.leases.read().await?;
        let unled_since = self.unled_since.take();
        let Trouble { stall, wants_takeover, .. } = lease.report.trouble.clone();
        self.backoff.saw_leader(stall.is_some() || !lease.is_live, Instant::now());
        self.known_stall = stall.filter(|_| lease.unrenewed < 2 * self.outbox.settings.relay.lease);
        let outbox = self.outbox;
        let own = Report { trouble: Trouble::default(), ..self.report() };
        // The lease can be ours already if the answer to an earlier try was lost.
        let is_abandoned = self.renewals.has_stopped(lease.expires_at, Instant::now());
        let is_free = lease.has_expired || is_abandoned || lease.term.holder == self.name;
        let is_unclaimed = lease.offer.as_ref().is_none_or(|offer| offer.by == self.name);
        let would_rescue = own.has_broker && !lease.report.has_broker;
        // An instance that could not write either would only repeat messages.
        let would_unstall = !is_free
            && wants_takeover
            && is_unclaimed
            && own.has_broker
            && self.backoff.is_ready(Instant::now())
            && self.could_write().await;
        let would_balance = || {
            let is_fit = own.has_broker
                && is_unclaimed
                && !outbox.drain
                && self.backoff.has_rested(Instant::now());
            is_fit && outbox.balancer.may_ask_for(&outbox.settings.name, lease.report.load)
        };
        if is_free && (is_unclaimed || would_rescue) {
            let own = Report {
                trouble: Trouble { stall: self.known_stall.clone(), ..Trouble::default() },
                ..own
            };
            let asked_at = Instant::now();
            let result = self.leases.acquire(&lease, &self.name, self.lasts, &own).await;
            self.unled_since =
                (result.is_err() && !lease.paused).then(|| unled_since.unwrap_or(asked_at));
            result
        } else if would_rescue || would_unstall || would_balance() {
            self.leases.offer(&lease, Offer { by: self.name.clone(), load: own.load }).await
        } else {
            Ok(lease)
        }
    }

    async fn could_write(&mut self) -> bool {
        let checks = async {
            self.inspector
                .check_access(self.outbox.settings.relay.on_confirm == OnConfirm::Delete)
                .await?;
            self.inspector.check_visible().await
        };
        let security = checks.await;
        self.takeover_check.observe(security).is_some_and(|security| !security.forbids_updates)
    }
}
