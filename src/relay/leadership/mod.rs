//! One leader per outbox. The lease only limits duplicates: no promise of safety rests on it.

mod setup;
mod standby;
mod term;

use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use self::setup::check_tables;
use super::Outbox;
use crate::broker::BrokerState;
use crate::domain::lease::{RenewalWatch, valid_for};
use crate::domain::retry::Reconnects;
use crate::domain::stall::{Stall, TakeoverBackoff};
use crate::domain::trouble::Unwritable;
use crate::store::{Database, ErrorKind, Inspector, Lease, Leases, Report, StoreError};
use crate::telemetry::Condition;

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
    tokio::join!(instance.database.close(), outbox.database.close());
    Ok(unfinished)
}

enum TermEnd {
    Drained(Option<Unwritable>),
    WoundDown,
}

struct Instance<'a> {
    outbox: &'a Outbox<'a>,
    name: String,
    /// One connection of its own, so that no job can keep it from the lease.
    database: Database,
    leases: Leases,
    inspector: Inspector,
    condition: Condition,
    reconnects: Reconnects,
    /// How long each renewal lasts.
    lasts: Duration,
    renewals: RenewalWatch,
    backoff: TakeoverBackoff,
    takeover_check: Condition,
    /// What the last leader reported.
    known_stall: Option<Stall>,
    /// Since when the lease has been free, and this instance has failed to take it.
    unled_since: Option<Instant>,
}

impl<'a> Instance<'a> {
    fn new(outbox: &'a Outbox<'a>) -> Self {
        let database = outbox.database.for_lease(LEASE_DEADLINE);
        let lasts = valid_for(outbox.settings.relay.lease);
        let host: String =
            gethostname::gethostname().to_string_lossy().escape_default().take(200).collect();
        Self {
            outbox,
            name: format!("{host}:{}:{:08x}", std::process::id(), fastrand::u32(..)),
            leases: Leases::new(&database),
            inspector: Inspector::new(&database),
            database,
            condition: Condition::new("use the database").reporting_to(&outbox.lease_error),
            reconnects: Reconnects::default(),
            lasts,
            // A leader with a longer lease of its own renews it less often.
            renewals: RenewalWatch::new(lasts.max(2 * MAX_RENEWAL_INTERVAL)),
            backoff: TakeoverBackoff::new(outbox.settings.relay.stall_timeout),
            takeover_check: Condition::new("relieve the stalled leader"),
            known_stall: None,
            unled_since: None,
        }
    }

    /// Notes the database's health. After a failure, pauses.
    async fn observe(&mut self, result: Result<Lease, StoreError>) -> Option<Lease> {
        let health = &self.outbox.health;
        health.beat();
        health.update(|it| it.lease_readable = result.is_ok());
        health.update(|it| it.database_error = result.as_ref().err().map(ToString::to_string));
        health.update(|it| it.stale_primaries = self.database.stale_primaries());
        if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Crowded) {
            self.outbox.database.give_way();
        }
        self.outbox.database.tidy().await;
        let lease = self.condition.observe(result);
        match &lease {
            Some(lease) => {
                self.reconnects = Reconnects::default();
                if health.get().paused != lease.paused {
                    tracing::info!(
                        "publishing is {}",
                        if lease.paused { "paused" } else { "resumed" }
                    );
                    health.update(|it| it.paused = lease.paused);
                }
            }
            None => sleep(self.reconnects.next_delay()).await,
        }
        lease
    }

    fn report(&self) -> Report {
        let Outbox { settings, broker, balancer, health, metrics, .. } = self.outbox;
        let broker = broker.borrow();
        Report {
            has_broker: broker.is_connected(),
            broker_trouble: health.get().broker_trouble,
            is_blocked: matches!(*broker, BrokerState::Blocked),
            load: balancer.load(),
            delivered: metrics.delivered() as i64,
            trouble: health.get().trouble,
            receipt_trouble: health.get().receipt_trouble(),
            has_receivers: !settings.receivers.is_empty(),
        }
    }
}
