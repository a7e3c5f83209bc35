//! One leader per outbox. The lease only limits duplicates: no promise of safety rests on it.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::pump::{Pump, Signals};
use super::share::Seat;
use super::{Outbox, gauges, sweep};
use crate::broker::BrokerState;
use crate::domain::retry::Reconnects;
use crate::retention::retain;
use crate::store::{Fault, Lease, Offer, Purge, Report, Store, StoreError, Term};
use crate::telemetry::Condition;

const MAX_STANDBY_POLL: Duration = Duration::from_millis(250);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// Lease statements are tiny, so a short deadline makes them the first to notice an outage.
const LEASE_DEADLINE: Duration = Duration::from_secs(3);

/// Runs until `stop`, or until drained. Fails only if strict, on a fault in the set-up, at the start.
pub async fn relay(outbox: &Outbox<'_>, stop: &CancellationToken) -> Result<(), StoreError> {
    let mut instance = Instance::new(outbox);
    stop.run_until_cancelled(instance.prepare()).await.transpose()?;
    while let Some(Some((lease, asked_at))) = stop.run_until_cancelled(instance.stand_by()).await {
        let is_drained = instance.lead(&lease, asked_at, stop).await;
        if is_drained {
            break;
        }
    }
    instance.store.close().await;
    Ok(())
}

struct Instance<'a> {
    outbox: &'a Outbox<'a>,
    name: String,
    store: Store,
    condition: Condition,
    reconnects: Reconnects,
    /// A little less than `relay.lease`, so that a standby has taken over by then.
    lasts: Duration,
}

impl<'a> Instance<'a> {
    fn new(outbox: &'a Outbox<'a>) -> Self {
        let database = &outbox.settings.database;
        let host: String =
            gethostname::gethostname().to_string_lossy().escape_default().take(200).collect();
        Self {
            outbox,
            name: format!("{host}:{}:{:08x}", std::process::id(), fastrand::u32(..)),
            store: Store::new(database).impatient(LEASE_DEADLINE),
            condition: Condition::new("use the database"),
            reconnects: Reconnects::default(),
            lasts: outbox.settings.relay.lease.mul_f64(0.85),
        }
    }

    /// Waits out an outage until the table is usable, and for the first word from the broker.
    async fn prepare(&mut self) -> Result<(), StoreError> {
        let outbox = self.outbox;
        let preparing = async {
            loop {
                match self.check_setup().await {
                    Err(error) if error.fault == Fault::Setup && outbox.is_strict => {
                        return Err(error);
                    }
                    result => match self.observe(result).await {
                        Some(_) => break,
                        None => continue,
                    },
                }
            }
            let _ = outbox
                .broker
                .clone()
                .wait_for(|state| !matches!(state, BrokerState::Unknown))
                .await;
            Ok(())
        };
        // A migration can take hours, and the process must not be taken for hung meanwhile.
        let mut preparing = std::pin::pin!(preparing);
        loop {
            match timeout(MAX_RENEWAL_INTERVAL, &mut preparing).await {
                Ok(result) => return result,
                Err(_) => outbox.metrics.pulse.beat(),
            }
        }
    }

    async fn check_setup(&mut self) -> Result<Lease, StoreError> {
        if self.outbox.migrate {
            Store::new(&self.outbox.settings.database).migrate().await?;
        }
        self.store.check_access(self.outbox.settings.retention.is_some()).await?;
        self.store.lease().await
    }

    /// Notes the database's health. After a failure, pauses.
    async fn observe(&mut self, result: Result<Lease, StoreError>) -> Option<Lease> {
        let metrics = &self.outbox.metrics;
        metrics.pulse.beat();
        metrics.lease_readable.set(result.is_ok());
        let lease = self.condition.observe(result);
        match &lease {
            Some(lease) => {
                self.reconnects = Reconnects::default();
                if metrics.paused.get() != lease.paused {
                    tracing::info!(
                        "publishing is {}",
                        if lease.paused { "paused" } else { "resumed" }
                    );
                    metrics.paused.set(lease.paused);
                }
            }
            None => sleep(self.reconnects.next_delay()).await,
        }
        lease
    }

    fn report(&self) -> Report {
        let Outbox { broker, share, metrics, .. } = self.outbox;
        let broker = broker.borrow();
        Report {
            has_broker: broker.is_connected(),
            is_blocked: matches!(*broker, BrokerState::Blocked),
            load: share.load(),
            delivered: metrics.delivered() as i64,
        }
    }

    /// Gives the lease once it is ours, and when we asked. `None` if another leader did the draining.
    async fn stand_by(&mut self) -> Option<(Lease, Instant)> {
        let mut known_leader = String::new();
        loop {
            let asked_at = Instant::now();
            let result = self.try_to_lead().await;
            let Some(lease) = self.observe(result).await else { continue };
            if lease.is_live && lease.term.holder == self.name {
                return Some((lease, asked_at));
            }
            if lease.is_live && lease.term.holder != known_leader {
                tracing::info!(leader = lease.term.holder, "standing by");
                known_leader = lease.term.holder;
            }
            let min_age = self.outbox.settings.relay.compensate_after;
            if self.outbox.drain
                && lease.is_live
                && (lease.paused || self.store.has_due_rows(min_age).await.is_ok_and(|due| !due))
            {
                return None;
            }
            sleep(MAX_STANDBY_POLL.min(self.lasts / 16)).await;
        }
    }

    async fn try_to_lead(&mut self) -> Result<Lease, StoreError> {
        let lease = self.store.lease().await?;
        let (outbox, own) = (self.outbox, self.report());
        // The lease can be ours already if the answer to an earlier try was lost.
        let is_free = !lease.is_live || lease.term.holder == self.name;
        let is_unclaimed = lease.offer.as_ref().is_none_or(|offer| offer.by == self.name);
        let would_rescue = own.has_broker && !lease.report.has_broker;
        let would_relieve = || {
            let is_fit = own.has_broker && is_unclaimed && !outbox.drain;
            is_fit && outbox.share.may_ask_for(&outbox.settings.name, lease.report.load)
        };
        if is_free && (is_unclaimed || would_rescue) {
            self.store.acquire(&lease.term, &self.name, self.lasts, own).await
        } else if would_rescue || would_relieve() {
            self.store
                .offer_to_lead(&lease.term, Offer { by: self.name.clone(), load: own.load })
                .await
        } else {
            Ok(lease)
        }
    }

    /// Serves one term. Says whether it ended because the outbox is drained.
    async fn lead(&mut self, lease: &Lease, asked_at: Instant, stop: &CancellationToken) -> bool {
        let (outbox, metrics) = (self.outbox, &self.outbox.metrics);
        tracing::info!(epoch = lease.term.epoch, instance = self.name, "leading");
        metrics.leader.set(true);
        let seat = outbox.share.take_seat(&outbox.settings.name);
        let wind_down = stop.child_token();
        let permit = watch::Sender::new((!lease.paused).then(|| asked_at + self.lasts));
        let (tickets, swept) = (watch::Sender::default(), watch::Sender::default());
        let has_backlog = watch::Sender::default();
        let signals = Signals {
            has_backlog: has_backlog.clone(),
            permit: permit.subscribe(),
            tickets: tickets.clone(),
            swept: swept.subscribe(),
            wind_down: wind_down.clone(),
        };
        tokio::select! {
            () = Pump::new(outbox, lease, signals).run() => {}
            never = self.keep_lease(&lease.term, seat, &permit, &wind_down) => match never {},
            never = sweep::sweep(outbox.settings, tickets.subscribe(), has_backlog.subscribe(), swept) => match never {},
            never = gauges::refresh(outbox) => match never {},
            never = retain(outbox.settings.retention, |age| Purge::of_outbox(&outbox.settings.database, age)) => match never {},
        }
        metrics.leader.set(false);
        metrics.table_failing.set(false);
        metrics.in_flight.set(0);
        metrics.set_backlog(None);
        self.release(&lease.term).await;
        !wind_down.is_cancelled()
    }

    async fn release(&mut self, term: &Term) {
        // The server may have closed the kept connection. The second try opens a new one.
        let releasing = async {
            self.store.release(term).await.is_ok() || self.store.release(term).await.is_ok()
        };
        let deadline = self.outbox.settings.relay.shutdown_timeout / 10;
        if timeout(deadline, releasing).await != Ok(true) {
            tracing::warn!("cannot give up the lease; a standby takes over when it runs out");
        }
    }

    /// An outage only suspends the term. It ends when another instance has begun one.
    async fn keep_lease(
        &mut self,
        term: &Term,
        mut seat: Seat<'_>,
        permit: &watch::Sender<Option<Instant>>,
        wind_down: &CancellationToken,
    ) -> Infallible {
        let metrics = &self.outbox.metrics;
        let mut renewed_at = Instant::now();
        loop {
            let asked_at = Instant::now();
            let result = self.store.renew(term, self.lasts, self.report()).await;
            let Some(lease) = self.observe(result).await else {
                metrics.leader.set(renewed_at.elapsed() < self.lasts);
                continue;
            };
            metrics.leader.set(lease.term == *term);
            if lease.term != *term {
                tracing::warn!(leader = lease.term.holder, "lost the lease");
                wind_down.cancel();
                return std::future::pending().await;
            }
            renewed_at = asked_at;
            permit.send_replace((!lease.paused).then(|| asked_at + self.lasts));
            match lease.offer.filter(|_| !wind_down.is_cancelled()) {
                Some(_) if !self.report().has_broker => {
                    tracing::info!("yielding to a standby that has a broker connection");
                    wind_down.cancel();
                }
                Some(offer) if seat.give_up_for(offer.load) => {
                    tracing::info!("yielding to a standby that leads fewer outboxes");
                    wind_down.cancel();
                }
                _ => {}
            }
            sleep(MAX_RENEWAL_INTERVAL.min(self.lasts / 4)).await;
        }
    }
}
