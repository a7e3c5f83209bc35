//! How each outbox and inbox stands. The loops keep this and decide by it; metrics and probes only read it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::{InboxMetrics, OutboxMetrics};
use crate::domain::backlog::{Backlog, InboxBacklog};
use crate::domain::dead_letters::Depth;
use crate::domain::receipts::report::ReceiptBacklog;
use crate::domain::stall::{Stage, Stall, Wait};
use crate::domain::topology::Gap;
use crate::domain::trouble::{BrokerTrouble, REPORTING_TIME, Trouble};
use crate::sync::locked;

/// A loop runs at least every few seconds, even in an outage.
const MAX_SILENCE: Duration = Duration::from_secs(60);

const MAX_GAPS: usize = 20;

/// Of the whole process.
#[derive(Default)]
pub struct Health {
    /// The outboxes and inboxes that run now, in the order of the settings.
    monitors: Mutex<Vec<Monitor>>,
    pub topology: Arc<TopologyHealth>,
    pub reloads: Mutex<Reloads>,
}

/// The state and the counters of one outbox or inbox.
#[derive(Clone)]
pub enum Monitor {
    Outbox(Arc<OutboxHealth>, Arc<OutboxMetrics>),
    Inbox(Arc<InboxHealth>, Arc<InboxMetrics>),
}

#[derive(Clone, Default)]
pub struct Reloads {
    pub applied: u64,
    pub refused: u64,
    /// Why the last one was refused, if it was.
    pub error: Option<String>,
    /// The settings that have changed, and that only a restart applies.
    pub needing_restart: Vec<&'static str>,
}

/// Of the declared exchanges and queues, on all brokers.
#[derive(Default)]
pub struct TopologyHealth(Mutex<TopologyState>);

#[derive(Clone, Default)]
pub struct TopologyState {
    /// How many cannot be put back, by broker.
    pub missing: HashMap<String, usize>,
    /// How often one was found deleted, and the latest of those times.
    pub gap_count: u64,
    pub gaps: VecDeque<Gap>,
}

impl TopologyHealth {
    pub fn get(&self) -> TopologyState {
        locked(&self.0).clone()
    }

    /// The Unix seconds between which the last day's gaps lie.
    pub fn recent_gaps(&self) -> Option<(u64, u64)> {
        let seconds =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let is_recent = |gap: &&Gap| gap.noticed.elapsed().unwrap_or_default() < REPORTING_TIME;
        let gaps = &locked(&self.0).gaps;
        let from = gaps.iter().filter(is_recent).map(|gap| gap.last_seen).min()?;
        Some((seconds(from), seconds(gaps.front()?.noticed) + 1))
    }

    pub fn set_missing(&self, broker: &str, objects: usize) {
        locked(&self.0).missing.insert(broker.to_owned(), objects);
    }

    /// For a broker that the settings no longer name.
    pub fn forget(&self, broker: &str) {
        locked(&self.0).missing.remove(broker);
    }

    pub fn add_gap(&self, gap: Gap) {
        let mut state = locked(&self.0);
        state.gap_count += 1;
        state.gaps.push_front(gap);
        state.gaps.truncate(MAX_GAPS);
    }
}

pub type OutboxHealth = Tracked<OutboxState>;
pub type InboxHealth = Tracked<InboxState>;

pub struct Tracked<State> {
    /// The outbox's name, or the inbox's queue.
    pub name: String,
    state: Mutex<State>,
    last_beat: Mutex<Instant>,
}

#[derive(Clone, Default)]
pub struct OutboxState {
    pub paused: bool,
    pub broker_up: bool,
    pub broker_blocked: bool,
    pub broker_trouble: Option<BrokerTrouble>,
    pub lease_readable: bool,
    /// Why the lease cannot be read or taken.
    pub database_error: Option<String>,
    /// Hosts that still take writes, though another has been promoted.
    pub stale_primaries: Vec<String>,
    pub trouble: Trouble,
    pub term: TermState,
}

/// What only a leader knows, and forgets when its term ends.
#[derive(Clone, Default)]
pub struct TermState {
    pub leads: bool,
    /// The lease works, but the outbox table does not.
    pub table_failing: bool,
    pub sweep_failing: bool,
    pub retention_failing: bool,
    pub in_flight: usize,
    /// `None` if the last count failed, so that no stale figure passes for current.
    pub backlog: Option<Backlog>,
    /// The same, and also while the outbox has never had receivers or a replay.
    pub receipts: Option<ReceiptBacklog>,
    /// Why receipts cannot be read, or repairs and replays not be made, by the loop that says so.
    pub receipt_troubles: BTreeMap<String, String>,
}

#[derive(Clone, Default)]
pub struct InboxState {
    pub subscribed: bool,
    /// Why it is not subscribed, if the broker is the cause.
    pub broker_trouble: Option<BrokerTrouble>,
    pub database_up: bool,
    pub database_error: Option<String>,
    /// `None` until the broker has been asked.
    pub dead_letters: Option<Depth>,
    pub stale_primaries: Vec<String>,
    pub retention_failing: bool,
    /// Messages that wait for the dead-letter queue.
    pub held: usize,
    pub waking_failing: bool,
    pub receipts_failing: bool,
    /// `None` if the last count failed.
    pub backlog: Option<InboxBacklog>,
    /// Until then this instance is the one that counts.
    pub counts_until: Option<Instant>,
    /// How many serve the queue, if the table of leases tells.
    pub instances: Option<usize>,
    /// Why no message gets in.
    wait: Option<Wait>,
}

impl InboxState {
    /// It is a stall once it has lasted for `timeout`, counted from when messages last got in.
    pub fn hold_up(&mut self, stage: Stage, cause: String, timeout: Duration) {
        let wait = Wait { stage, since: Instant::now(), timeout, cause };
        self.wait = Some(wait.following(self.wait.as_ref()));
    }

    pub fn flow(&mut self) {
        self.wait = None;
    }

    pub fn stall(&self) -> Option<Stall> {
        self.wait.as_ref()?.as_stall(Instant::now())
    }

    pub fn counts(&self) -> bool {
        self.counts_until > Some(Instant::now())
    }

    /// Only from one instance, so that sums over all are right.
    pub fn own_backlog(&self) -> Option<&InboxBacklog> {
        self.backlog.as_ref().filter(|_| self.counts())
    }
}

impl Health {
    pub fn set_monitors(&self, monitors: Vec<Monitor>) {
        *locked(&self.monitors) = monitors;
    }

    pub fn outboxes(&self) -> Vec<(Arc<OutboxHealth>, Arc<OutboxMetrics>)> {
        let of_outbox = |monitor: &Monitor| match monitor {
            Monitor::Outbox(health, counters) => Some((health.clone(), counters.clone())),
            Monitor::Inbox(..) => None,
        };
        locked(&self.monitors).iter().filter_map(of_outbox).collect()
    }

    pub fn inboxes(&self) -> Vec<(Arc<InboxHealth>, Arc<InboxMetrics>)> {
        let of_inbox = |monitor: &Monitor| match monitor {
            Monitor::Inbox(health, counters) => Some((health.clone(), counters.clone())),
            Monitor::Outbox(..) => None,
        };
        locked(&self.monitors).iter().filter_map(of_inbox).collect()
    }

    /// Whether every loop still runs.
    pub fn is_alive(&self) -> bool {
        locked(&self.monitors).iter().all(|monitor| {
            let last_beat = match monitor {
                Monitor::Outbox(health, _) => &health.last_beat,
                Monitor::Inbox(health, _) => &health.last_beat,
            };
            locked(last_beat).elapsed() < MAX_SILENCE
        })
    }
}

impl Monitor {
    pub fn of_outbox(name: &str) -> Self {
        Self::Outbox(Tracked::new(name), Arc::default())
    }

    pub fn of_inbox(queue: &str) -> Self {
        Self::Inbox(Tracked::new(queue), Arc::default())
    }

    /// For the same outbox or inbox with new settings: its state starts afresh, and its counters go on.
    pub fn restarted(&self) -> Self {
        match self {
            Self::Outbox(health, counters) => {
                Self::Outbox(Tracked::new(&health.name), counters.clone())
            }
            Self::Inbox(health, counters) => {
                Self::Inbox(Tracked::new(&health.name), counters.clone())
            }
        }
    }

    /// Whether its last use of its database or its broker has failed.
    pub fn is_failing(&self) -> bool {
        match self {
            Self::Outbox(health, _) => {
                let state = health.get();
                state.database_error.is_some()
                    || state.term.table_failing
                    || state.broker_trouble.is_some()
            }
            Self::Inbox(health, _) => {
                let state = health.get();
                state.database_error.is_some() || state.broker_trouble.is_some()
            }
        }
    }

    pub fn database_error(&self) -> Option<String> {
        match self {
            Self::Outbox(health, _) => health.get().database_error,
            Self::Inbox(health, _) => health.get().database_error,
        }
    }
}

impl<State: Clone + Default> Tracked<State> {
    fn new(name: &str) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            state: Mutex::default(),
            last_beat: Instant::now().into(),
        })
    }

    pub fn get(&self) -> State {
        locked(&self.state).clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut locked(&self.state));
    }

    pub fn beat(&self) {
        *locked(&self.last_beat) = Instant::now();
    }
}

impl OutboxState {
    pub fn receipt_trouble(&self) -> Option<String> {
        let causes = &self.term.receipt_troubles;
        (!causes.is_empty()).then(|| itertools::join(causes.values(), "; and "))
    }

    pub fn is_database_up(&self) -> bool {
        self.lease_readable && !self.term.table_failing
    }
}
