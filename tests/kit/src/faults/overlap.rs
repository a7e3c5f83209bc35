//! Two outages at once, in different places. The first to begin is the first to end.

use itertools::Itertools;

use super::stage::Stage;
use crate::process::Signal;
use crate::proxy::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    LeaderKilled,
    LeaderFrozen,
    BrokerKilled,
    BrokerCut,
    BrokerBlackHole,
    DatabaseKilled,
    DatabaseCut,
    DatabaseBlackHole,
}

impl Outage {
    pub(super) fn pairs() -> impl Iterator<Item = (Self, Self)> {
        use Outage::*;
        let all = [
            LeaderKilled,
            LeaderFrozen,
            BrokerKilled,
            BrokerCut,
            BrokerBlackHole,
            DatabaseKilled,
            DatabaseCut,
            DatabaseBlackHole,
        ];
        all.into_iter().cartesian_product(all).filter(|(a, b)| a.gauge() != b.gauge())
    }

    /// Where the other instances show it.
    fn gauge(self) -> Option<&'static str> {
        use Outage::*;
        match self {
            LeaderKilled | LeaderFrozen => None,
            BrokerKilled | BrokerCut | BrokerBlackHole => Some("broker_up"),
            DatabaseKilled | DatabaseCut | DatabaseBlackHole => Some("database_up"),
        }
    }
}

impl Stage {
    pub(super) async fn overlap(&mut self, outages: [Outage; 2]) {
        let leader = self.hold_confirms().await;
        self.set_brokers(Mode::Pass);
        for outage in outages {
            self.begin_outage(outage, leader).await;
        }
        for outage in outages {
            self.await_standbys(outage, leader, 0).await;
        }
        for outage in outages {
            self.end_outage(outage, leader).await;
            self.await_standbys(outage, leader, 1).await;
        }
    }

    async fn await_standbys(&self, outage: Outage, leader: usize, value: usize) {
        let Some(gauge) = outage.gauge() else { return };
        for (_, relay) in self.relays.iter().enumerate().filter(|(index, _)| *index != leader) {
            relay.await_metric(gauge, value).await;
        }
    }

    async fn begin_outage(&mut self, outage: Outage, leader: usize) {
        match outage {
            Outage::LeaderKilled => self.relays[leader].process.kill(),
            Outage::LeaderFrozen => self.relays[leader].process.signal(Signal::SIGSTOP),
            Outage::BrokerKilled => self.cluster.nodes[0].kill().await,
            Outage::BrokerCut => self.set_brokers(Mode::Refuse),
            Outage::BrokerBlackHole => self.set_brokers(Mode::BlackHole),
            Outage::DatabaseKilled => self.database.kill().await,
            Outage::DatabaseCut => self.database_proxy.set(Mode::Refuse),
            Outage::DatabaseBlackHole => self.database_proxy.set(Mode::BlackHole),
        }
    }

    async fn end_outage(&mut self, outage: Outage, leader: usize) {
        match outage {
            Outage::LeaderKilled => self.relays[leader] = self.rig.start().await,
            Outage::LeaderFrozen => self.relays[leader].process.signal(Signal::SIGCONT),
            Outage::BrokerKilled => self.cluster.nodes[0].start().await,
            Outage::BrokerCut | Outage::BrokerBlackHole => self.set_brokers(Mode::Pass),
            Outage::DatabaseKilled => self.database.start().await,
            Outage::DatabaseCut | Outage::DatabaseBlackHole => self.database_proxy.set(Mode::Pass),
        }
    }
}
