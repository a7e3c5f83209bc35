//! The inbox's side of a chain: a message passes only after the predecessor that it names.
//!
//! A message that comes too early is acked and reported, so that it holds up no other key. Its sender still owes it,
//! and will send it again. But on a busy key, each newer message would then come too early as well, for ever. So the
//! gate also keeps the latest early messages in memory, and lets them follow as soon as the repair has caught up.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::wire::MessageName;

/// Any other predecessor is looked up in the table.
const MAX_REMEMBERED: usize = 20_000;
const MAX_KEPT_BYTES: usize = 16 << 20;
/// By then its sender has sent it again, or has given up on it.
const MAX_KEPT_TIME: Duration = Duration::from_secs(600);

pub trait Chained {
    /// `None` if no later message can name it.
    fn name(&self) -> Option<MessageName>;
    /// The memory that it takes.
    fn footprint(&self) -> usize;
}

pub struct OrderGate<Message> {
    passed: HashSet<MessageName>,
    passed_in_order: VecDeque<MessageName>,
    /// By the predecessor, each with its number in `arrivals`.
    early: HashMap<MessageName, (u64, Message)>,
    arrivals: BTreeMap<u64, (MessageName, Instant)>,
    next_arrival: u64,
    kept_bytes: usize,
}

impl<Message> Default for OrderGate<Message> {
    fn default() -> Self {
        Self {
            passed: HashSet::new(),
            passed_in_order: VecDeque::new(),
            early: HashMap::new(),
            arrivals: BTreeMap::new(),
            next_arrival: 0,
            kept_bytes: 0,
        }
    }
}

impl<Message: Chained> OrderGate<Message> {
    /// Whether it is stored, or will be before any message that passes from now on.
    pub fn has_passed(&self, name: &MessageName) -> bool {
        self.passed.contains(name)
    }

    /// Adds the message to those that are to be stored, and after it the early ones that have waited for it.
    pub fn pass(&mut self, message: Message, to_store: &mut impl Extend<Message>) {
        let mut next = Some(message);
        while let Some(message) = next.take() {
            if let Some(name) = message.name() {
                next = self.take_early(&name);
                self.remember(name);
            }
            to_store.extend([message]);
        }
    }

    /// The oldest early messages make room for it, since the repair reaches those first.
    pub fn keep(&mut self, message: Message, predecessor: MessageName, now: Instant) {
        self.take_early(&predecessor);
        self.kept_bytes += message.footprint();
        self.arrivals.insert(self.next_arrival, (predecessor.clone(), now));
        self.early.insert(predecessor, (self.next_arrival, message));
        self.next_arrival += 1;
        self.trim(now);
    }

    pub fn trim(&mut self, now: Instant) {
        while let Some((_, (predecessor, at))) = self.arrivals.first_key_value()
            && (self.kept_bytes > MAX_KEPT_BYTES || now > *at + MAX_KEPT_TIME)
        {
            self.take_early(&predecessor.clone());
        }
    }

    fn take_early(&mut self, predecessor: &MessageName) -> Option<Message> {
        let (arrival, message) = self.early.remove(predecessor)?;
        self.arrivals.remove(&arrival);
        self.kept_bytes -= message.footprint();
        Some(message)
    }

    fn remember(&mut self, name: MessageName) {
        if self.passed.insert(name.clone()) {
            self.passed_in_order.push_back(name);
        }
        if self.passed_in_order.len() > MAX_REMEMBERED
            && let Some(oldest) = self.passed_in_order.pop_front()
        {
            self.passed.remove(&oldest);
        }
    }
}
