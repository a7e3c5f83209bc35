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
use crate::domain::progress::{Relief, Stage, Stall, Trouble, Unwritable};
use crate::domain::retry::Reconnects;
use crate::retention::retain;
use crate::store::{
    CONNECTIONS_NEEDED, Fault, Lease, Offer, Purge, Report, Store, StoreError, Term,
};
use crate::telemetry::Condition;

const MAX_STANDBY_POLL: Duration = Duration::from_millis(250);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// Lease statements are tiny, so a short deadline makes them the first to notice an outage.
const LEASE_DEADLINE: Duration = Duration::from_secs(3);

/// Runs until `stop`, or until drained. Fails only if strict, on a fault in the set-up, at the start.
/// A drain gives the rows that the database would not let it finish.
pub async fn relay(
    outbox: &Outbox<'_>,
    stop: &CancellationToken,
) -> Result<Option<Unwritable>, StoreError> {
    let mut instance = Instance::new(outbox);
    stop.run_until_cancelled(instance.prepare()).await.transpose()?;
    let mut unfinished = None;
    while let Some(Some((lease, asked_at))) = stop.run_until_cancelled(instance.stand_by()).await {
        if let TermEnd::Drained(rows) = instance.lead(&lease, asked_at, stop).await {
            unfinished = rows;
            break;
        }
    }
    tokio::join!(instance.store.close(), outbox.pool.close());
    Ok(unfinished)
}

enum TermEnd {
    Drained(Option<Unwritable>),
    WoundDown,
}

struct Instance<'a> {
    outbox: &'a Outbox<'a>,
    name: String,
    store: Store,
    condition: Condition,
    reconnects: Reconnects,
    /// A little less than `relay.lease`, so that a standby has taken over by then.
    lasts: Duration,
    relief: Relief,
    relieving: Condition,
    /// What the last leader reported.
    known_stall: Option<Stall>,
    /// Since when the lease has been free, and this instance has failed to take it.
    unled_since: Option<Instant>,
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
            condition: Condition::new("use the database").reporting_to(&outbox.metrics.lease_error),
            reconnects: Reconnects::default(),
            lasts: outbox.settings.relay.lease.mul_f64(0.85),
            relief: Relief::new(outbox.settings.relay.stall_timeout),
            relieving: Condition::new("relieve the stalled leader"),
            known_stall: None,
            unled_since: None,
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
        for misfit in self.store.check_column_types().await? {
            tracing::warn!("a column's type is not known to work: {misfit}");
        }
        self.store.check_access(self.outbox.settings.retention.is_some()).await?;
        if self.store.check_visible().await?.forbids_updates {
            tracing::warn!(
                "row security lets this user change no row, so no result can be written; add a policy for UPDATE"
            );
        }
        let limit = self.store.connection_limit().await?;
        if let Some(limit @ ..CONNECTIONS_NEEDED) = limit {
            tracing::warn!(
                "delivery needs {CONNECTIONS_NEEDED} connections to the database, and this user may have {limit}"
            );
        }
        self.outbox.pool.keep_within(limit);
        self.store.lease().await
    }

    /// Notes the database's health. After a failure, pauses.
    async fn observe(&mut self, result: Result<Lease, StoreError>) -> Option<Lease> {
        let metrics = &self.outbox.metrics;
        metrics.pulse.beat();
        metrics.lease_readable.set(result.is_ok());
        if result.as_ref().is_err_and(|error| error.fault == Fault::Crowded) {
            self.outbox.pool.give_way();
        }
        self.outbox.pool.tidy().await;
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
            trouble: metrics.trouble(),
        }
    }

    /// Gives the lease once it is ours, and when we asked. `None` if another leader did the draining.
    async fn stand_by(&mut self) -> Option<(Lease, Instant)> {
        let (mut known_leader, mut watching) = (String::new(), Condition::new("look for due rows"));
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
                known_leader = lease.term.holder;
            }
            let min_age = self.outbox.settings.relay.compensate_after;
            if self.outbox.drain
                && lease.is_live
                && (lease.paused
                    || watching.observe(self.store.has_due_rows(min_age).await) == Some(false))
            {
                return None;
            }
            sleep(MAX_STANDBY_POLL.min(self.lasts / 16)).await;
        }
    }

    /// With no leader, nobody else would say that the outbox stands still.
    fn report_unled(&self) {
        let Outbox { settings, metrics, .. } = self.outbox;
        let stall = self
            .unled_since
            .filter(|since| since.elapsed() >= settings.relay.stall_timeout)
            .map(|since| {
                let cause = metrics.lease_error.since(since).unwrap_or_default();
                Stall { stage: Stage::Lease, cause, seconds: since.elapsed().as_secs() }
            });
        metrics.set_trouble(Trouble { stall, ..Trouble::default() });
    }

    async fn try_to_lead(&mut self) -> Result<Lease, StoreError> {
        let lease = self.store.lease().await?;
        let unled_since = self.unled_since.take();
        let Trouble { stall, wants_relief, .. } = lease.report.trouble.clone();
        if stall.is_none() && lease.is_live {
            self.relief.stall_ended();
        }
        self.known_stall = stall.filter(|_| lease.unrenewed < 2 * self.outbox.settings.relay.lease);
        let (outbox, own) = (self.outbox, Report { trouble: Trouble::default(), ..self.report() });
        // The lease can be ours already if the answer to an earlier try was lost.
        let is_free = !lease.is_live || lease.term.holder == self.name;
        let is_unclaimed = lease.offer.as_ref().is_none_or(|offer| offer.by == self.name);
        let would_rescue = own.has_broker && !lease.report.has_broker;
        // Taking over in vain would only repeat messages.
        let would_unstall = !is_free
            && wants_relief
            && is_unclaimed
            && own.has_broker
            && self.relief.is_ready(Instant::now())
            && self.could_write().await;
        let would_relieve = || {
            let is_fit = own.has_broker && is_unclaimed && !outbox.drain;
            is_fit && outbox.share.may_ask_for(&outbox.settings.name, lease.report.load)
        };
        if is_free && (is_unclaimed || would_rescue) {
            let own = Report {
                trouble: Trouble { stall: self.known_stall.clone(), ..Trouble::default() },
                ..own
            };
            let asked_at = Instant::now();
            let result = self.store.acquire(&lease.term, &self.name, self.lasts, &own).await;
            self.unled_since =
                (result.is_err() && !lease.paused).then(|| unled_since.unwrap_or(asked_at));
            result
        } else if would_rescue || would_unstall || would_relieve() {
            self.store.offer_to_lead(&lease, Offer { by: self.name.clone(), load: own.load }).await
        } else {
            Ok(lease)
        }
    }

    async fn could_write(&mut self) -> bool {
        let checks = async {
            self.store.check_access(false).await?;
            self.store.check_visible().await
        };
        let security = checks.await;
        self.relieving.observe(security).is_some_and(|security| !security.forbids_updates)
    }

    /// Serves one term.
    async fn lead(
        &mut self,
        lease: &Lease,
        asked_at: Instant,
        stop: &CancellationToken,
    ) -> TermEnd {
        let (outbox, metrics) = (self.outbox, &self.outbox.metrics);
        tracing::info!(epoch = lease.term.epoch, instance = self.name, "leading");
        metrics.leader.set(true);
        let seat = outbox.share.take_seat(&outbox.settings.name);
        let wind_down = stop.child_token();
        let permit = watch::Sender::new((!lease.paused).then(|| asked_at + self.lasts));
        let (tickets, swept) = (watch::Sender::default(), watch::Sender::default());
        let (has_backlog, count, recall) =
            (watch::Sender::default(), watch::Sender::default(), watch::Sender::default());
        let inherited = self.known_stall.take();
        metrics.set_trouble(Trouble { stall: inherited.clone(), ..Trouble::default() });
        let signals = Signals {
            has_backlog: has_backlog.clone(),
            permit: permit.subscribe(),
            recall: recall.subscribe(),
            count: count.subscribe(),
            tickets: tickets.clone(),
            swept: swept.subscribe(),
            wind_down: wind_down.clone(),
        };
        let purge = |age| Purge::of_outbox(&outbox.settings.database, age).within(&outbox.pool);
        let unfinished = tokio::select! {
            unfinished = Pump::new(outbox, lease, inherited, signals).run() => unfinished,
            never = self.keep_lease(lease, seat, &permit, &recall, &wind_down) => match never {},
            never = sweep::sweep(outbox, tickets.subscribe(), has_backlog.subscribe(), swept) => match never {},
            never = sweep::glance(outbox) => match never {},
            never = gauges::refresh(outbox, count) => match never {},
            never = retain(outbox.settings.retention, &metrics.retention_failing, purge) => match never {},
        };
        if metrics.trouble().stall.is_some() {
            self.relief.led_in_vain(Instant::now());
        }
        for flag in [
            &metrics.leader,
            &metrics.table_failing,
            &metrics.sweep_failing,
            &metrics.retention_failing,
        ] {
            flag.set(false);
        }
        metrics.set_trouble(Trouble::default());
        metrics.in_flight.set(0);
        metrics.set_backlog(None);
        self.release(&lease.term).await;
        if wind_down.is_cancelled() { TermEnd::WoundDown } else { TermEnd::Drained(unfinished) }
    }

    async fn release(&mut self, term: &Term) {
        // The server may have closed the kept connection. The second try opens a new one.
        let releasing = async {
            match self.store.release(term).await {
                Err(_) => self.store.release(term).await,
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
        Lease { term, recall: first_recall, .. }: &Lease,
        mut seat: Seat<'_>,
        permit: &watch::Sender<Option<Instant>>,
        recall: &watch::Sender<()>,
        wind_down: &CancellationToken,
    ) -> Infallible {
        let metrics = &self.outbox.metrics;
        let (mut renewed_at, mut last_recall) = (Instant::now(), *first_recall);
        loop {
            let asked_at = Instant::now();
            let result = self.store.renew(term, self.lasts, &self.report()).await;
            // An answer that was lost may have held a recall, and `discard` takes the renewal as heard.
            if result.as_ref().map_or(true, |lease| {
                std::mem::replace(&mut last_recall, lease.recall) != lease.recall
            }) {
                recall.send_replace(());
            }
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
                Some(_) if metrics.trouble().wants_relief => {
                    tracing::warn!("yielding to a standby, since this instance stays stalled");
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
