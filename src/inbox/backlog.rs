//! Counts what the workers have left, on one instance for each queue, whatever becomes of consuming.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use tokio::time::{sleep, sleep_until, timeout};

use super::Inbox;
use crate::domain::backlog::counting_walk;
use crate::domain::lease::valid_for;
use crate::store::{ErrorKind, InboxLeases, InboxRows, Presence};
use crate::telemetry::Condition;

const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const STANDBY_POLL: Duration = Duration::from_millis(100);

pub struct Counter<'a> {
    inbox: &'a Inbox<'a>,
    leases: InboxLeases,
    name: String,
}

impl<'a> Counter<'a> {
    pub fn new(inbox: &'a Inbox<'a>) -> Self {
        let leases = InboxLeases::new(&inbox.database, inbox.settings);
        Self { inbox, leases, name: uuid::Uuid::new_v4().to_string() }
    }

    pub async fn run(&self) -> Infallible {
        // Until then the consumer may be migrating, and it reports what is wrong.
        while !self.inbox.health.get().database_up {
            sleep(STANDBY_POLL / 5).await;
        }
        tokio::select! {
            never = self.keep_lease() => never,
            never = self.count() => never,
        }
    }

    async fn keep_lease(&self) -> Infallible {
        let health = &self.inbox.health;
        let lease = self.inbox.settings.lease;
        let mut condition =
            Condition::new("agree with other instances on which counts the backlog");
        loop {
            let asked_at = Instant::now();
            let own = Presence { instance: self.name.clone(), stall: health.get().stall() };
            let result = self.leases.renew(own).await;
            let counts = match &result {
                Ok(all) => Some(all.first().is_some_and(|first| first.instance == self.name)),
                // Without the grant, a backlog that shows twice is better than one unseen.
                Err(error) => (error.kind == ErrorKind::Setup).then_some(true),
            };
            health.update(|it| it.instances = result.as_ref().ok().map(Vec::len));
            if let Some(counts) = counts {
                health.update(|it| it.counts_until = counts.then(|| asked_at + valid_for(lease)));
            }
            condition.observe(result);
            sleep(MAX_RENEWAL_INTERVAL.min(lease / 4)).await;
        }
    }

    async fn count(&self) -> Infallible {
        let Inbox { settings, health, database, .. } = self.inbox;
        let rows = InboxRows::new(database, Some(&settings.queue));
        let mut counting = Condition::new("count the backlog");
        let mut waking = Condition::new("wake parked rows, or skip expired ones");
        let mut walk = counting_walk(Instant::now());
        loop {
            if !health.get().counts() {
                health.update(|it| (it.backlog, it.waking_failing) = (None, false));
                sleep(STANDBY_POLL).await;
                continue;
            }
            let began = Instant::now();
            let backlog = counting.observe(rows.count().await);
            health.update(|it| it.backlog = backlog.clone());
            if let Some(backlog) = backlog {
                let expired = if backlog.has_expired_rows { rows.expire().await } else { Ok(()) };
                let woken = if backlog.has_parked_rows { rows.wake().await } else { Ok(()) };
                waking.observe(expired.and(woken));
                health.update(|it| it.waking_failing = waking.is_failing());
                walk.advance(None, began.elapsed(), Instant::now());
            } else {
                walk.failed(false, Instant::now());
            }
            sleep_until(walk.due_at().into()).await;
        }
    }

    /// Lets another instance take over at once.
    pub async fn leave(self) {
        if self.inbox.health.get().database_up {
            let deadline = self.inbox.settings.shutdown_timeout / 10;
            if !matches!(timeout(deadline, self.leases.release(&self.name)).await, Ok(Ok(()))) {
                tracing::debug!("cannot give up the lease, which will run out by itself");
            }
        }
    }
}
