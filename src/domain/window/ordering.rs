//! Order per key: one row of a key is on its way at a time, and none passes a parked one.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use crate::domain::row::{Key, Listed};

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Ready,
    Queued,
    Held,
}

pub struct KeyOrder {
    queues: HashMap<Key, KeyQueue>,
    /// Rows of one key beyond this many are parked, so that a busy key cannot fill the window.
    queue_capacity: usize,
    to_wake: HashSet<Key>,
}

#[derive(Default)]
struct KeyQueue {
    /// The front row is ready or published; the rest wait for its confirm.
    rows: VecDeque<i64>,
    /// Rows parked so recently that the current list may not show it.
    parking: BTreeSet<i64>,
    /// The database may hold parked rows that wait for this queue.
    has_followers: bool,
    /// The front row's confirm may take long, so no row queues behind it.
    is_delayed: bool,
    /// Those of `parking` that no list will show as parked.
    blockers: BTreeSet<i64>,
}

impl KeyOrder {
    pub fn new(queue_capacity: usize) -> Self {
        Self { queues: HashMap::new(), queue_capacity, to_wake: HashSet::new() }
    }

    /// How many held rows of a key to wake at a time.
    pub fn wake_size(&self) -> usize {
        (self.queue_capacity * 3 / 4).max(1)
    }

    pub fn admit(&mut self, key: &Key, listed: Listed) -> Admission {
        let queue = self.queues.entry(key.clone()).or_default();
        let is_earlier = |parked: &i64| *parked < listed.row.id;
        if listed.first_parked.as_ref().is_some_and(is_earlier)
            || queue.parking.first().is_some_and(is_earlier)
            || queue.rows.len() >= if queue.is_delayed { 1 } else { self.queue_capacity }
        {
            return Admission::Held;
        }
        queue.has_followers |= listed.first_parked.is_some();
        queue.rows.push_back(listed.row.id);
        if queue.rows.len() == 1 { Admission::Ready } else { Admission::Queued }
    }

    /// The front row is done. Gives the row that may go next.
    pub fn advance(&mut self, key: &Key) -> Option<i64> {
        let queue = self.queues.get_mut(key)?;
        queue.rows.pop_front();
        queue.is_delayed = false;
        if queue.has_followers && queue.rows.len() <= self.queue_capacity / 4 {
            queue.has_followers = false;
            self.to_wake.insert(key.clone());
        }
        let next = queue.rows.front().copied();
        self.tidy(key);
        next
    }

    /// Notes that a row is being parked. If it is the front row, gives the rows that waited for it.
    pub fn park(&mut self, key: &Key, id: i64) -> VecDeque<i64> {
        let queue = self.queues.entry(key.clone()).or_default();
        queue.parking.insert(id);
        if queue.rows.pop_front_if(|front| *front == id).is_some() {
            std::mem::take(&mut queue.rows)
        } else {
            VecDeque::new()
        }
    }

    /// The front row may take long. Gives the rows that waited for it, which are to be parked.
    pub fn expect_delay(&mut self, key: &Key) -> VecDeque<i64> {
        let Some(queue) = self.queues.get_mut(key) else { return VecDeque::new() };
        queue.is_delayed = true;
        queue.rows.split_off(queue.rows.len().min(1))
    }

    /// A row is now held in the database. What it waits for may have gone in the meantime.
    pub fn held(&mut self, key: &Key, id: i64) {
        match self.queues.get_mut(key) {
            Some(queue) if !queue.rows.is_empty() => queue.has_followers = true,
            // The table does not show what they wait for, so they would only be read and held again.
            Some(queue) if queue.blockers.first().is_some_and(|blocker| *blocker < id) => {}
            _ => drop(self.to_wake.insert(key.clone())),
        }
    }

    /// A row that may have held others in the database is out of their way.
    pub fn wake(&mut self, key: &Key) {
        self.to_wake.insert(key.clone());
    }

    /// A row holds its key, though it is ready in the table.
    pub fn block(&mut self, key: &Key, id: i64) {
        let queue = self.queues.entry(key.clone()).or_default();
        queue.parking.insert(id);
        queue.blockers.insert(id);
    }

    pub fn unblock(&mut self, key: &Key, id: i64) {
        if self.queues.get_mut(key).is_some_and(|queue| queue.blockers.remove(&id)) {
            self.to_wake.insert(key.clone());
        }
    }

    /// Whether a row of the key is on its way, or waits for its turn.
    pub fn has_rows(&self, key: &Key) -> bool {
        self.queues.get(key).is_some_and(|queue| !queue.rows.is_empty())
    }

    pub fn is_parking(&self, key: &Key, id: i64) -> bool {
        self.queues.get(key).is_some_and(|queue| queue.parking.contains(&id))
    }

    /// Every later list shows this row's park.
    pub fn forget_park(&mut self, key: &Key, id: i64) {
        if let Some(queue) = self.queues.get_mut(key) {
            // The row may have been deleted meanwhile, and then nothing else would wake its followers.
            if queue.parking.remove(&id)
                && queue.rows.is_empty()
                && std::mem::take(&mut queue.has_followers)
            {
                self.to_wake.insert(key.clone());
            }
            self.tidy(key);
        }
    }

    /// Drops the rows that are no longer in the window. A later list brings them back in order.
    pub fn retain(&mut self, in_window: impl Fn(i64) -> bool) {
        self.queues.retain(|key, queue| {
            queue.rows.retain(|id| in_window(*id));
            if queue.rows.is_empty() && std::mem::take(&mut queue.has_followers) {
                self.to_wake.insert(key.clone());
            }
            !queue.is_idle()
        });
    }

    pub fn take_wakes(&mut self, limit: usize) -> Vec<Key> {
        self.to_wake.extract_if(|_| true).take(limit).collect()
    }

    pub fn has_wakes(&self) -> bool {
        !self.to_wake.is_empty()
    }

    fn tidy(&mut self, key: &Key) {
        if self.queues.get(key).is_some_and(KeyQueue::is_idle) {
            self.queues.remove(key);
        }
    }
}

impl KeyQueue {
    fn is_idle(&self) -> bool {
        self.rows.is_empty() && self.parking.is_empty() && self.blockers.is_empty()
    }
}
