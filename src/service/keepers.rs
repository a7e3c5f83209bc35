//! A keeper of the topology for each login to a broker, since only some users may be allowed to declare.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use tokio::task::JoinHandle;

use crate::broker::Keeper;
use crate::config::{BrokerSettings, Settings};
use crate::telemetry::TopologyHealth;

pub struct Keepers {
    by_login: HashMap<String, (Arc<Keeper>, JoinHandle<Infallible>)>,
    health: Arc<TopologyHealth>,
}

impl Keepers {
    pub fn new(health: Arc<TopologyHealth>) -> Self {
        Self { by_login: HashMap::new(), health }
    }

    /// Starts the keepers that the settings need. Gives those that ran already, and whose work has changed.
    pub fn plan(&mut self, settings: &Settings) -> Vec<Arc<Keeper>> {
        let mut changed = Vec::new();
        for broker in settings.broker_logins() {
            let topology = settings.topology.clone();
            if let Some((keeper, _)) = self.by_login.get(&broker.login()) {
                changed.extend(keeper.replan(broker, topology).then(|| keeper.clone()));
                continue;
            }
            let keeper = Arc::new(Keeper::new(broker, topology, self.health.clone()));
            let own = keeper.clone();
            let task = tokio::spawn(async move { own.keep().await });
            self.by_login.insert(broker.login(), (keeper, task));
        }
        changed
    }

    /// Stops the keepers that the settings do not need.
    pub fn stop_others(&mut self, settings: &Settings) {
        let logins: Vec<_> = settings.broker_logins().map(BrokerSettings::login).collect();
        for (login, (_, task)) in self.by_login.extract_if(|login, _| !logins.contains(login)) {
            task.abort();
            self.health.forget(&login);
        }
    }

    /// The broker must be one of the last `plan`.
    pub fn of(&self, broker: &BrokerSettings) -> Arc<Keeper> {
        self.by_login[&broker.login()].0.clone()
    }
}
