//! How each outbox and inbox stands. The loops keep this and decide by it; metrics and probes only read it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::config::Settings;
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

/// In the order of the settings.
#[derive(Clone)]
pub struct Health {
    pub outboxes: Vec<Arc<OutboxHealth>>,
    pub inboxes: Vec<Arc<InboxHealth>>,
    pub topology: Arc<TopologyHealth>,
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
    pub fn new(settings: &Settings) -> Self {
        Self {
            outboxes: settings.outboxes.iter().map(|outbox| Tracked::new(&outbox.name)).collect(),
            inboxes: settings.inboxes.iter().map(|inbox| Tracked::new(&inbox.queue)).collect(),
            topology: Arc::default(),
        }
    }

    /// Whether every loop still runs.
    pub fn is_alive(&self) -> bool {
        let of_outboxes = self.outboxes.iter().map(|outbox| &outbox.last_beat);
        let mut beats = of_outboxes.chain(self.inboxes.iter().map(|inbox| &inbox.last_beat));
        beats.all(|last| locked(last).elapsed() < MAX_SILENCE)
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
