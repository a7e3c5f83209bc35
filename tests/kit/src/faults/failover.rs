//! Real failovers between a primary and its replica, which the instances' URL both lists. None loses a
//! commit, so every promise must hold.

use super::fault::Fault;
use crate::proxy::{Mode, Proxy};
use crate::replica::{Replica, require_standby, start_pair};
use crate::server::Server;
use crate::{Flavor, Relay};

/// The replica, and the instances' way to it.
pub struct Spare {
    replica: Replica,
    proxy: Proxy,
}

impl Spare {
    pub async fn new(replica: Replica) -> Self {
        Self { proxy: Proxy::to(&replica.server.url()).await, replica }
    }
}

pub async fn start_database(
    flavor: Flavor,
    is_replicated: bool,
    options: &[&str],
) -> (Server, Option<Replica>) {
    if !is_replicated {
        return (Server::database(flavor, options).await, None);
    }
    let (primary, replica) = start_pair(flavor, options).await;
    if flavor == Flavor::Postgres {
        require_standby(&primary, true).await;
    }
    (primary, Some(replica))
}

/// The URL for the instances. The replica comes first, so that its place is no help to them.
pub fn listing(proxy: &Proxy, spare: Option<&Spare>) -> String {
    let Some(spare) = spare else { return proxy.url.clone() };
    let port = url::Url::parse(&spare.proxy.url).unwrap().port().unwrap();
    proxy.url.replace('@', &format!("@127.0.0.1:{port},"))
}

/// Its steps are apart, so that the application can be moved between them.
pub struct Failover<'a> {
    pub primary: &'a mut Server,
    pub proxy: &'a mut Proxy,
    pub spare: &'a mut Spare,
    pub instances: &'a [Relay],
    /// Of the instances' metrics.
    pub prefix: &'static str,
}

impl Failover<'_> {
    async fn await_gauge(&self, name: &str, value: usize) {
        for instance in self.instances {
            instance.await_metric(&format!("{}{name}", self.prefix), value).await;
        }
    }

    fn is_postgres(&self) -> bool {
        self.spare.replica.flavor == Flavor::Postgres
    }

    /// No instance may take the replica for a primary, though MySQL's takes writes.
    pub async fn lose_primary(&mut self) {
        if !self.is_postgres() {
            self.proxy.set(Mode::Refuse);
            self.await_gauge("database_up", 0).await;
            self.spare.replica.catch_up(self.primary).await;
        }
        self.primary.kill().await;
        self.proxy.set(Mode::Pass);
        self.await_gauge("database_up", 0).await;
    }

    pub async fn find_primary(&mut self, fault: Fault) {
        if fault == Fault::PrimaryRestarts {
            self.primary.start().await;
        } else {
            self.spare.replica.promote(self.primary).await;
            std::mem::swap(self.proxy, &mut self.spare.proxy);
        }
        self.await_gauge("database_up", 1).await;
    }

    /// Makes the other server a replica again.
    pub async fn mend(&mut self, fault: Fault) {
        if fault == Fault::PrimaryRestarts {
            return self.spare.replica.catch_up(self.primary).await;
        }
        if fault == Fault::OldPrimaryReturns {
            self.spare.replica.server.start().await;
            // PostgreSQL's timelines show which is current. On MySQL nothing does.
            match self.is_postgres() {
                true => self.await_gauge("stale_primaries", 1).await,
                false => self.await_gauge("database_up", 0).await,
            }
        } else if !self.is_postgres() {
            self.spare.proxy.set(Mode::Refuse);
            self.spare.replica.server.start().await;
        }
        self.spare.replica.follow(self.primary).await;
        self.spare.proxy.set(Mode::Pass);
        if self.is_postgres() {
            require_standby(self.primary, true).await;
        }
        self.await_gauge("stale_primaries", 0).await;
        self.await_gauge("database_up", 1).await;
    }
}
