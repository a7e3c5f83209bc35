//! Keeps the declared topology in place while the relay runs.
//!
//! The broker confirms a message as long as any queue takes it, so a deleted queue loses its share in
//! silence. The keeper puts back what is missing, reports the gap, and says what it cannot put back.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;

use super::client::Client;
use super::error::BrokerError;
use super::topology::{Declared, Standing};
use crate::config::BrokerSettings;
use crate::domain::topology::{DeadEnd, Declaration, Gap, Object, Sightings, Topology};
use crate::sync::locked;
use crate::telemetry::{Condition, TopologyHealth};

const CHECK_INTERVAL: Duration = Duration::from_secs(3);
/// The broker logs an error for each conflict and refusal, so those are tried again less often.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
/// RabbitMQ saves a new quorum queue lazily, and loses it if it is killed before then.
const SETTLING_TIME: Duration = Duration::from_secs(1);

/// One for each login to a broker, shared by all outboxes and inboxes that use it.
pub struct Keeper {
    login: String,
    health: Arc<TopologyHealth>,
    dead_ends: Mutex<Arc<[DeadEnd]>>,
    state: Mutex<State>,
}

/// What a reload replaces. A round that is under way ends with the plan that it began with.
struct Plan {
    settings: BrokerSettings,
    topology: Arc<Topology>,
    /// How each declaration last went, by its place in the topology.
    standings: Mutex<HashMap<usize, Standing>>,
}

struct State {
    plan: Arc<Plan>,
    sightings: Sightings,
    condition: Condition,
}

impl Keeper {
    pub fn new(
        settings: &BrokerSettings,
        topology: Arc<Topology>,
        health: Arc<TopologyHealth>,
    ) -> Self {
        let plan = Plan { settings: settings.clone(), topology, standings: Mutex::default() };
        let state = State {
            plan: plan.into(),
            sightings: Sightings::default(),
            condition: Condition::new("apply the topology"),
        };
        Self { login: settings.login(), health, dead_ends: Mutex::default(), state: state.into() }
    }

    fn plan(&self) -> Arc<Plan> {
        locked(&self.state).plan.clone()
    }

    /// Takes new settings for the same login, and says whether they differ. What is known of the
    /// declarations that stay is kept, so that their outboxes and inboxes notice nothing.
    pub fn replan(&self, settings: &BrokerSettings, topology: Arc<Topology>) -> bool {
        let old = self.plan();
        if old.settings == *settings && old.topology == topology {
            return false;
        }
        let known = locked(&old.standings).clone();
        let standings = topology.iter().enumerate().filter_map(|(place, declaration)| {
            let old_place = old.topology.iter().position(|it| it == declaration)?;
            Some((place, *known.get(&old_place)?))
        });
        let standings = Mutex::new(standings.collect());
        let mut state = locked(&self.state);
        state.plan = Arc::new(Plan { settings: settings.clone(), topology, standings });
        self.report_missing(&mut state);
        true
    }

    fn report_missing(&self, State { plan, sightings, .. }: &mut State) {
        sightings.keep_only(&plan.topology);
        self.health.set_missing(&self.login, sightings.missing());
        *locked(&self.dead_ends) = sightings.dead_ends(&plan.topology).into();
    }

    /// The bindings whose queue is missing, and cannot be declared.
    pub fn dead_ends(&self) -> Arc<[DeadEnd]> {
        locked(&self.dead_ends).clone()
    }

    pub fn health(&self) -> &TopologyHealth {
        &self.health
    }

    /// Whether the broker has agreed that the queue delivers to one consumer at a time.
    pub fn has_single_consumer(&self, queue: &str) -> bool {
        let plan = self.plan();
        plan.topology.iter().enumerate().any(|(place, declaration)| {
            matches!(&declaration.object, Object::Queue { name } if name == queue)
                && declaration.arguments.get("x-single-active-consumer") == Some(&true.into())
                && locked(&plan.standings).get(&place) == Some(&Standing::Ok)
        })
    }

    /// Goes before publishing or consuming, on a connection of its own, since some refusals end the
    /// connection. Says whether it has made a queue.
    pub async fn apply(&self) -> bool {
        let mut client = None;
        let has_made_queue = self.round(&self.plan(), &mut client, true).await;
        if let Some(client) = client {
            client.close().await;
        }
        has_made_queue
    }

    /// The same, and then waits until a new queue can be trusted with messages.
    pub async fn prepare_for_publishing(&self) {
        if self.apply().await {
            sleep(SETTLING_TIME).await;
        }
    }

    pub async fn keep(&self) -> Infallible {
        let mut client = None;
        let mut plan = self.plan();
        let mut next_retry = Instant::now() + RETRY_INTERVAL;
        loop {
            sleep(CHECK_INTERVAL).await;
            let retries = Instant::now() >= next_retry;
            if retries {
                next_retry = Instant::now() + RETRY_INTERVAL;
            }
            let last_plan = std::mem::replace(&mut plan, self.plan());
            if let Some(outdated) = client.take_if(|_| !Arc::ptr_eq(&last_plan, &plan)) {
                Client::close(outdated).await;
            }
            self.round(&plan, &mut client, retries).await;
        }
    }

    /// Logs what fails. Says whether it has made a queue.
    async fn round(&self, plan: &Plan, client: &mut Option<Client>, retries: bool) -> bool {
        if plan.topology.is_empty() {
            return false;
        }
        let result = async {
            let client = match client {
                Some(client) => client,
                None => client.insert(Client::connect(&plan.settings).await?),
            };
            self.restore(plan, client, retries).await
        };
        let result = result.await;
        let mut state = locked(&self.state);
        match &result {
            Err(error) => {
                state.condition.failed(error);
                *client = None;
            }
            Ok(_) if locked(&plan.standings).values().all(|it| *it == Standing::Ok) => {
                state.condition.succeeded()
            }
            Ok(_) => {}
        }
        self.report_missing(&mut state);
        result.unwrap_or(false)
    }

    async fn restore(
        &self,
        plan: &Plan,
        client: &mut Client,
        mut retries: bool,
    ) -> Result<bool, BrokerError> {
        let mut has_made_queue = false;
        for (place, declaration) in plan.topology.iter().enumerate() {
            let object = &declaration.object;
            let last = locked(&plan.standings).get(&place).copied();
            // AMQP cannot ask for a binding, so it is made again each time.
            let is_binding = matches!(object, Object::Binding { .. });
            let mut found = None;
            if !is_binding {
                let lookup = client.declare(&Declaration::foreign(object.clone())).await;
                found = Some(Declared::of(object, lookup)?.result);
                self.note_lookup(object, found);
            }
            let is_missing = found == Some(Standing::Missing);
            retries |= is_missing && last != Some(Standing::Missing);
            let is_due = match last {
                None | Some(Standing::Missing) => true,
                Some(Standing::Ok) => is_binding,
                Some(_) => false,
            };
            if !(is_due || is_missing || retries) {
                continue;
            }
            let declared = Declared::of(object, client.declare(declaration).await)?;
            if is_missing && !declared.is_problem() {
                has_made_queue |= matches!(object, Object::Queue { .. });
                self.note_lookup(object, Some(Standing::Ok));
            }
            locked(&plan.standings).insert(place, declared.result);
            if let Some(cause) = declared.cause {
                locked(&self.state).condition.failed(&format!("{object}: {cause}"));
            }
        }
        Ok(has_made_queue)
    }

    fn note_lookup(&self, object: &Object, found: Option<Standing>) {
        let sightings = &mut locked(&self.state).sightings;
        let gap = match found {
            Some(Standing::Ok) => sightings.note(object, true, SystemTime::now()),
            Some(Standing::Missing) => sightings.note(object, false, SystemTime::now()),
            _ => None,
        };
        if let Some(gap) = gap {
            self.report(gap);
        }
    }

    fn report(&self, gap: Gap) {
        let [from, until] = [gap.last_seen, gap.noticed].map(humantime::format_rfc3339_seconds);
        tracing::error!(
            "{} of the topology was deleted between {from} and {until}; what it held is gone, and messages \
             of that time may count as delivered without it; a queue that has missed some and is no route's receiver \
             gets them with `replay --to-queue QUEUE --delivered-after TIME`",
            gap.object
        );
        self.health.add_gap(gap);
    }
}
